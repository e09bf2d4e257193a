//! The team file and the built-in team.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use oda_agents::internal::{AgentDefinition, Instructions, definition};
use oda_agents::model::{DemoModel, ModelRequest};
use oda_agents::team::{BuiltIn, ModelSpec, StartedTeam, Team};
use oda_agents::tool::{Tool, ToolContext, tool};
use oda_chat::{Access, Asks, CallId, History, ToolKind};
use serde_json::json;

use crate::mcp::{SERVER, call, refuse_once};

/// Four lines. What a test adds starts at line 5, in `[agents.main]`.
const START: &str = "[models.m]\napi = \"demo\"\n[agents.main]\nmodel = \"m\"\n";

fn team(rest: &str) -> Team {
    Team::parse(&format!("{START}{rest}"), "team.toml").unwrap()
}

fn fault(text: &str) -> String {
    Team::parse(text, "team.toml").and_then(|team| team.check()).unwrap_err().to_string()
}

fn main_of(team: &StartedTeam) -> &AgentDefinition {
    definition(&team.agents[0])
}

fn tool_names(agent: &AgentDefinition) -> Vec<&str> {
    agent.tools.iter().map(|tool| &*tool.spec().name).collect()
}

fn instructions(agent: &AgentDefinition) -> &str {
    let Instructions::Fixed(text) = &agent.instructions else { panic!("they are computed") };
    text
}

fn server(keys: &str) -> String {
    format!("[mcp.s]\ncommand = \"sh\"\nargs = [{SERVER:?}]\n{keys}\n")
}

fn stub(name: &str) -> impl Tool + use<> {
    tool(name, "", async |_: serde_json::Value| "stubbed")
}

#[tokio::test]
async fn every_key_of_an_agent_reaches_it() {
    let file = team(
        r#"
        instructions = "Lead."
        plan_guidance = "Look first."
        tools = ["shell", "ask_user", "lookup"]
        helpers = ["aide", "main"]
        access = "workspace"
        [agents.aide]
        model = "m"
        description = "Helps."
        public = true
        [limits]
        turn_steps = 7
        "#,
    );
    let team = file.tool(stub("lookup")).start().await.unwrap();
    let (main, aide) = (main_of(&team), definition(&team.agents[1]));
    assert_eq!((&*main.name, instructions(main)), ("main", "Lead."));
    assert_eq!(main.plan_guidance.as_deref(), Some("Look first."));
    assert_eq!((tool_names(main), main.asks_user), (vec!["shell", "lookup"], true));
    assert_eq!(main.helpers, ["aide".into(), "main".into()]);
    assert_eq!((main.access, aide.access), (Some(Access::Workspace), None));
    assert_eq!((&*aide.description, aide.public, aide.asks_user), ("Helps.", true, false));
    assert_eq!((team.models[0].name(), team.limits.turn_steps), ("m", 7));
}

#[test]
fn each_fault_is_one_line_that_names_its_place_and_no_secret() {
    let model = "[models.x]\napi = \"openai\"\nname = \"n\"\n";
    let cases = [
        ("tols = []", 5, "unknown key `tols`"),
        ("[limits]\nstepz = 1", 6, "unknown key `stepz`"),
        ("access = \"all\"", 5, "read_only"),
        ("tools = [\n\"shell\",\n\"shel\"]", 7, "unknown tool `shel`. The tools are: read_file"),
        ("tools = [\"shell\", \"shell\"]", 5, "listed twice"),
        ("helpers = [\"aide\"]", 5, "unknown agent `aide`. The agents are: main."),
        ("[agents.b]\nmodel = \"x\"", 6, "unknown model `x`. The models are: m."),
        ("[agents.b]", 5, "missing key `model`"),
        ("[agents.\"a b\"]\nmodel = \"m\"", 5, "one word"),
        ("instructions = \"open", 5, "string"),
        ("[models.x]\napi = \"openai\"", 5, "needs a name"),
        (&format!("{model}api_key_env = \"ODA_UNSET\""), 8, "ODA_UNSET is not set"),
        (&format!("{model}api_key_env = \"sk-hunter2\""), 8, "not its value"),
        (&format!("{model}api_key_env = \"hf_hunter2AbCdEfGhIjKlMnOpQr\""), 8, "not its value"),
        ("public =\u{a0}true", 5, "U+00A0"),
        ("description = “Leads.”", 5, "U+201C"),
        ("[limits]\nturn_steps = \"5\"", 6, "expected a whole number"),
        (&format!("{model}api_key = \"sk-hunter2\""), 8, "unknown key `api_key`"),
        (&format!("{model}base_url = \"localhost:80/hunter2\""), 8, "http://"),
        (&format!("{model}fallback = \"x\""), 8, "falls back to itself"),
        (&format!("{model}prices = {{ input = -1, output = 1 }}"), 8, "0 or more"),
        ("[models.x]\napi = \"other\"", 6, "unknown api `other`"),
        ("[mcp.s]\nargs = []", 5, "either a command or a url"),
        ("[mcp.s]\nurl = \"http://127.0.0.1\"\nargs = [\"a\"]", 5, "takes no args"),
        ("[mcp.shell]\ncommand = \"a\"", 5, "already the name of a tool"),
        (
            "tools = [\"s\"]\n[mcp.s]\nurl = \"http://127.0.0.1\"\ntoken_env = \"ODA_UNSET\"",
            8,
            "not set",
        ),
        ("[tools.shell]\nread_only = true", 5, "only the key `asks`"),
        ("[users.ana]\ntoken_env = \"ODA_UNSET\"", 6, "the token of ana"),
        ("[users]\na.token_env = \"CARGO\"\nb.token_env = \"CARGO\"", 7, "same token as a"),
        ("answer_schema = { type = \"text\" }", 5, "not a usable JSON Schema"),
    ];
    for (rest, line, words) in cases {
        let fault = fault(&format!("{START}{rest}"));
        assert!(fault.starts_with(&format!("team.toml, line {line}: ")), "{rest}: {fault}");
        assert!(fault.contains(words) && !fault.contains('\n'), "{rest}: {fault}");
        assert!(!fault.contains("hunter2"), "{fault}");
    }
    assert_eq!(fault(""), "team.toml: there is no [agents.main], which chats open with.");
}

#[tokio::test]
async fn a_file_reads_the_same_however_it_was_saved() {
    let text = format!("{START}instructions = \"\"\"\nUn café,\n二\"\"\"\n");
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let wide = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("team.toml");
    assert!(
        Team::load(&path).err().unwrap().to_string().contains("team.toml: the team file cannot")
    );
    for bytes in [text.into_bytes(), marked.into_bytes(), wide] {
        fs::write(&path, bytes).unwrap();
        let team = Team::load(&path).unwrap();
        let team = team.start().await.unwrap();
        assert_eq!(team.path.as_ref(), Some(&path));
        assert_eq!(instructions(main_of(&team)), "Un café,\n二");
    }
}

#[tokio::test]
async fn tokens_are_needed_only_by_a_server_and_are_never_shown() {
    team("[users.ana]\ntoken_env = \"ODA_UNSET\"").start().await.unwrap();
    let users = team("[users.ana]\ntoken_env = \"CARGO_PKG_NAME\"").users().unwrap();
    assert_eq!((&*users[0].name, &*users[0].token), ("ana", env!("CARGO_PKG_NAME")));
    assert!(!format!("{users:?}").contains(env!("CARGO_PKG_NAME")));
}

#[tokio::test]
async fn an_answer_is_checked_against_its_schema_in_either_form() {
    let table = r#"{ required = ["n"], properties.n.type = "integer" }"#;
    let json = r#"'{"required": ["n"], "properties": {"n": {"type": "integer"}}}'"#;
    for schema in [table, json] {
        let team = team(&format!("answer_schema = {schema}")).start().await.unwrap();
        let format = main_of(&team).answer.as_ref().unwrap();
        assert_eq!(format.check(r#"{"n": 1}"#), Ok(r#"{"n": 1}"#));
        assert_eq!(
            format.check(r#"{"n": "1"}"#).unwrap_err(),
            "at '/n': want integer, but got string"
        );
        assert!(format.check("one").is_err());
    }
}

#[test]
fn a_schema_cannot_refer_to_anything_outside_itself() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "{}").unwrap();
    let schema = format!("answer_schema = {{ \"$ref\" = \"file://{}\" }}", file.path().display());
    assert!(fault(&format!("{START}{schema}")).contains("not a usable JSON Schema"));
}

#[tokio::test]
async fn agents_share_a_server_whose_tools_are_as_the_file_declares() {
    let folder = tempfile::tempdir().unwrap();
    let text = format!(
        "{START}tools = [\"s\", \"s__pid\", \"shell\"]\n\
         [agents.other]\nmodel = \"m\"\ntools = [\"s__env\"]\n\
         {}[mcp.unused]\ncommand = \"/no/such/program\"\n\
         [tools]\ns.read_only = true\ns__die.read_only = false\nshell.asks = \"always\"",
        server("only = [\"pid\", \"env\", \"die\"]\nenv.TOKEN = \"t\"")
    );
    let (path, log) = (folder.path().join("team.toml"), folder.path().join("log"));
    fs::write(&path, text).unwrap();
    let file = Team::load(path).unwrap();
    file.check().unwrap();
    assert!(!log.exists());

    let team = file.start().await.unwrap();
    let (main, other) = (main_of(&team), definition(&team.agents[1]));
    assert_eq!(tool_names(main), ["s__die", "s__env", "s__pid", "shell"]);
    let kinds: Vec<_> = main.tools.iter().map(|tool| tool.traits().kind).collect();
    assert_eq!(kinds, [ToolKind::Write, ToolKind::Read, ToolKind::Read, ToolKind::Command]);
    assert_eq!(main.tools[3].traits().asks, Asks::Always);
    assert_eq!(tool_names(other), ["s__env"]);
    assert_eq!(&*call(&other.tools, "s__env", json!({})).await.unwrap().text, "t|");
    assert_eq!(fs::read_to_string(log).unwrap(), "start\n");
}

#[tokio::test]
async fn a_server_runs_in_the_files_folder_unless_it_asks_for_the_starting_one() {
    let folder = tempfile::tempdir().unwrap();
    let (path, here) = (folder.path().join("team.toml"), std::env::current_dir().unwrap());
    fs::write(folder.path().join("shop.sh"), format!(". {SERVER:?}")).unwrap();
    let start = format!("{START}tools = [\"s\"]\n[mcp.s]\ncommand = \"sh\"\n");
    fs::write(&path, format!("{start}args = [\"shop.sh\"]")).unwrap();
    Team::load(&path).unwrap().start().await.unwrap();

    let note = folder.path().join("note");
    let keys = format!("cwd = '$PWD'\nargs = ['-c', 'pwd -P > {note:?}']");
    fs::write(&path, format!("{start}{keys}")).unwrap();
    Team::load(&path).unwrap().start().await.unwrap_err();
    assert_eq!(fs::read_to_string(note).unwrap().trim_end(), here.to_str().unwrap());
}

#[test]
fn the_check_finds_a_needed_server_that_lacks_its_program_or_folder() {
    for (keys, expected) in [
        ("command = 'no-such-program'", "line 7: there is no program `no-such-program` on the"),
        ("command = 'sh'\nenv.PATH = '/no/such'", "line 7: there is no program `sh` on the PATH"),
        ("command = './Cargo.toml'", "line 7: there is no program at "),
        ("command = 'sh'\ncwd = '/no/such'", "line 8: there is no folder /no/such"),
    ] {
        let keys = format!("tools = ['s']\n[mcp.s]\n{keys}\n");
        let found = fault(&format!("{START}{keys}"));
        assert!(found.contains(expected), "{found}");
        team(&format!("{keys}optional = true")).check().unwrap();
    }
}

#[tokio::test]
async fn a_tool_that_its_server_lacks_is_a_fault() {
    let folder = tempfile::tempdir().unwrap();
    let server = server(&format!("cwd = {:?}", folder.path()));
    for keys in ["tools = [\"s__dye\"]", "tools = [\"s\"]\n[tools.s__dye]\nasks = \"always\""] {
        let error = team(&format!("{keys}\n{server}")).start().await.err().unwrap();
        assert!(error.problem.starts_with("unknown tool `s__dye`"), "{error}");
    }
}

#[tokio::test]
async fn a_server_that_does_not_start_stops_the_team_unless_it_is_optional() {
    let keys = "tools = [\"s\"]\n[mcp.s]\ncommand = \"/no/such/program\"\n";
    let error = team(keys).start().await.err().unwrap();
    assert!(error.to_string().starts_with("team.toml, line 6: The MCP server s did not start"));
    let team = team(&format!("{keys}optional = true")).start().await.unwrap();
    assert!(main_of(&team).tools.is_empty());
    assert_eq!(team.warnings, [error]);
}

#[tokio::test]
async fn the_shell_gets_the_variables_that_the_file_names() {
    let keys = "tools = [\"shell\"]\n[shell]\npass_env = [\"CARGO_PKG_NAME\"]";
    let team = team(keys).start().await.unwrap();
    let folder = tempfile::tempdir().unwrap();
    let chat = crate::model::chat(|chat| chat.workspace = Some(folder.path().to_owned()));
    let context = ToolContext::new(chat, CallId(1), Access::Full);
    let echo = r#"{"command": "echo $CARGO_PKG_NAME"}"#;
    let output = main_of(&team).tools[0].call(echo, &context).await.unwrap();
    assert_eq!(output.text.trim(), env!("CARGO_PKG_NAME"));
}

#[tokio::test]
async fn with_models_and_tools_replaced_no_key_or_server_is_needed() {
    let keys = "tools = [\"s\", \"shell\", \"ask_user\"]\n[mcp.s]\ncommand = \"/no/such/program\"\n\
        [models.x]\napi = \"anthropic\"\nname = \"n\"\napi_key_env = \"ODA_UNSET\"";
    let file =
        team(keys).replace_models(|_| DemoModel.into()).replace_tools(|name| Arc::new(stub(name)));
    let team = file.start().await.unwrap();
    assert_eq!(tool_names(main_of(&team)), ["s", "shell"]);
    assert_eq!(&*call(&main_of(&team).tools, "shell", json!({})).await.unwrap().text, "stubbed");
}

#[tokio::test]
async fn one_model_can_take_the_place_of_the_files() {
    let keys = "[models.x]\napi = \"anthropic\"\nname = \"n\"\napi_key_env = \"ODA_UNSET\"";
    let spec = "openai:qwen3:8b".parse::<ModelSpec>().unwrap().base_url("http://127.0.0.1:1/v1");
    let team = team(keys).model(spec).start().await.unwrap();
    assert_eq!((team.models.len(), main_of(&team).model.name()), (1, "qwen3:8b"));
}

#[tokio::test]
async fn the_built_in_team_is_a_main_agent_and_one_helper() {
    let demo = || "demo".parse().unwrap();
    let options = BuiltIn::default().workspace_tools(true).access(Access::Full);
    let team = Team::built_in(demo(), options).start().await.unwrap();
    let (main, helper) = (main_of(&team), definition(&team.agents[1]));
    assert_eq!(main.helpers, std::slice::from_ref(&helper.name));
    assert_eq!((main.tools.len(), helper.tools.len(), main.access), (6, 6, Some(Access::Full)));

    let bare = Team::built_in(demo(), BuiltIn::default()).start().await.unwrap();
    assert!(bare.agents.iter().all(|agent| definition(agent).tools.is_empty()));
}

#[test]
fn a_wrong_model_spec_shows_the_right_forms() {
    for spec in ["", "gpt", "openai", "openai:", "other:name"] {
        assert!(spec.parse::<ModelSpec>().unwrap_err().to_string().contains("openai:NAME"));
    }
}

#[tokio::test]
async fn a_models_keys_reach_its_server_and_its_fallback_answers_for_it() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let keys = format!(
        "[models.x]\napi = \"openai\"\nname = \"n\"\nbase_url = \"http://{}/v1\"\n\
         api_key_env = \"CARGO_PKG_NAME\"\nheaders.x-team = \"blue\"\nbody.top_k = 4\n\
         temperature = 1\ncontext_tokens = 9000\nretry.attempts = 1\nfallback = \"m\"",
        listener.local_addr().unwrap()
    );
    let team = team(&keys).start().await.unwrap();
    let model = &team.models[1];
    assert_eq!((model.name(), model.window()), ("x", Some(9000)));

    let request = ModelRequest::new("", Vec::new(), History::default());
    let mut progress = ();
    let (sent, reply) = tokio::join!(
        refuse_once(listener, ""),
        model.reply(&request, Duration::from_secs(600), &mut progress)
    );
    let key = concat!("Bearer ", env!("CARGO_PKG_NAME"));
    for part in [key, "x-team: blue", r#""top_k":4"#, r#""temperature":1"#, r#""model":"n""#] {
        assert!(sent.contains(part), "{sent} lacks {part}");
    }
    assert!(reply.unwrap().text.contains("demo model"));
}

#[test]
fn the_examples_in_the_manual_pass_the_check() {
    let pages =
        [include_str!("../../../docs/team-file.md"), include_str!("../../../docs/providers.md")];
    let blocks = pages.iter().flat_map(|page| page.split("```toml\n").skip(1));
    let text: String = blocks.map(|rest| rest.split("```").next().unwrap()).collect();
    if std::env::var_os("ANA_TOKEN").is_none() {
        let words = text.split(['"', ' ', '\n']);
        let variables = words.filter(|word| word.ends_with("_KEY") || word.ends_with("_TOKEN"));
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        again.envs(variables.chain(["OPENAI_API_KEY"]).map(|name| (name, "made-up")));
        let programs = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/bin/sh", programs.path().join("mcp-server-filesystem"))
            .unwrap();
        again.env("PATH", programs.path());
        return crate::workspace::assert_passes(again, "the_examples_in_the_manual_pass");
    }
    let team = Team::parse(&text, "manual.toml").unwrap();
    team.check().unwrap();
    assert_eq!(team.limits().turn_steps, 50);
}
