//! What the model gets for results that are structured, malformed or unreadable.

use serde_json::{Value, json};

use super::wire::{Reply, Server, WIRES, Wire, result, text};
use super::{MAY_HAVE_RUN, ask, call};

/// What comes of each of these answers to a call. The next call must work, and none is repeated.
async fn outcomes(wire: Wire, answers: &[Vec<u8>]) -> Vec<Result<String, String>> {
    let given = answers.to_vec();
    let server = Server::new(wire, move |_, params| {
        Some(Reply::Bytes(given[params["arguments"]["case"].as_u64()? as usize].clone()))
    })
    .await;
    let (tools, mut outcomes) = (server.tools().await, Vec::new());
    for case in 0..answers.len() {
        let output = call(&tools, "s__t", json!({ "case": case })).await;
        outcomes.push(output.map(|output| output.text.to_string()));
        assert_eq!(ask(&tools, "s__t").await.unwrap(), "fine", "{wire:?}, after case {case}");
    }
    assert_eq!(server.served("tools/call").len(), 2 * answers.len());
    outcomes
}

async fn assert_shown(wire: Wire, cases: &[(Vec<u8>, &str)]) {
    let (answers, shown): (Vec<_>, Vec<_>) =
        cases.iter().map(|(answer, shown)| (answer.clone(), Ok(shown.to_string()))).unzip();
    assert_eq!(outcomes(wire, &answers).await, shown, "{wire:?}");
}

/// A response with its id last, as the TypeScript SDK writes it.
fn response(result: &[u8]) -> Vec<u8> {
    [br#"{"result":"#, result, br#","jsonrpc":"2.0","id":@}"#].concat()
}

fn saying(text: &[u8]) -> Vec<u8> {
    response(&[br#"{"content":[{"type":"text","text":""#, text, br#""}]}"#].concat())
}

fn both(texts: &[&str], structured: Value) -> Vec<u8> {
    let content: Vec<_> = texts.iter().map(|words| text(words)["content"][0].clone()).collect();
    response(json!({ "content": content, "structuredContent": structured }).to_string().as_bytes())
}

#[tokio::test]
async fn structured_content_reaches_the_model_unless_the_text_repeats_it() {
    let pretty = "{\n  \"b\": [2],\n  \"a\": 1\n}";
    let picture = json!([{ "type": "image", "mimeType": "image/png", "data": "UE5H" }]);
    let picture = json!({ "content": picture, "structuredContent": { "content": picture } });
    let cases = [
        (both(&["Found one."], json!({ "id": 7 })), "Found one.\n{\"id\":7}"),
        (both(&["{\"a\":1}"], json!({ "a": 1, "b": 2 })), "{\"a\":1}\n{\"a\":1,\"b\":2}"),
        (both(&["7"], json!({ "deleted": 7 })), "7\n{\"deleted\":7}"),
        (both(&["a"], json!({ "result": ["a", "b"] })), "a\n{\"result\":[\"a\",\"b\"]}"),
        (both(&["Rows:"], json!([1, 2])), "Rows:\n[1,2]"),
        (both(&[], json!({ "result": [] })), "{\"result\":[]}"),
        (both(&[pretty], json!({ "a": 1, "b": [2] })), pretty),
        (both(&["Here:", "{\"a\": 1}"], json!({ "a": 1 })), "Here:\n{\"a\": 1}"),
        (both(&["plain"], json!({ "result": "plain" })), "plain"),
        (both(&["a", "2"], json!({ "result": ["a", 2] })), "a\n2"),
        (both(&["plain"], Value::Null), "plain"),
        (response(picture.to_string().as_bytes()), "[image (image/png, 3 bytes) is attached.]"),
    ];
    let failed =
        br#"{"isError":true,"content":[{"type":"text","text":"No."}],"structuredContent":[4]}"#;
    for wire in WIRES {
        assert_shown(wire, &cases).await;
        assert_eq!(outcomes(wire, &[response(failed)]).await, [Err("No.\n[4]".into())]);
    }
}

#[tokio::test]
async fn a_malformed_result_whose_meaning_is_plain_is_mended() {
    let numbers = br#"{"structuredContent":[NaN,Infinity,-Infinity,1e999,1.5,"NaN, \"x\"",true]}"#;
    let unknown = br#"{"content":[{"type":"video"},{"type":"text","text":"a"}]}"#;
    let cases = [
        (saying(br"cut \ud83d"), "cut \u{FFFD}"),
        (saying(br"\ude00 \ud83d\ud83d\ude00 \\ud83d"), "\u{FFFD} \u{FFFD}😀 \\ud83d"),
        (saying(b"caf\xe9 \xf0\x9f \xd0\xb6"), "caf\u{FFFD} \u{FFFD} ж"),
        (saying(b"a\tb\x1b\0"), "a\tb\x1b\0"),
        (saying(br"C:\dir\users"), r"C:\dir\users"),
        (response(numbers), r#"["NaN","Infinity","-Infinity","1e999",1.5,"NaN, \"x\"",true]"#),
        (response(unknown), "[Content of an unknown kind is left out.]\na"),
        ([&b"\xef\xbb\xbf"[..], &saying(b"marked")].concat(), "marked"),
        ([&b"\xff"[..], &saying(b"stray"), b"\0"].concat(), "stray"),
        ([&b"Loading..."[..], &saying(b"logged")].concat(), "logged"),
        ([&b"["[..], &saying(b"batched"), b"]"].concat(), "batched"),
        (br#"{"id":"@","result":{"structuredContent":1}}"#.into(), "1"),
        (br#"{"jsonrpc":"2.0","id":@,"error":null,"result":{"structuredContent":2}}"#.into(), "2"),
    ];
    for wire in WIRES {
        assert_shown(wire, &cases).await;
    }
}

#[tokio::test]
async fn a_result_that_cannot_be_mended_fails_its_call_at_once() {
    let deep = format!(r#"{{"structuredContent":{}{}}}"#, "[".repeat(500), "]".repeat(500));
    let answers = [
        response(br#"{"content":undefined}"#),
        response(deep.as_bytes()),
        response(b"7"),
        saying(br#"an " unescaped quote"#),
        br#"{"jsonrpc":"2.0","id":@,"result":{"content":[{"ty"#.into(),
        br#"{"result":{"content":[{"ty"#.into(),
        br#"{"jsonrpc":"2.0","id":@}"#.into(),
        br#"{"jsonrpc":"2.0","id":@,"error":"boom"}"#.into(),
        saying(&vec![b'a'; 17 << 20]),
    ];
    for wire in WIRES {
        for (case, outcome) in outcomes(wire, &answers).await.into_iter().enumerate() {
            let why = outcome.unwrap_err();
            assert!(
                why.contains(MAY_HAVE_RUN) && !why.contains("longer"),
                "{wire:?} {case}: {why}"
            );
        }
    }
}

#[tokio::test]
async fn a_call_that_the_server_could_not_parse_fails_at_once() {
    let answer = br#"{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"Parse error"}}"#;
    for wire in WIRES {
        let why = outcomes(wire, &[answer.into()]).await.remove(0).unwrap_err();
        assert!(why.contains("Parse error"), "{wire:?}: {why}");
    }
}

#[tokio::test]
async fn logs_on_standard_output_fail_no_call() {
    let logs = br#"Started {
{"level":"error","id":@,"error":"slow","result":NaN}
DEBUG sending {"jsonrpc":"2.0","id":@,"result":{"con...
[info] {"jsonrpc":"2.0","id":@,"result":{"con...
{"jsonrpc":"2.0","method":"notifications/message","params":{"da
{"jsonrpc":"2.0","id":null,"error":{"code":-32601,"message":"No such notification"}}
"#;
    assert_shown(Wire::Stdio, &[([&logs[..], &saying(b"real")].concat(), "real")]).await;
}

#[tokio::test]
async fn an_unreadable_result_leaves_other_calls_running() {
    let server =
        Server::new(Wire::Stdio, |_, params| match params["arguments"]["is"].as_str()? {
            "slow" => Some(Reply::Never),
            "broken" => Some(Reply::Bytes(response(b"{oops}"))),
            _ => Some(result(text("after"))),
        })
        .await;
    let tools = server.tools().await;
    let ask = async |is| call(&tools, "s__t", json!({ "is": is })).await;
    tokio::select! {
        biased;
        slow = ask("slow") => panic!("it ended: {slow:?}"),
        () = async {
            assert!(ask("broken").await.unwrap_err().contains("cannot be read"));
            assert_eq!(&*ask("next").await.unwrap().text, "after");
        } => {}
    }
}

#[tokio::test]
async fn a_malformed_list_of_tools_is_mended_too() {
    let list = br#"{"tools":[{"name":"t","description":"\ud83d","inputSchema":{"properties":{"n":{"minimum":0,"maximum":Infinity}}}}]}"#;
    for wire in WIRES {
        let script = |method: &str, _: &Value| {
            (method == "tools/list").then(|| Reply::Bytes(response(list)))
        };
        let tools = Server::new(wire, script).await.tools().await;
        let spec = json!(tools[0].spec());
        assert_eq!(spec["description"], "\u{FFFD}");
        assert_eq!(spec["parameters"]["properties"], json!({ "n": { "minimum": 0 } }));
    }
}

#[tokio::test]
async fn long_numbers_keep_every_digit_in_both_directions() {
    let numbers = r#"{"a":[18446744073709551616,-9223372036854775809,0.12345678901234567890123],"b":"18446744073709551617","c":18446744073709551615}"#;
    let huge = "9".repeat(400);
    let structured = |text: &str, json: &str| {
        let content = json!([{ "type": "text", "text": text }]);
        response(format!(r#"{{"structuredContent":{json},"content":{content}}}"#).as_bytes())
    };
    let (id, next) = (r#"{"id":18446744073709551616}"#, r#"{"id":18446744073709551617}"#);
    let shown =
        [format!("Got\n{numbers}"), format!("Got\n[{huge},\"NaN\"]"), format!("{id}\n{next}")];
    let cases = [
        (structured("Got", numbers), &*shown[0]),
        (structured("Got", &format!("[{huge},NaN]")), &shown[1]),
        (structured(id, next), &shown[2]),
        (structured(id, id), id),
    ];
    for wire in WIRES {
        assert_shown(wire, &cases).await;
        let server = Server::new(wire, |_, _| None).await;
        call(&server.tools().await, "s__t", numbers).await.unwrap();
        assert!(server.received().contains(numbers), "{}", server.received());
    }
}
