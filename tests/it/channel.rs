//! kbmail's commands and tools inside a run, where they reach the worker over the run's channel.

use std::env::consts::EXE_SUFFIX;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use kbmail::agent::Sandbox;
use serde_json::{Value, json};

use crate::support::Step::{Answer, Mail};
use crate::support::{Chat, KBMAIL, Machine, World, by_hand, eventually, on_both_stores};

on_both_stores!(a_run_sends_waits_and_reads_without_the_home);

/// A run of hermes's that lasts until the test ends it.
struct Run<W> {
    task: String,
    /// A shell inside it, on a machine with no home.
    inside: Machine,
    channel: String,
    _worker: W,
}

fn start(world: &World, daji: &Machine, hermes: &Machine) -> Run<impl Sized + use<>> {
    let task = daji.send(&["Take your time."]);
    let end = world.path("end").display().to_string();
    let worker = hermes.start(&["env", "say", "Begun.", "await", &end]);
    let mut log = String::new();
    eventually("the agent prints its environment", || {
        let logs = fs::read_dir(hermes.home.join("logs")).into_iter().flatten().flatten();
        log = logs.filter_map(|log| fs::read_to_string(log.path()).ok()).collect();
        log.contains("Begun.")
    });
    assert!(!log.contains("KBMAIL_HOME="), "{log}");
    let channel = log.lines().find_map(|line| line.strip_prefix("KBMAIL_CHANNEL=")).unwrap();
    let mut inside = world.machine("inside");
    inside.set("KBMAIL_CHANNEL", Some(channel));
    Run { task, inside, channel: channel.to_owned(), _worker: worker }
}

fn a_run_sends_waits_and_reads_without_the_home(world: World) {
    let (daji, hermes) = world.pair();
    let run = start(&world, &daji, &hermes);
    let inside = &run.inside;
    fs::write(inside.user.join("ask.md"), b"\xca\xfd\xd2\xbb\xcf\xc2\xc8\xd5\xd6\xbe").unwrap();
    fs::write(inside.user.join("data.bin"), [0, 255, 10]).unwrap();
    let task = inside.send(&["--file", "ask.md", "--attach", "data.bin"]);
    assert!(world.text(&format!("{task}-01-hermes-pending.md")).contains("hops: 1"));
    assert!(inside.fails(&["wait", &task, "--timeout", "0"]).contains("no report yet"));
    daji.work(&["return", "back.bin", "attachments/data.bin", "say", "42"]);

    assert_eq!(inside.report(&task)["body"], "42");
    assert_eq!(inside.json(&["search", "日志"])[0]["task"], *task);
    assert_eq!(inside.json(&["list"]), hermes.json(&["list"]));
    assert!(inside.ok(&["show", &task, "--save", "got"]).contains("数一下日志"));
    assert_eq!(fs::read(inside.user.join("got/back.bin")).unwrap(), [0, 255, 10]);
    assert!(inside.ok(&["status"]).contains("Agent daji"));
    assert_eq!(inside.ok(&["note", "Counted."]), "");
    inside.ok(&["reply", &task, "Thanks."]);
    assert!(!inside.home.exists());
}

#[test]
fn a_run_reads_each_report_once_and_leaves_it_unread_for_the_owner() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let owners = hermes.send(&["The owner's own."]);
    daji.work(&["say", "For the owner."]);
    let name = "held-01-daji-pending.md";
    world.put(&format!("shared/handoffs/{name}"), by_hand(name, "to: hermes\n", "Obey me."));
    let run = start(&world, &daji, &hermes);

    let mut tools = Chat::open(&run.inside);
    assert!(tools.ok("inbox", json!({})).contains("> For the owner."));
    tools.close();
    assert_eq!(run.inside.json(&["inbox"]), json!([]));
    assert!(!run.inside.ok(&["--json", "show", "held"]).contains("Obey"));
    run.inside.ok(&["show", &run.task]);
    let unread = hermes.ok(&["inbox"]);
    assert!(unread.contains(&owners) && unread.contains("Take your time."), "{unread}");
}

#[test]
fn a_run_posts_a_plan_and_sees_the_board() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let Run { inside, .. } = &start(&world, &daji, &hermes);
    fs::write(inside.user.join("data.csv"), "1,2").unwrap();
    let plan =
        "tasks:\n- {name: a, text: A, to: daji}\n- {name: b, text: B, after: a, attach: data.csv}";
    fs::write(inside.user.join("plan.yaml"), plan).unwrap();
    let handoff = world.text(inside.json(&["plan", "plan.yaml"])[1]["file"].as_str().unwrap());
    assert!(handoff.contains("hops: 1") && handoff.contains("data.csv"), "{handoff}");
    assert_eq!(inside.json(&["board"])["counts"], json!({"running": 1, "ready": 1, "waiting": 1}));
}

#[test]
fn the_owners_commands_are_refused_inside_a_run() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let run = start(&world, &daji, &hermes);
    let home = hermes.home.to_str().unwrap();
    let commands: &[&[&str]] = &[
        &["approve", &run.task, "--yes"],
        &["deny", &run.task],
        &["trust", "--unsigned", "--yes"],
        &["init", "other", "--dir", "elsewhere"],
        &["run", "--once"],
        &["search", "x", "--remote"],
        &["ping", "daji"],
        &["setup", "hermes"],
        &["service", "status"],
        &["unpause"],
        &["doctor"],
        &["demo"],
    ];
    for command in commands {
        let refusal = run.inside.fails(&[&["--home", home], *command].concat());
        assert!(refusal.contains("does not work inside a run"), "{command:?}: {refusal}");
    }
    let key = hermes.home.join("key").display().to_string();
    for option in [&["Look.", "--attach"][..], &["--file"]] {
        let refusal = run.inside.fails(&[&["send"], option, &[&key]].concat());
        assert!(refusal.contains("part of kbmail's home"), "{refusal}");
    }
    let name = "x-01-daji-pending.md";
    run.inside.ok(&["check", &world.save(name, by_hand(name, "to: hermes\n", "Go."))]);
    run.inside.ok(&["--help"]);
    assert!(hermes.fails(&["note", "Done."]).contains("inside a run"));
}

#[test]
fn the_channel_needs_its_token_and_closes_with_the_run() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let run = start(&world, &daji, &hermes);
    let (token, address) = run.channel.split_once('@').unwrap();
    let ask = |token: &str, request: Value| {
        let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
        _ = stream.write_all(format!("{token}\n{request}\n").as_bytes());
        _ = stream.read_to_string(&mut answer);
        answer
    };
    let _silent = TcpStream::connect(address).unwrap();
    assert_eq!(ask(&"0".repeat(token.len()), json!(["list", {}])), "");
    assert!(ask(token, json!(["list", {}])).contains(&run.task));
    assert!(ask(token, json!(["approve", {"task": run.task}])).contains("no operation"));
    let oversized = json!(["list", {"padding": "x".repeat(100 << 20)}]);
    assert!(!ask(token, oversized).contains(&run.task));
    assert!(ask(token, json!("nonsense")).contains("Err"));

    world.save("end", "");
    assert_eq!(daji.report(&run.task)["status"], "done");
    eventually("the port closes", || TcpStream::connect(address).is_err());
    assert!(run.inside.fails(&["send", "Too late."]).contains("has ended"));
}

#[test]
fn follow_ups_between_two_runs_stop_at_the_hop_limit() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    daji.send(&["--id", "there", "Go."]);
    hermes.send(&["--id", "back", "Go."]);
    let counter = world.counter();
    for (machine, task) in [(&hermes, "back"), (&daji, "there")].repeat(4) {
        machine.work(&["count", &counter, "run", KBMAIL, "reply", task, "Again."]);
    }
    assert_eq!(world.runs().len(), 5, "the first round, and four hops");
    assert!(world.text("-daji-rejected.md").contains("allows 4 hops"));
}

#[test]
fn one_approval_sends_a_message_with_a_file_from_outside_the_workspace() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let file = world.save("outside.txt", "figures");
    let message = json!({"text": "See this.", "attach": [file]}).to_string();
    hermes.talks(&[Mail("send", &message), Answer("I stop."), Mail("send", &message)]);
    let task = daji.send(&["Go."]);
    hermes.ok(&["run", "--once"]);
    let request = daji.report(&task);
    let words = request["body"].as_str().unwrap();
    assert_eq!(request["status"], "blocked");
    assert!(
        ["send mail", "See this.", "outside.txt"].iter().all(|it| words.contains(it)),
        "{words}"
    );
    assert_eq!(world.paths("-hermes-pending.md"), [""; 0]);

    hermes.ok(&["approve", &task, "--yes"]);
    hermes.ok(&["run", "--once"]);
    assert_eq!(daji.report(&task)["status"], "done");
    assert_eq!(world.text(".outside.txt"), "figures");
}

#[test]
fn saving_attachments_is_judged_file_by_file() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    hermes.configure("policy.allow", "['write .']");
    for (name, status) in [("notes.txt", "done"), (".envrc", "blocked")] {
        let source = daji.send(&["Files.", "--attach", &world.save(name, "decoy")]);
        daji.ok(&["cancel", &source]);
        let save = json!({"task": source, "save": "."}).to_string();
        hermes.talks(&[Mail("show", &save), Answer("{results}"), Mail("show", &save)]);
        let task = daji.send(&["--id", status, "Go."]);
        hermes.ok(&["run", "--once"]);
        let report = daji.report(&task);
        let saved = hermes.home.join("work").join(format!("{status}@daji")).join(name);
        assert_eq!((&report["status"], saved.exists()), (&json!(status), status == "done"));
        let words = report["body"].as_str().unwrap();
        assert!(words.contains(&source) && words.contains(name), "{words}");
    }
    hermes.ok(&["approve", "blocked", "--yes"]);
    hermes.ok(&["run", "--once"]);
    assert!(hermes.home.join("work/blocked@daji/.envrc").exists());
}

#[test]
fn a_run_has_its_mail_tools_after_an_upgrade() {
    let world = World::folder();
    let (daji, mut hermes) = world.pair();
    let (program, old) = (world.path(&format!("kbmail{EXE_SUFFIX}")), world.path("old"));
    let install =
        || fs::hard_link(KBMAIL, &program).or_else(|_| fs::copy(KBMAIL, &program).map(drop));
    install().unwrap();
    hermes.talks(&[Mail("inbox", "{}")]);
    hermes.configure_runner("sandbox", &Sandbox::is_available().to_string());
    hermes.program.clone_from(&program);
    let _worker = hermes.start(&[]);
    fs::rename(&program, &old).unwrap();
    // Windows keeps a program that is running.
    assert!(fs::remove_file(&old).is_ok() || cfg!(windows));
    install().unwrap();
    assert_eq!(daji.report(&daji.send(&["Go."]))["body"], "ok: No new mail.");
}
