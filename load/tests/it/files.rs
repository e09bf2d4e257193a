use oda_load::Scenario;

use crate::{REFUNDS, scenario};

#[test]
fn a_wrong_scenario_file_names_its_line() {
    let cases = [
        ("seed = 7", "sede = 7", "unknown key `sede`"),
        ("\"100ms..500ms\"", "\"5s..1s\"", "is not a time"),
        ("\"100ms..500ms\"", "\"soon\"", "is not a time"),
        ("\"100ms..500ms\"", "5", "a time is written in quotes"),
        ("/plan Refund", "/plna Refund", "there is no command /plna"),
        (", \"Thanks. When will the money arrive?\"", "", "1 of the first and 2 of the second"),
        ("[model]\nlatency", "[model]\nrate_limits = 1.5\nlatency", "from 0 to 1"),
        ("approve = 70", "approve = -1", "expected u16"),
        ("[tools.refund]", "[tools.delegate]", "is built in"),
        ("[[agents.main]]\ncall = \"refund\"", "[[agents.main]]", "need a `call`"),
        ("[[agents.main]]\nsay = \"Within five working days.\"", "[[agents.main]]", "a step needs"),
        ("[[agents.checker]]\nsay = \"", "[[agents.checker]]\ncall = \"", "must be a `say`"),
        (
            "[[agents.main]]\ncall = \"delegate\"\narguments = {",
            "[[agents.main]]\ncall = \"delegate\"\narguments = { agent = \"clerk\",",
            "Add [[agents.clerk]]",
        ),
    ];
    for (right, wrong, problem) in cases {
        let line = REFUNDS[..REFUNDS.find(right).unwrap()].matches('\n').count() + 1;
        let error =
            Scenario::parse(&REFUNDS.replace(right, wrong), "s.toml").unwrap_err().to_string();
        assert!(error.starts_with(&format!("s.toml, line {line}: ")), "{wrong}: {error}");
        assert!(error.contains(problem) && !error.contains('\n'), "{wrong}: {error}");
    }
}

#[test]
fn a_scenario_that_could_never_end_is_refused() {
    let refusal = |rest: &str| {
        Scenario::parse(&format!("messages = ['Go']\n{rest}"), "s.toml").unwrap_err().to_string()
    };
    assert!(refusal("reviewers.keep_planning = 100").contains("some reviewers must approve"));
    let plan = "agents.main = [{ call = 'exit_plan_mode' }, { say = 'Hi' }]";
    assert!(refusal(plan).contains("line 2: a plan needs a message that starts with /plan"));
    let again = "{ call = 'delegate', arguments = { agent = 'main', task = 'Go' } }";
    assert!(refusal(&format!("agents.main = [{again}, {{ say = 'Hi' }}]")).contains("without end"));
    assert!(refusal("agents.mian = [{ say = 'Hi' }]").contains("nobody delegates to `mian`"));
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let clean = REFUNDS.replace("\"Within five working days.\"", "'''Within\nfünf days.'''");
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf_16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let folder = tempfile::tempdir().unwrap();
    for bytes in [windows.into_bytes(), utf_16] {
        std::fs::write(folder.path().join("test.toml"), bytes).unwrap();
        let read = Scenario::load(folder.path().join("test.toml")).unwrap();
        assert_eq!(format!("{read:?}"), format!("{:?}", scenario(&clean)));
    }
}
