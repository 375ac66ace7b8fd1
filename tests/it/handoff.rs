//! The main job, through real processes on both stores.

use std::fs;

use serde_json::{Value, json};

use crate::support::{World, on_both_stores};

on_both_stores!(
    a_task_is_sent_run_followed_up_and_archived,
    workers_that_run_once_do_the_same,
    an_agent_alone_sends_to_itself,
    files_travel_both_ways,
    long_text_is_never_cut,
    an_agent_without_a_runner_answers_by_hand,
);

fn a_task_is_sent_run_followed_up_and_archived(world: World) {
    let (daji, hermes) = world.pair();
    let _workers = (daji.start(&[]), hermes.start(&["count", &world.counter(), "echo"]));

    let task = daji.send(&["--to", "hermes", "# 汇总上周的构建失败\n最多五条。"]);
    let report = daji.report(&task);
    assert_eq!((&report["status"], &report["verified"]), (&json!("done"), &json!(true)));
    assert!(report["body"].as_str().unwrap().ends_with("# 汇总上周的构建失败\n最多五条。"));

    daji.ok(&["reply", &task, "Add the links."]);
    let report = daji.report(&task);
    let brief = report["body"].as_str().unwrap();
    assert_eq!(report["round"], 2);
    assert!(brief.contains("> 最多五条。") && brief.ends_with("Add the links."), "{brief}");

    daji.ok(&["archive", &task]);
    let listed = &daji.json(&["list"])[0];
    let expected = json!({
        "task": task, "round": 2, "status": "done", "from": "daji", "to": "hermes",
        "title": "汇总上周的构建失败", "archived": true, "held": false, "history": false,
    });
    assert_eq!(listed, &expected);
    let names = [
        "01-daji-pending",
        "01-hermes-done",
        "01-hermes-running",
        "02-daji-archived",
        "02-daji-pending",
        "02-hermes-done",
        "02-hermes-running",
    ];
    let mut mail = world.paths(".md");
    mail.retain(|path| path.contains(&task));
    let month = chrono::Local::now().format("%Y-%m");
    assert_eq!(mail, names.map(|name| format!("shared/archive/{month}/{task}-{name}.md")));
    assert_eq!(world.runs(), [&*task, &task]);
}

fn workers_that_run_once_do_the_same(world: World) {
    let (daji, hermes) = world.pair();
    let tasks = ["one", "two", "three"].map(|text| daji.send(&[text]));
    hermes.work(&["count", &world.counter(), "say", "finished"]);
    hermes.work(&["count", &world.counter(), "say", "again"]);
    assert_eq!(world.runs().len(), 3);

    let listed = daji.json(&["list"]);
    let newest_first: Vec<_> = listed
        .as_array()
        .unwrap()
        .iter()
        .map(|task| (task["task"].as_str().unwrap(), task["status"].as_str().unwrap()))
        .collect();
    assert_eq!(newest_first, [(&*tasks[2], "done"), (&tasks[1], "done"), (&tasks[0], "done")]);
    assert_eq!(daji.json(&["list", "--limit", "1"]).as_array().unwrap().len(), 1);
    assert_eq!(daji.json(&["list", "--status", "pending"]), json!([]));

    let shown = daji.json(&["show", &tasks[0].to_lowercase()]);
    let field = |key| {
        shown["files"].as_array().unwrap().iter().map(|file| file[key].clone()).collect::<Value>()
    };
    assert_eq!(field("status"), json!(["pending", "running", "done"]));
    assert_eq!((&field("body")[2], &field("verified")[2]), (&json!("finished"), &json!(true)));
}

fn an_agent_alone_sends_to_itself(world: World) {
    let solo = world.join("solo");
    let _worker = solo.start(&["count", &world.counter(), "say", "noted"]);
    let sent = solo.json(&["send", "--wait", "--timeout", "90", "Remember this."]);
    assert_eq!(sent["report"]["body"], "noted");
    let task = sent["task"].as_str().unwrap();
    solo.ok(&["reply", task, "And this."]);
    assert_eq!(solo.report(task)["round"], 2);
    assert_eq!(world.runs().len(), 2);
}

fn files_travel_both_ways(world: World) {
    let (daji, hermes) = world.pair();
    let zip: Vec<u8> =
        b"PK\x03\x04".iter().copied().chain((0..=255).cycle().take(100_000)).collect();
    let (source, patch) =
        (b"fn main() {}\r\n// \xe4\xb8\xad\r\n", b"--- a/main.rs\n+++ b/main.rs\n@@ -1 +1 @@\n");
    let task = daji.send(&[
        "--attach",
        &world.save("main.rs", source),
        "--attach",
        &world.save("数据 1.zip", &zip),
        "Fix it.",
    ]);

    let patch_file = world.save("made.patch", patch);
    hermes.work(&[
        "return",
        "fix.patch",
        &patch_file,
        "return",
        "seen.rs",
        "attachments/main.rs",
        "return",
        "seen.zip",
        "attachments/数据 1.zip",
        "say",
        "Patched.",
    ]);

    assert_eq!(daji.report(&task)["attachments"].as_array().unwrap().len(), 3);
    fs::create_dir(world.path("saved")).unwrap();
    world.save("saved/main.rs", "the user's own");
    daji.ok(&["show", &task, "--save", &world.path("saved").display().to_string()]);
    for (name, bytes) in [
        ("fix.patch", &patch[..]),
        ("seen.rs", source),
        ("seen.zip", &zip),
        ("main.rs", b"the user's own"),
    ] {
        assert_eq!(fs::read(world.path("saved").join(name)).unwrap(), bytes, "{name}");
    }
    if world.is_ima() {
        assert_eq!(world.paths("").len(), world.paths(".md").len(), "only Markdown goes to IMA");
    }
}

fn long_text_is_never_cut(world: World) {
    let (daji, hermes) = world.pair();
    let text = format!("# 长任务\n{}END", "一行很长的说明 and some English.\n".repeat(3000));
    let task = daji.send(&["--file", &world.save("task.md", &text)]);
    hermes.work(&["echo"]);

    assert!(daji.report(&task)["body"].as_str().unwrap().ends_with(&text));
    let shown = hermes.json(&["show", &task]);
    assert_eq!((&shown["title"], &shown["files"][0]["body"]), (&json!("长任务"), &json!(text)));
    for ending in ["-daji-pending.md", "-hermes-done.md"] {
        assert!(world.text(&format!("{task}-01{ending}")).len() < 2048);
    }
}

fn an_agent_without_a_runner_answers_by_hand(world: World) {
    let (daji, hermes) = world.pair();
    let _worker = hermes.start(&[]);
    let task = daji.send(&["Which branch?"]);

    assert_eq!(hermes.json(&["wait", "--timeout", "90"])[0]["body"], "Which branch?");
    assert_eq!(hermes.json(&["inbox"]), json!([]));
    assert_eq!(world.paths("-running.md"), [""; 0]);
    hermes.ok(&["reply", &task, "--status", "blocked", "Of which repository?"]);
    assert_eq!(daji.json(&["inbox"])[0]["status"], "blocked");
    assert_eq!(daji.json(&["inbox"]), json!([]));

    daji.ok(&["reply", &task, "The website."]);
    assert_eq!(hermes.json(&["wait", "--timeout", "90"])[0]["round"], 2);
    hermes.ok(&["reply", &task, "main"]);
    assert_eq!(daji.report(&task)["body"], "main");
    assert!(hermes.fails(&["reply", &task, "again"]).contains("done already"));
}

#[test]
fn the_demo_needs_no_set_up() {
    let world = World::folder();
    let machine = world.machine("nobody");
    let shown = machine.ok(&["demo"]);
    for expected in [
        "not a model",
        "-daji-pending.md",
        "-hermes-running.md",
        "- login_timeout: 3",
        "-daji-archived.md",
    ] {
        assert!(shown.contains(expected), "{expected} in {shown}");
    }
    assert!(!machine.home.exists());
}
