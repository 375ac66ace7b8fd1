//! Roles, workspaces, the day's limits and pauses.

use std::fs;

use serde_json::json;

use crate::support::Step::{Answer, Error, Read, Shell, SkipIf, Write};
use crate::support::{World, agent, by_hand, eventually, on_both_stores};

on_both_stores!(a_sender_picks_among_what_the_card_offers);

fn a_sender_picks_among_what_the_card_offers(world: World) {
    let (daji, hermes) = world.pair();
    let refusal = daji.fails(&["send", "--role", "review", "Go."]);
    assert!(refusal.contains("explore, general, plan, research and no workspaces"), "{refusal}");
    assert_eq!(daji.run(&["send", "--workspace", "../etc", "Go."]).code, 2);

    fs::create_dir(world.path("项目")).unwrap();
    world.save("项目/notes.txt", "in the project");
    hermes.configure("workspaces.app", &format!("'{}'", world.path("项目").display()));
    hermes.configure("roles.review", "{ instructions = 'Be strict.', tier = 'craft' }");
    hermes.configure("roles.plan", "{ offered = false }");
    hermes.talks(&[Read("notes.txt"), Answer("{results}\n{prompt}")]);
    hermes.ok(&["run", "--once"]);

    let task = daji.send(&["--role", "Review", "--workspace", "app", "Go."]);
    assert!(daji.fails(&["send", "--role", "plan", "Go."]).contains("not on offer"));
    assert!(daji.ok(&["status"]).contains("the roles explore, general, research, review"));
    hermes.ok(&["run", "--once"]);
    let report = daji.report(&task)["body"].to_string();
    assert!(report.contains("in the project") && report.contains("Be strict."), "{report}");
    assert_eq!(fs::read_dir(world.path("项目")).unwrap().count(), 1, "kbmail leaves nothing there");
    assert_eq!(world.files().iter().filter(|(path, _)| path.contains("agents/hermes")).count(), 2);
}

#[test]
fn a_role_has_only_its_tools_and_may_have_its_own_runner() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    hermes.talks(&[Write("a", "a"), Shell("echo b> b")]);
    hermes.configure("policy.allow", "['write .']");
    hermes.configure("roles.explore", "{ runner = 'talking' }");
    let [explore, general] = ["explore", "general"].map(|role| daji.send(&["--role", role, "Go."]));
    hermes.work(&["say", "from --exec"]);
    assert_eq!(daji.report(&explore)["body"], "refused\nrefused");
    assert_eq!(daji.report(&general)["body"], "from --exec");
}

#[test]
fn what_is_not_on_offer_is_rejected_with_the_choices() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    hermes.configure("accept_unsigned", "true");
    for (id, header) in [("a", "role: root\n"), ("b", "workspace: etc\n")] {
        let name = format!("{id}-01-daji-pending.md");
        world.put(&format!("shared/handoffs/{name}"), by_hand(&name, header, "Go."));
    }
    hermes.work(&["count", &world.counter(), "say", "ok"]);
    assert!(daji.ok(&["show", "a"]).contains("no role `root`, only explore, general"));
    assert!(daji.ok(&["show", "b"]).contains("offers no workspaces"));
    assert!(world.runs().is_empty());
}

#[test]
fn a_named_workspace_has_one_run_at_a_time() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    hermes.configure("workspaces.app", &format!("'{}'", world.path("app").display()));
    let go = world.path("go").display().to_string();
    let _worker = hermes.start(&["count", &world.counter(), "await", &go, "say", "ok"]);
    eventually("the card is renewed", || !world.paths("-2.md").is_empty());
    let first = daji.send(&["--workspace", "app", "One."]);
    eventually("it says why it waits", || hermes.ok(&["status"]).contains("is not a folder"));
    fs::create_dir(world.path("app")).unwrap();
    eventually("the first starts", || world.runs() == [&*first]);

    let second = daji.send(&["--workspace", "app", "Two."]);
    let elsewhere = daji.send(&["Three."]);
    eventually("the third overtakes the second", || world.runs() == [&*first, &elsewhere]);
    world.save("go", "");
    assert_eq!(daji.report(&second)["status"], "done");
}

#[test]
fn a_pause_stops_new_runs() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    hermes.ok(&["pause"]);
    let task = daji.send(&["Go."]);
    let _worker = hermes.start(&["count", &world.counter(), "say", "ok"]);
    daji.ok(&["ping", "hermes"]);
    assert!(hermes.ok(&["show", &task]).contains("kbmail unpause") && world.runs().is_empty());
    hermes.ok(&["unpause"]);
    assert_eq!(daji.report(&task)["status"], "done");
}

#[test]
fn a_login_error_pauses_the_queue_and_costs_no_task_anything() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    hermes.configure("worker.parallel", "1");
    hermes.configure("worker.attempts", "1");
    hermes.talks(&[SkipIf("never"), Error("HTTP 401: invalid api key sk-secret")]);
    let tasks = [daji.send(&["One."]), daji.send(&["Two."])];
    assert!(hermes.run(&["run", "--once"]).stderr.contains("runs are paused"));
    hermes.ok(&["run", "--once"]);
    assert!(hermes.ok(&["status"]).contains("runs are paused"));
    assert!(daji.ok(&["status"]).contains("hermes is paused"));
    assert_eq!(tasks.each_ref().map(|task| daji.status_of(task)), ["running", "pending"]);
    assert!(!world.files().iter().any(|(_, it)| String::from_utf8_lossy(it).contains("sk-secret")));

    hermes.talks(&[Answer("ok")]);
    hermes.ok(&["unpause"]);
    hermes.ok(&["run", "--once"]);
    let outcome = |task: &String| json!([daji.report(task)["round"], daji.status_of(task)]);
    assert_eq!(tasks.each_ref().map(outcome), [json!([1, "done"]), json!([1, "done"])]);
}

#[test]
fn a_quota_error_loses_no_work_and_is_announced() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    hermes.configure("policy.allow", "['write .']");
    let hook = agent(&["count", &world.counter()]);
    hermes.configure("hooks", &format!("[{{ on = ['alert'], command = {} }}]", json!(hook)));
    hermes.talks(&[Write("out/result.txt", "42"), Error("HTTP 429"), Answer("{prompts}")]);
    let task = daji.send(&["Go."]);
    hermes.ok(&["run", "--once"]);
    assert_eq!(world.runs().len(), 1);
    hermes.ok(&["unpause"]);
    hermes.ok(&["run", "--once"]);
    let report = daji.report(&task);
    assert_eq!(
        json!([report["body"], report["attachments"][0]["name"]]),
        json!(["2", "result.txt"])
    );
}

#[test]
fn a_task_that_the_model_always_refuses_does_not_starve_the_others() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    hermes.configure("worker.parallel", "1");
    hermes.talks(&[SkipIf("Harmless"), Error("403 Your input was flagged"), Answer("ok")]);
    let flagged = daji.send(&["Flagged."]);
    hermes.ok(&["run", "--once"]);
    for expected in ["running", "running", "failed"] {
        let harmless = daji.send(&["Harmless."]);
        hermes.ok(&["unpause"]);
        hermes.ok(&["run", "--once"]);
        assert_eq!([daji.status_of(&harmless), daji.status_of(&flagged)], ["done", expected]);
    }
}

#[test]
fn the_days_tokens_are_limited() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    hermes.configure("worker.parallel", "1");
    hermes.configure("worker.tokens_per_day", "200");
    hermes.talks(&[Answer("ok")]);
    let tasks = ["1", "2", "3"].map(|text| daji.send(&[text]));
    hermes.ok(&["run", "--once"]);
    assert_eq!(tasks.each_ref().map(|task| daji.status_of(task)), ["done", "done", "pending"]);
    assert_eq!(hermes.json(&["status"])["today"], json!({"runs": 2, "tokens": 240}));
    assert!(hermes.ok(&["show", &tasks[2]]).contains("`tokens_per_day`"));
}
