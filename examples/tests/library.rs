//! Runs the examples that use the library alone.

use std::process::Command;

fn output(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_smallest_agent_answers_from_its_tool() {
    assert_eq!(output(env!("CARGO_BIN_EXE_smallest"), &[]), "Order 1042 was shipped on Monday.\n");
}

#[test]
fn a_plan_is_approved_after_a_restart() {
    let printed = output(env!("CARGO_BIN_EXE_plan_review"), &[]);
    assert!(printed.starts_with("# ") && printed.ends_with("Mode: Default\n"), "{printed}");
}

#[test]
fn a_helper_reports_to_its_lead() {
    let expected = "to researcher: Find the refund policy.\n\
        report: Refunds are allowed within 30 days.\n\
        answer: Yes: your order is 12 days old.\n";
    assert_eq!(output(env!("CARGO_BIN_EXE_helper"), &[]), expected);
}

#[test]
fn the_research_team_works_alike_from_rust_and_from_its_file() {
    let expected = "Lisbon. Checked: {\"holds\":true}\n\
        researcher (Done): Lisbon in January\n\
        researcher (Done): Oslo in January\n\
        checker (Done): Lisbon is warmer. Lisbon: 15 °C. Oslo: -2 °C.\n";
    for arguments in [&[][..], &["research_team.toml"]] {
        assert_eq!(output(env!("CARGO_BIN_EXE_research_team"), arguments), expected);
    }
}

#[test]
fn a_load_test_runs_the_hosts_tool_once_for_each_approved_plan() {
    let printed = output(env!("CARGO_BIN_EXE_load_test"), &[]);
    let (answered, refunds) = printed.lines().last().unwrap().split_once(" answered, ").unwrap();
    assert_eq!(refunds, format!("{answered} refunds"));
    assert!((25..=50).contains(&answered.parse().unwrap()), "{printed}");
}
