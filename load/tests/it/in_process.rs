use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use oda::model::ScriptedModel;
use oda::team::Team;
use oda::{Agent, Reply, Runtime, tool};
use oda_load::{CancellationToken, Error, Load, Measure, Scenario, Thresholds};
use serde_json::{Map, Value};

use crate::{REFUNDS, assert_clean, play, refunds, scenario};

const HELLO: &str = "messages = ['Hello']\nagents.main = [{ say = 'Hi.' }]";

#[tokio::test]
async fn a_cycle_takes_seven_steps_and_times_everything() {
    let report = play(Scenario::cycle(), |load| load.chats(4).cycles(3)).await;
    assert_clean(&report, 12);
    assert_eq!(report.steps, 12 * 7);
    assert_eq!(report.timeline.iter().map(|point| point.steps).sum::<u64>(), 12 * 7);
    let counts =
        Vec::from_iter(Measure::ALL.iter().map(|measure| report.latency[measure].count / 12));
    assert_eq!(counts, [3, 1, 5, 1, 2]);
    assert!(report.errors.is_empty() && report.disk_bytes_per_chat > Some(0), "{report}");
}

#[tokio::test]
async fn a_long_chat_runs_past_the_default_limit_on_steps() {
    let report = play(Scenario::long(210), |load| load.chats(1)).await;
    assert_clean(&report, 1);
    assert_eq!(report.steps, 211);
}

#[tokio::test]
async fn every_chat_is_parked_before_any_is_approved() {
    let (scenario, folder) = (Scenario::park(), tempfile::tempdir().unwrap());
    let (plans, early) = (Arc::new(AtomicU32::new(0)), Arc::new(AtomicBool::new(false)));
    let seen = early.clone();
    let team =
        Runtime::builder().agents(scenario.agents(scenario.model())).before_tool(move |call| {
            // The warm-up and each chat look up twice before the review, and once after it.
            let before = plans.fetch_add(1, Relaxed);
            let is_after_review = !call.context.chat.id.is_helper() && call.context.call.call.0 > 3;
            seen.fetch_or(is_after_review && (3..3 + 2 * 150).contains(&before), Relaxed);
            async { oda::Verdict::ByAccess }
        });
    let load = Load::new(scenario).chats(150).watch_one_in(2);
    assert_clean(&load.data(&folder).start_and_run(team).await.unwrap(), 150);
    assert!(!early.load(Relaxed));
}

#[tokio::test]
async fn chats_that_are_left_parked_wait_in_the_store() {
    let (scenario, folder) = (Scenario::park(), tempfile::tempdir().unwrap());
    let team = || Runtime::builder().agents(scenario.agents(scenario.model()));
    let load = Load::new(scenario.clone()).chats(9).leave_parked();
    let report = load.data(&folder).start_and_run(team()).await.unwrap();
    assert_clean(&report, 9);
    assert_eq!((report.endings.parked, report.steps), (9, 45));
    let runtime = team().data(&folder).start().await.unwrap();
    assert_eq!(runtime.requests(None, 100).await.unwrap().items.len(), 9);
}

#[tokio::test]
async fn the_seed_settles_what_reviewers_do_whether_or_not_chats_are_watched() {
    let run = async |seed, watch| {
        let mut scenario = scenario(REFUNDS).think(Duration::ZERO).seed(seed);
        *scenario.behaviour_mut() = Default::default();
        let report = play(scenario, |load| load.chats(100).watch_one_in(watch)).await;
        assert_clean(&report, 100);
        (report.endings, report.steps)
    };
    let (endings, steps) = run(1, 1).await;
    assert_eq!(run(1, 1_000).await, (endings, steps));
    assert_ne!(run(2, 1).await, (endings, steps));
    assert!(endings.closed > 0 && endings.walked_away > 0 && endings.answered > 70, "{endings:?}");
    let without_revisions = endings.answered * 7 + (endings.closed + endings.walked_away) * 4;
    assert!(steps > without_revisions);
}

#[tokio::test]
async fn injected_faults_are_retried_and_counted() {
    for (fault, kind) in [
        ("rate_limits", "retried_model_429"),
        ("errors", "retried_model"),
        ("cut_streams", "retried_model_cut"),
    ] {
        let text = format!("{HELLO}\nmodel = {{ {fault} = 0.5, tokens_per_second = 10_000 }}");
        let report = play(scenario(&text), |load| load.chats(20)).await;
        assert_clean(&report, 20);
        assert!(report.errors[kind].count >= 5 && report.errors.len() == 1, "{report}");
    }
}

#[tokio::test]
async fn a_backlog_counts_in_the_latency_of_the_chats_behind_it() {
    let slow = scenario(&format!("{HELLO}\nmodel.latency = '40ms'"));
    let shape = |load: Load| load.rate(1_000.0, Duration::ZERO).duration(Duration::from_millis(10));
    let report = play(slow, |load| shape(load).chats(1)).await;
    assert_clean(&report, 10);
    assert!(report.latency[&Measure::FirstToken].max_ms >= 10.0 * 40.0 - 9.0, "{report}");
    assert!(report.errors.contains_key("late_start"));
}

#[tokio::test]
async fn a_ramp_starts_half_as_many_chats_as_the_full_rate() {
    let [ramp, all] = [100, 200].map(Duration::from_millis);
    assert_clean(&play(scenario(HELLO), |load| load.rate(200.0, ramp).duration(all)).await, 30);
}

#[tokio::test]
async fn commands_questions_parallel_calls_and_background_helpers_are_played() {
    let text = r#"
        messages = ["/access", "Go", "/plan", "/plan off"]
        reviewers.answer = "Blue"
        tools = { a.asks = true, slow.latency = "30ms" }
        agents.main = [
            { call = "ask_user", arguments.question = "Which?", expect = "Blue" },
            { say = "Two at once.", calls = [{ call = "a" }, { call = "b", expect = "Done" }] },
            { call = "delegate", arguments = { task = "Job {step}", background = true } },
            { say = "Started." },
            { say = "Finished." },
        ]
        agents.worker = [{ call = "slow", arguments.n = "{step}", repeat = 2 }, { say = "Ready." }]
    "#;
    for watch in [1, 1_000] {
        let report = play(scenario(text), |load| load.chats(3).watch_one_in(watch)).await;
        assert_clean(&report, 3);
        assert!(report.steps >= 3 * 7, "{report}");
    }
}

#[tokio::test]
async fn a_wrong_tool_result_fails_the_chat() {
    let scenario = refunds();
    let refund = tool("refund", "Refunds.", |_: Map<String, Value>| async { "No funds." });
    let checker = Agent::new("checker", scenario.model()).tools([scenario.stub("find_order")]);
    let main = Agent::new("main", scenario.model()).tool(refund).helper(checker);
    let team = Runtime::builder().agent(main);
    let report = Load::new(scenario).chats(2).start_and_run(team).await.unwrap();
    assert_eq!((report.completed, report.failed, report.passed()), (0, 2, false));
    assert!(
        report.errors["turn_failed"].example.contains(r#"refund gave "No funds.""#),
        "{report}"
    );
}

#[tokio::test]
async fn a_wrong_answer_fails_the_chat_unless_the_model_is_real() {
    let run = async |scenario: Scenario| {
        let model = ScriptedModel::from_fn(|_| Ok(Reply::say("<script>Bye.")));
        let team = Runtime::builder().agents(scenario.agents(model));
        Load::new(scenario).chats(2).start_and_run(team).await
    };
    let report = run(scenario(HELLO)).await.unwrap();
    assert_eq!((report.failed, report.errors["wrong_answer"].count), (2, 2));
    assert!(report.html().contains("&lt;script&gt;Bye.") && !report.html().contains("<script"));
    assert_clean(&run(scenario(HELLO).real_model()).await.unwrap(), 2);
    assert!(
        matches!(run(Scenario::cycle()).await, Err(Error::Target(why)) if why.contains("warm-up"))
    );
}

#[tokio::test]
async fn a_chat_that_does_not_move_times_out_and_an_interruption_ends_the_wait() {
    let stuck = scenario(&format!("{HELLO}\nmodel.latency = '1h'"));
    let hasty = |load: Load| load.chats(2).watch_one_in(2).timeout(Duration::from_millis(20));
    assert_eq!(play(stuck.clone(), hasty).await.errors["timeout"].count, 2);

    let token = CancellationToken::new();
    let report =
        play(stuck, |load| load.until(token.clone()).on_progress(move |_| token.cancel())).await;
    assert!(report.interrupted && !report.passed() && report.failed == 0, "{report}");
}

#[tokio::test]
async fn each_missed_threshold_is_named() {
    let mut thresholds = Thresholds::default();
    thresholds.max_p99 = ["first_token=1ms", "1h", "resume=1h"].map(|b| b.parse().unwrap()).into();
    thresholds.min_steps_per_s = Some(1e6);
    let slow = scenario(&format!("{HELLO}\nmodel.latency = '5ms'"));
    let report = play(slow, |load| load.chats(2).thresholds(thresholds)).await;
    let starts = ["The p99 of first_token is", "The p99 of resume was never", "Throughput"];
    assert_eq!(report.missed.len(), starts.len(), "{:?}", report.missed);
    assert!(report.missed.iter().zip(starts).all(|(line, start)| line.starts_with(start)));
}

#[tokio::test]
async fn a_team_file_is_played_with_stubs_and_none_of_its_programs() {
    let team = r#"
        models.paid = { api = "openai", name = "paid", api_key_env = "NOT_SET_ANYWHERE" }
        mcp.bank.command = "no-such-program"
        agents.main = { model = "paid", tools = ["bank", "shell"] }
    "#;
    let stubbed = async |tool: &str| {
        let steps = format!("[{{ call = '{tool}' }}, {{ call = 'shell' }}, {{ say = 'Paid.' }}]");
        let scenario = scenario(&format!("messages = ['Pay']\nagents.main = {steps}"));
        let model = scenario.model();
        let team = Team::parse(team, "team.toml").unwrap().replace_models(move |_| model.clone());
        let team = Runtime::builder().team(scenario.stubbed(team).await?);
        Load::new(scenario).chats(2).start_and_run(team).await
    };
    assert_clean(&stubbed("bank__pay").await.unwrap(), 2);
    let error = stubbed("wire").await.unwrap_err().to_string();
    assert!(error.contains("line 2: the team lacks `wire` as a tool of `main`"), "{error}");
}

#[tokio::test]
async fn injected_faults_spare_the_warm_up() {
    let mut scenario = Scenario::cycle();
    scenario.behaviour_mut().errors = 1.0;
    let model = scenario.model().retry(oda::model::Retry::new(1, Duration::from_micros(10)));
    let team = Runtime::builder().agents(scenario.agents(model));
    let report = Load::new(scenario).chats(2).start_and_run(team).await.unwrap();
    assert_eq!((report.completed, report.failed), (0, 2), "{report}");
}

#[tokio::test]
async fn a_run_of_no_chats_gives_no_bytes_a_chat() {
    let stop = CancellationToken::new();
    stop.cancel();
    let report = play(Scenario::cycle(), |load| load.until(stop)).await;
    assert_eq!((report.chats, report.disk_bytes_per_chat), (0, None));
}

#[tokio::test]
async fn a_threshold_of_microseconds_is_shown_as_such() {
    let mut thresholds = Thresholds::default();
    thresholds.max_p99 = vec!["ack=1us".parse().unwrap()];
    let report = play(scenario(HELLO), |load| load.chats(2).thresholds(thresholds)).await;
    assert!(report.missed[0].ends_with("above 1 µs."), "{report}");
}

#[tokio::test]
async fn what_a_run_leaves_in_a_store_is_never_carried_out_by_a_real_team() {
    let steps = "[{ call = 'exit_plan_mode', arguments.plan = '# Refund' }, { call = 'refund' }, { say = 'Done.' }]";
    let scenario = scenario(&format!("messages = ['/plan Refund']\nagents.main = {steps}"));
    let (folder, team) = (tempfile::tempdir().unwrap(), scenario.agents(scenario.model()));
    let load = Load::new(scenario.clone()).chats(1).leave_parked().data(&folder);
    assert_clean(&load.start_and_run(Runtime::builder().agents(team)).await.unwrap(), 1);

    let real = Runtime::builder().agents(scenario.agents(scenario.model())).data(&folder);
    let real = real.start().await.unwrap();
    let review = real.requests(None, 1).await.unwrap().items.remove(0);
    real.decide(review.id, oda::Decision::approve()).await.unwrap();
    let chat = real.chat(review.chat);
    let oda::Pause::Ended(end) = chat.paused().await.unwrap() else { panic!("it goes on") };
    assert!(end.error.unwrap().contains("A load test made this chat"));
    assert!(chat.send("Go on").await.is_err());
    assert_eq!(real.stats().await.steps, 0);
}

#[tokio::test]
async fn an_interrupted_run_leaves_no_chat_at_work() {
    let (mut stuck, token) = (Scenario::park().real_model(), CancellationToken::new());
    stuck.behaviour_mut().latency = Duration::from_secs(3_600).into();
    let (folder, team) = (tempfile::tempdir().unwrap(), stuck.agents(stuck.model()));
    let load = Load::new(stuck).chats(3).data(&folder).until(token.clone());
    let load = load.on_progress(move |_| token.cancel());
    assert!(load.start_and_run(Runtime::builder().agents(team)).await.unwrap().interrupted);
    let chats = oda::Store::open(&folder).unwrap().chats(None, None, 9).await.unwrap().items;
    assert!(!chats.is_empty() && chats.iter().all(|chat| chat.status == oda::Status::Idle));
}

#[tokio::test]
async fn what_a_built_in_scenario_leaves_in_a_store_asks_no_real_model() {
    let (scenario, folder) = (Scenario::cycle(), tempfile::tempdir().unwrap());
    let team = || Runtime::builder().agents(scenario.agents(scenario.model()));
    let load = Load::new(scenario.clone()).chats(1).leave_parked().data(&folder);
    assert_clean(&load.start_and_run(team()).await.unwrap(), 1);

    let real = team().data(&folder).start().await.unwrap();
    let review = real.requests(None, 1).await.unwrap().items.remove(0);
    real.decide(review.id, oda::Decision::approve()).await.unwrap();
    let pause = real.chat(review.chat).paused().await.unwrap();
    let oda::Pause::Ended(end) = pause else { panic!("it goes on") };
    assert!(end.error.unwrap().contains("A load test made this chat"));
}
