//! People who write, edit and move files themselves, between the workers' turns.

use std::fs;

use serde_json::json;

use crate::support::{Machine, World, by_hand};

fn write(world: &World, shelf: &str, name: &str, body: &str) {
    world.put(&format!("shared/{shelf}/{name}"), by_hand(name, "", body));
}

fn accepting(world: &World) -> (Machine, Machine) {
    let (daji, hermes) = world.pair();
    hermes.ok(&["trust", "--unsigned", "--yes"]);
    (daji, hermes)
}

#[test]
fn a_report_numbered_one_higher_does_not_swallow_the_follow_up() {
    let world = World::folder();
    let (daji, hermes) = accepting(&world);
    daji.send(&["--id", "t", "First."]);
    write(&world, "reports", "t-02-hermes-done.md", "By hand.");
    daji.ok(&["reply", "t", "Second."]);
    daji.ok(&["approve", "t", "--yes"]);
    hermes.work(&["say", "By the agent."]);
    assert_eq!(daji.report("t")["body"], "By the agent.");
}

#[test]
fn editing_a_handoff_after_it_ran_loses_no_report_and_reruns_nothing() {
    for edit in ["Go.\n\n", "Go, and more."] {
        let world = World::folder();
        let (daji, hermes) = accepting(&world);
        write(&world, "handoffs", "h-01-daji-pending.md", "Go.");
        hermes.work(&["count", &world.counter(), "say", "Gone."]);
        write(&world, "handoffs", "h-01-daji-pending.md", edit);
        hermes.lose(|name| !matches!(name, "config.toml" | "key"));
        hermes.work(&["count", &world.counter(), "say", "Again."]);
        assert_eq!((world.runs().len(), &daji.report("h")["body"]), (1, &json!("Gone.")));
    }
}

#[test]
fn wait_does_not_take_the_last_report_for_the_answer_to_a_hand_written_follow_up() {
    let world = World::folder();
    let (daji, hermes) = accepting(&world);
    write(&world, "handoffs", "h-01-daji-pending.md", "One.");
    hermes.work(&["say", "First."]);
    write(&world, "handoffs", "h-02-daji-pending.md", "Two.");
    assert!(daji.fails(&["wait", "h", "--timeout", "0"]).contains("h-02-daji-pending.md"));
    hermes.work(&["say", "Second."]);
    assert_eq!(daji.report("h")["body"], "Second.");
}

#[test]
fn a_closed_task_can_be_neither_approved_nor_sent_again() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    write(&world, "handoffs", "j-01-daji-pending.md", "Go.");
    daji.ok(&["cancel", "j"]);
    assert!(daji.fails(&["send", "--id", "j", "Signed."]).contains("already"));
    assert!(hermes.fails(&["approve", "j", "--yes"]).contains("closed"));
}

#[test]
fn a_handoff_under_an_alias_is_archived_with_its_task() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    daji.ok(&["init", "daji", "--dir", &world.location()[1], "--alias", "大吉"]);
    write(&world, "handoffs", "h-01-大吉-pending.md", "Go.");
    hermes.ok(&["approve", "h", "--yes"]);
    hermes.work(&["say", "Gone."]);
    daji.ok(&["archive", "h"]);
    assert!(world.paths("大吉-pending.md")[0].starts_with("shared/archive/"));
}

#[test]
fn taking_a_returned_file_away_stops_neither_the_next_round_nor_saving_the_rest() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let task = daji.send(&["--attach", &world.save("a.rs", "fn a() {}"), "Go."]);
    hermes.work(&["return", "r.patch", "attachments/a.rs", "say", "Patched."]);
    fs::remove_file(world.dir().join(&world.paths(".r.patch")[0])).unwrap();

    daji.ok(&["reply", &task, "Something else."]);
    hermes.work(&["echo"]);
    assert!(daji.report(&task)["body"].as_str().unwrap().contains("the attachment r.patch"));
    let saved = world.path("saved");
    assert!(
        daji.fails(&["show", &task, "--save", &saved.display().to_string()]).contains("r.patch")
    );
    assert!(saved.join("a.rs").exists());
}

#[test]
fn a_send_that_stops_waiting_still_gives_its_id() {
    let world = World::folder();
    let (daji, _) = world.pair();
    let output = daji.run(&["send", "Go.", "--id", "t", "--wait", "--timeout", "0", "--json"]);
    assert_eq!(output.code, 1);
    assert_eq!(serde_json::from_str::<serde_json::Value>(&output.stdout).unwrap()["task"], "t");
}
