//! `init`: a folder that people already use is adopted as it is.

use serde_json::json;

use crate::support::{Machine, World, by_hand, on_both_stores};

on_both_stores!(
    an_existing_folder_becomes_history,
    a_new_mailbox_can_have_a_chinese_name,
    init_can_be_repeated,
);

const TASKS: usize = 105;

/// 200 hand-written files, of which the last ten handoffs have no report, and some PDFs.
fn fill(world: &World) {
    for number in 0..TASKS {
        let name = format!("20260501-旧{number}-01-daji-pending.md");
        let text = match number % 7 {
            1 => format!("旧任务 {number}\n没有文件头。"),
            2 => by_hand(&name, "", &format!("旧任务 {number}\n{}", "很长。".repeat(3000))),
            3 => format!("---\n状态：做完了\n---\n旧任务 {number}"),
            4 => by_hand(&name, "sig: 大吉\n", &format!("旧任务 {number}")),
            _ => by_hand(&name, "to: hermes\n", &format!("旧任务 {number}")),
        };
        world.put(&format!("共享/handoffs/{name}"), text);
    }
    for number in 0..TASKS - 12 {
        let name = format!("20260501-旧{}-02-hermes-done.md", number + 2);
        world.put(&format!("共享/reports/{name}"), by_hand(&name, "", "做完了。"));
    }
    world.put("共享/handoffs/随手记.md", "不是任务");
    world.put("共享/handoffs/20260501-旧5-01-daji-pending - 副本.md", "副本");
    for path in ["论文.pdf", "共享/手册.pdf", "共享/reports/年报.pdf", "大吉私域/笔记.pdf"]
    {
        world.put(path, "%PDF-1.7");
    }
}

#[track_caller]
fn quietly(machine: &Machine, args: &[&str]) -> serde_json::Value {
    let output = machine.run(&[&["--json"], args].concat());
    assert_eq!((output.code, &*output.stderr), (0, ""), "{args:?}");
    serde_json::from_str(&output.stdout).unwrap()
}

/// Nothing runs, nothing is flagged, and on IMA nothing is fetched but markers and cards.
fn assert_at_rest(world: &World, machine: &Machine) {
    let downloads = || if world.is_ima() { world.emulator().calls("download") } else { 0 };
    let before = downloads();
    let log = machine.work(&["count", &world.counter(), "say", "ran"]);
    assert!(!log.contains("WARN") && world.runs().is_empty(), "{log}");
    let status = quietly(machine, &["status"]);
    for key in ["problems", "held", "unfinished"] {
        assert_eq!(status[key], json!([]), "{key}");
    }
    assert_eq!(quietly(machine, &["inbox"]), json!([]));
    let listed = quietly(machine, &["list", "--limit", "0"]);
    assert_eq!(listed.as_array().unwrap().len(), TASKS);
    assert!(listed.as_array().unwrap().iter().all(|task| task["history"] == true));
    assert!(downloads() - before <= 3, "{} downloads", downloads() - before);
    if world.is_ima() {
        assert!(listed.as_array().unwrap().iter().all(|task| task["title"].is_null()));
    }
}

fn an_existing_folder_becomes_history(world: World) {
    fill(&world);
    let (before, [kind, place]) = (world.files(), world.location());
    let [daji, hermes] = ["daji", "hermes"].map(|name| {
        let machine = world.machine(name);
        assert_eq!(quietly(&machine, &["init", name, &kind, &place])["history"], 200);
        machine
    });
    for (machine, other) in [(&daji, "hermes"), (&hermes, "daji")] {
        machine.ok(&["trust", other, "--yes"]);
        machine.ok(&["trust", "--unsigned", "--yes"]);
        assert_at_rest(&world, machine);
    }
    hermes.lose(|name| name.starts_with("index.db"));
    assert_at_rest(&world, &hermes);

    for (number, status) in
        [(1, "pending"), (2, "done"), (3, "done"), (4, "done"), (104, "pending")]
    {
        let shown = quietly(&hermes, &["show", &format!("20260501-旧{number}")]);
        assert_eq!((&shown["status"], &shown["history"]), (&json!(status), &json!(true)));
        assert_eq!(shown["title"], format!("旧任务 {number}"));
    }
    assert!(hermes.fails(&["approve", "20260501-旧104", "--yes"]).contains("nothing"));

    let task = daji.send(&["A new task."]);
    hermes.work(&["count", &world.counter(), "say", "ran"]);
    assert_eq!((daji.report(&task)["body"].clone(), world.runs()), (json!("ran"), vec![task]));
    let after = world.files();
    assert!(before.iter().all(|file| after.contains(file)));
    assert!(after.iter().all(|(path, _)| !path.starts_with("shared/")));
}

fn a_new_mailbox_can_have_a_chinese_name(world: World) {
    let (daji, [kind, place]) = (world.machine("daji"), world.location());
    quietly(&daji, &["init", "daji", &kind, &place, "--lang", "zh"]);
    let task = world.join("hermes").send(&["你好"]);
    assert_eq!(daji.json(&["show", &task])["title"], "你好");
    assert!(world.paths("").iter().all(|path| path.starts_with("共享/")));
    assert_eq!(world.paths("templates/handoff.md").len(), 1);
}

fn init_can_be_repeated(world: World) {
    let (daji, hermes) = world.pair();
    let task = daji.send(&["Still to do."]);
    let (before, [kind, place]) = (world.files(), world.location());
    let fingerprint = hermes.json(&["status"])["fingerprint"].clone();
    let again = quietly(&hermes, &["init", "hermes", &kind, &place, "--lang", "zh"]);
    assert_eq!((&again["fingerprint"], &again["history"]), (&fingerprint, &json!(0)));
    assert!(hermes.fails(&["init", "zed", &kind, &place]).contains("is the home of hermes"));
    let elsewhere = world.path("elsewhere");
    let refusal = hermes.fails(&["init", "hermes", "--dir", elsewhere.to_str().unwrap()]);
    assert!(refusal.contains("not in that place") && !elsewhere.exists(), "{refusal}");
    assert_eq!(world.files(), before);
    hermes.work(&["count", &world.counter(), "say", "ran"]);
    assert_eq!(world.runs(), [task]);
}
