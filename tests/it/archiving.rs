//! Finished tasks leave the active folders by themselves, and no others do.

use std::time::Duration;

use kbmail::home::Home;
use serde_json::json;
use tokio::time::sleep;

use crate::simulation::{Node, Simulation, job, minutes};
use crate::support::ima::Options;
use crate::support::{World, eventually};

const DAY: Duration = minutes(24 * 60);

fn read_inbox(node: &Node) {
    let marks = node
        .mailbox()
        .inbox()
        .unwrap()
        .into_iter()
        .map(|letter| (letter.task.id.key(), letter.entry().file.hash().unwrap().to_string()));
    node.mailbox().mark_read(marks).unwrap();
}

fn archived(node: &Node) -> u64 {
    node.status()["tasks"]["archived"].as_u64().unwrap_or(0)
}

async fn finished(simulation: &Simulation, daji: &Node) -> String {
    let (task, _) = daji.send(&job(minutes(1), "ok", 1)).await;
    simulation.wait("the report", minutes(30), || daji.outcome(&task).is_some()).await;
    task
}

fn set(home: &Home, table: &str, key: &str, value: impl Into<toml_edit::Value>) {
    let set = |config: &mut toml_edit::DocumentMut| {
        config.entry(table).or_insert_with(toml_edit::table)[key] = toml_edit::value(value);
    };
    home.edit_config(set).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_task_is_archived_a_week_after_its_report_was_read() {
    let simulation = Simulation::new(Options::reported());
    let (mut daji, mut hermes) = simulation.pair().await;
    let read = finished(&simulation, &daji).await;
    // The machines are off for most of the time, which counts all the same.
    daji.kill().await;
    sleep(2 * DAY).await;
    read_inbox(&daji);
    daji.start().await;
    let unread = finished(&simulation, &daji).await;
    hermes.kill().await;
    daji.kill().await;
    sleep(7 * DAY - minutes(180)).await;
    daji.start().await;
    sleep(minutes(120)).await;
    assert_eq!(archived(&daji), 0);

    sleep(minutes(150)).await;
    let is_archived = |task: &str| daji.mailbox().find(task).unwrap().archived;
    assert!(is_archived(&read) && !is_archived(&unread));
    let files = simulation.emulator.files().into_iter().map(|file| file.path);
    let paths: Vec<_> = files.filter(|path| path.contains(&read)).collect();
    assert!(paths.len() == 4 && paths.iter().any(|path| path.contains("/archive/")), "{paths:?}");
}

#[tokio::test(start_paused = true)]
async fn a_backlog_is_archived_in_daily_batches_within_the_quotas() {
    let simulation = Simulation::new(Options::reported());
    let (mut daji, mut hermes) = simulation.pair().await;
    set(&daji.home, "worker", "archive_after", "never");
    for _ in 0..3 {
        for _ in 0..12 {
            finished(&simulation, &daji).await;
        }
        read_inbox(&daji);
        daji.kill().await;
        hermes.kill().await;
        sleep(4 * DAY).await;
        daji.start().await;
        hermes.start().await;
    }
    sleep(minutes(10)).await;
    assert_eq!(archived(&daji), 0);

    [&daji, &hermes].iter().for_each(|node| node.reset_counters());
    set(&daji.home, "worker", "archive_after", "1d");
    simulation.wait("the first batch", minutes(20), || archived(&daji) == 30).await;
    let costs = |node: &Node| {
        ["", "get_knowledge_list", "search_knowledge", "get_media_info"].map(|it| node.calls(it))
    };
    println!("30 tasks, in calls, listings, searches and downloads: {:?}", costs(&daji));
    finished(&simulation, &daji).await;
    println!("and for the other machine: {:?}", costs(&hermes));
    assert_eq!(archived(&daji), 30);
    simulation.wait("the second batch", DAY, || archived(&daji) == 36).await;
    assert_eq!(simulation.emulator.refusals(), 0);
}

#[test]
fn only_what_is_read_and_awaited_by_nobody_is_archived() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let endings = [
        ("done", "done"),
        ("unread", "done"),
        ("blocked", "blocked"),
        ("failed", "failed"),
        ("awaited", "failed"),
    ];
    for (task, status) in endings {
        daji.send(&["--id", task, "Go."]);
        hermes.ok(&["reply", task, "--status", status, "So."]);
        if task != "unread" {
            daji.report(task);
        }
    }
    daji.send(&["--id", "waiting", "--after", "awaited", "Go."]);
    daji.ok(&["cancel", &daji.send(&["--id", "withdrawn", "Go."])]);
    daji.ok(&["run", "--once"]);
    assert_eq!(daji.json(&["list", "--status", "archived"]), json!([]));

    hermes.configure("worker.archive_after", r#""0s""#);
    hermes.ok(&["run", "--once"]);
    daji.configure("worker.archive_after", r#""1s""#);
    let _worker = daji.start(&[]);
    let filed = || world.paths(".md").into_iter().filter(|path| path.contains("/archive/"));
    eventually("three tasks are filed", || filed().count() >= 9);
    daji.report("unread");
    eventually("the fourth is, once it has been read", || filed().count() >= 12);
    let listed = hermes.json(&["list", "--status", "archived"]);
    let mut tasks: Vec<_> = listed.as_array().unwrap().iter().map(|it| &it["task"]).collect();
    tasks.sort_by_key(|task| task.as_str());
    assert_eq!(tasks, ["done", "failed", "unread", "withdrawn"]);
}
