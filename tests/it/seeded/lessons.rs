//! What seeds have found, each as a plain test.

use std::fs;

use kbmail::clock::Clock;
use kbmail::home::Home;
use kbmail::mailbox::Mailbox;

use crate::simulation::hour;
use crate::support::World;

#[test]
fn a_task_that_changes_hands_waits_until_its_dependency_is_done_on_the_new_machine() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let first = daji.send(&["First."]);
    let second = daji.send(&["--after", &first, "Second."]);
    hermes.ok(&["reply", &first, "Forty-two."]);
    hermes.ok(&["reply", &second, "--status", "failed", "No luck."]);
    daji.ok(&["retry", &second]);

    let report = world.dir().join(format!("shared/reports/{first}-01-hermes-done.md"));
    fs::rename(&report, world.path("on its way")).unwrap();
    let third = world.join("third");
    third.configure("mailbox.delay", "'0s'");
    for name in ["daji", "hermes"] {
        third.ok(&["trust", name, "--yes"]);
    }
    third.ok(&["takeover", &second]);
    let agent = ["count", &world.counter(), "echo"];
    assert!(third.work(&agent).contains(&format!("waits for the report of {first}")));
    assert_eq!(world.runs(), [""; 0]);

    fs::rename(world.path("on its way"), &report).unwrap();
    third.work(&agent);
    assert!(third.report(&second)["body"].as_str().unwrap().contains("Forty-two."));
}

#[tokio::test]
async fn the_last_look_before_a_takeover_finds_a_report_that_went_straight_to_the_archive() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let id = daji.send(&["--fallback", "daji", "Count."]);
    let home = Home::locate(Some(&daji.home)).unwrap();
    let mailbox = Mailbox::open(&home, &daji.environment(Clock::System)).unwrap();
    let task = mailbox.find(&id).unwrap();

    hermes.ok(&["reply", &id, "Forty-two."]);
    let name = format!("{id}-01-hermes-done.md");
    world.put(&format!("shared/archive/2026-06/{name}"), world.text(&name));
    fs::remove_file(world.dir().join("shared/reports").join(name)).unwrap();
    assert!(mailbox.look_again(&task).await.unwrap().unwrap().is_done());
}

#[tokio::test]
async fn a_clock_that_is_set_back_does_not_prolong_a_pause() {
    let world = World::folder();
    let daji = world.join("daji");
    let home = Home::locate(Some(&daji.home)).unwrap();
    let at =
        |time| Mailbox::open(&home, &daji.environment(Clock::starting_at(hour(time)))).unwrap();
    at(17.0).pause_for("the quota is used up").unwrap();
    assert!(at(17.25).standstill().unwrap().is_some());
    assert_eq!(at(9.0).standstill().unwrap(), None);
}

#[test]
fn a_follow_up_that_overtakes_its_task_waits_for_it() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let id = daji.send(&["Count the rows."]);
    daji.ok(&["reply", &id, "Only last week's."]);
    daji.ok(&["status"]);
    let first = world.dir().join(format!("shared/handoffs/{id}-01-daji-pending.md"));
    fs::rename(&first, world.path("on its way")).unwrap();
    let agent = ["count", &world.counter(), "echo"];
    assert!(hermes.work(&agent).contains("round 1, whose handoff has not arrived"));
    assert_eq!(world.runs(), [""; 0]);

    fs::rename(world.path("on its way"), &first).unwrap();
    hermes.work(&agent);
    assert!(daji.report(&id)["body"].as_str().unwrap().contains("Count the rows."));
}
