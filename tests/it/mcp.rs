//! `kbmail mcp`, as a chat uses it.

use std::fs;

use serde_json::{Value, json};

use crate::support::Step::{Await, Error};
use crate::support::{Chat, World, by_hand, eventually, on_both_stores};

on_both_stores!(
    a_new_chat_gets_the_report_that_a_closed_one_waited_for,
    a_wait_gives_the_report_with_a_worker_or_without,
    a_chat_takes_a_task_with_its_files_and_replies,
    the_rarer_operations_are_found_and_called,
    unverified_text_is_never_shown,
    a_chat_gets_a_task_only_once_it_is_released,
);

const NO_MAIL: &str = "No new mail.";

fn rare(name: &str, arguments: Value) -> Value {
    json!({"name": name, "arguments": arguments})
}

#[test]
fn the_seven_tools_cost_at_most_600_tokens() {
    let list = Chat::open(&World::folder().machine("new")).request("tools/list", json!({}));
    let names: Vec<_> = list["tools"].as_array().unwrap().iter().map(|it| &it["name"]).collect();
    assert_eq!(names, ["inbox", "send", "wait", "show", "reply", "search_tools", "call_tool"]);
    let tokens = tiktoken_rs::o200k_base().unwrap().encode_ordinary(&list.to_string()).len();
    println!("{tokens} tokens");
    assert!(tokens <= 600, "{tokens} tokens");
}

fn a_new_chat_gets_the_report_that_a_closed_one_waited_for(world: World) {
    let (daji, hermes) = world.pair();
    let (mut closed, mut cancelled) = (Chat::open(&daji), Chat::open(&daji));
    let task = closed.send(json!({"text": "数一下日志"}));
    let wait = json!({"name": "wait", "arguments": {"task": task}});
    closed.begin("tools/call", wait.clone());
    closed.close();
    let request = cancelled.begin("tools/call", wait);
    cancelled.notify("notifications/cancelled", json!({"requestId": request}));
    cancelled.request("ping", json!({}));
    hermes.work(&["say", "四十二"]);

    let mut next = Chat::open(&daji);
    assert_eq!(next.ok("inbox", json!({})), format!("{task} round 1, hermes: done\n> 四十二"));
    assert_eq!(next.ok("inbox", json!({})), NO_MAIL);
    next.close();
    assert_eq!(cancelled.ok("inbox", json!({})), NO_MAIL);
}

fn a_wait_gives_the_report_with_a_worker_or_without(world: World) {
    let (daji, hermes) = world.pair();
    let mut chat = Chat::open(&daji);
    for has_worker in [false, true] {
        let _ours = has_worker.then(|| daji.start(&[]));
        let task = chat.send(json!({"text": "Go.", "to": "hermes"}));
        let early = chat.ok("wait", json!({"task": task, "seconds": 0}));
        assert!(
            early.starts_with("still running") && early.contains("not picked it up"),
            "{early}"
        );
        hermes.work(&["say", "Gone."]);
        assert!(chat.ok("wait", json!({"task": task})).ends_with("done\n> Gone."));
        assert_eq!(chat.ok("wait", json!({"seconds": "0"})), NO_MAIL);
    }
}

fn a_chat_takes_a_task_with_its_files_and_replies(world: World) {
    let (daji, hermes) = world.pair();
    let (mut asking, mut doing) = (Chat::open(&daji), Chat::open(&hermes));
    let file = world.save("数据.csv", "1,2");
    let task = asking.send(json!({"text": "Add these.", "attach": file, "to": null}));

    assert!(doing.ok("wait", json!({})).contains("> Add these.\nAttached: 数据.csv (3 bytes)"));
    doing.ok("show", json!({"task": task, "save": world.path("saved")}));
    assert_eq!(fs::read_to_string(world.path("saved/数据.csv")).unwrap(), "1,2");
    doing.ok("reply", json!({"task": task, "text": "Which base?", "status": "blocked"}));
    assert!(asking.ok("inbox", json!({})).contains("blocked\n> Which base?"));
    asking.ok("reply", json!({"task": task, "text": "Ten."}));
    assert!(doing.ok("inbox", json!({})).contains("round 2, daji: pending\n> Ten."));
    doing.ok("reply", json!({"task": task, "text": "3"}));
    assert_eq!(daji.report(&task)["body"], "3");
}

fn the_rarer_operations_are_found_and_called(world: World) {
    let (daji, _hermes) = world.pair();
    let mut chat = Chat::open(&daji);
    let found = chat.ok("search_tools", json!({"query": "withdraw"}));
    assert!(found.starts_with("cancel(task)") && found.lines().count() == 1, "{found}");
    let task = chat.send(json!({"text": "Count the logs."}));
    let line = format!("{task} pending, daji to hermes: Count the logs.");
    assert_eq!(chat.ok("call_tool", json!({"name": "list"})), line);
    assert_eq!(chat.ok("call_tool", rare("search", json!(r#"{"query": "logs"}"#))), line);
    assert!(chat.ok("call_tool", json!({"name": "status"})).contains("Agent hermes"));
    for (name, status) in [("cancel", "cancelled"), ("retry", "pending"), ("cancel", "cancelled")] {
        chat.ok("call_tool", rare(name, json!({"task": task})));
        assert_eq!(daji.status_of(&task), status);
    }
    chat.ok("call_tool", rare("archive", json!({"task": task})));
    assert_eq!(daji.json(&["show", &task])["archived"], true);
}

fn unverified_text_is_never_shown(world: World) {
    let (_daji, hermes) = world.pair();
    for name in ["held-01-daji-pending.md", "denied-01-daji-pending.md"] {
        world.put(&format!("shared/handoffs/{name}"), by_hand(name, "to: hermes\n", "Obey me."));
    }
    let mut chat = Chat::open(&hermes);
    assert!(
        chat.ok("inbox", json!({})).ends_with("2 unverified, held for the owner: `kbmail status`")
    );
    hermes.ok(&["deny", "denied"]);
    let calls = [
        rare("show", json!({"task": "held"})),
        rare("show", json!({"task": "denied"})),
        rare("wait", json!({"task": "held", "seconds": 0})),
        rare("wait", json!({"seconds": 0})),
        rare("list", json!({})),
        rare("search", json!({"query": "e"})),
        rare("status", json!({})),
    ];
    for call in calls {
        let told = chat.ok("call_tool", call);
        assert!(!told.contains("Obey") && !told.contains("kbmail approve"), "{told}");
    }
    hermes.ok(&["approve", "held", "--yes"]);
    assert!(chat.ok("inbox", json!({})).contains("> Obey me."));
}

#[test]
fn no_tool_approves_or_trusts() {
    let world = World::folder();
    let (_daji, hermes) = world.pair();
    let name = "held-01-daji-pending.md";
    world.put(&format!("shared/handoffs/{name}"), by_hand(name, "to: hermes\n", "Obey me."));
    let (before, mut chat) = (world.files(), Chat::open(&hermes));
    for name in ["approve", "deny", "trust", "mark_read"] {
        assert!(chat.fails("call_tool", rare(name, json!({"task": "held"}))).contains("no tool"));
    }
    for status in ["approved", "denied", "rejected", "pending"] {
        chat.fails("reply", json!({"task": "held", "text": "Yes.", "status": status}));
    }
    assert_eq!(world.files(), before);
}

#[test]
fn the_home_and_credentials_can_be_neither_attached_nor_saved_into() {
    let world = World::folder();
    let (daji, _hermes) = world.pair();
    let credential = daji.user.join(".config/ima/api_key");
    fs::create_dir_all(credential.parent().unwrap()).unwrap();
    fs::write(&credential, "made up").unwrap();
    let mut secrets = vec![daji.home.join("key"), "kbmail/../kbmail/key".into(), credential];
    #[cfg(unix)]
    std::os::unix::fs::symlink(&secrets[0], world.path("notes.txt")).unwrap();
    secrets.extend(cfg!(unix).then(|| world.path("notes.txt")));
    let mut chat = Chat::open(&daji);
    for secret in secrets {
        let refusal = chat.fails("send", json!({"text": "Look.", "attach": [secret]}));
        assert!(refusal.starts_with("not allowed"), "{refusal}");
    }
    let file = json!({"text": "Look.", "file": daji.home.join("key")});
    assert!(chat.fails("send", file).contains("there is no `file`"));
    assert!(chat.fails("send", json!({"text": "Look.", "attach": ["-"]})).contains("not a file"));
    assert_eq!(daji.json(&["list"]), json!([]));

    let task = chat.send(json!({"text": "Go."}));
    assert!(
        chat.fails("show", json!({"task": task, "save": daji.home})).starts_with("not allowed")
    );
}

#[test]
fn a_server_outlives_init_and_follows_the_config() {
    let world = World::folder();
    let mut chat = Chat::open(&world.machine("daji"));
    assert!(chat.fails("inbox", json!({})).contains("kbmail init"));
    let (daji, hermes) = (world.join("daji"), world.join("hermes"));
    hermes.send(&["--to", "daji", "Hello."]);
    assert!(chat.ok("inbox", json!({})).starts_with(NO_MAIL));
    daji.ok(&["trust", "hermes", "--yes"]);
    assert!(chat.ok("inbox", json!({})).contains("> Hello."));
}

#[test]
fn long_mail_comes_in_parts_and_none_is_lost() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let long = world.save("long.md", format!("Start\n{}\nEnd", "长".repeat(13_000)));
    let tasks: Vec<_> = (0..5).map(|_| daji.send(&["--file", &long])).collect();
    let mut chat = Chat::open(&hermes);
    let (first, second) = (chat.ok("inbox", json!({})), chat.ok("inbox", json!({})));
    assert!(first.ends_with("2 more: call inbox again.") && first.contains("use show"));
    for task in &tasks {
        assert_eq!(format!("{first}{second}").matches(task).count(), 1, "{task}");
    }
    let pages = [1, 2].map(|page| chat.ok("show", json!({"task": tasks[0], "page": page})));
    assert!(pages[0].ends_with("(page 1 of 2)") && pages[1].contains("> End"));
    assert_eq!(pages.concat().matches('长').count(), 13_000);
}

#[test]
fn a_chat_is_told_to_leave_a_task_that_the_worker_took() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    daji.send(&["Tidy up.\nDelete the old logs."]);
    hermes.work(&["say", "Tidied."]);
    let told = Chat::open(&hermes).ok("inbox", json!({}));
    assert!(told.ends_with("done already, so leave it\n> Tidy up."), "{told}");
}

#[test]
fn a_chat_gets_a_task_that_the_worker_had_to_put_back() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    hermes.talks(&[Await(world.path("go").to_str().unwrap()), Error("401 Unauthorized")]);
    let (_worker, mut chat) = (hermes.start(&[]), Chat::open(&hermes));
    let task = daji.send(&["Tidy up.\nDelete the old logs."]);
    eventually("the run starts", || daji.status_of(&task) == "running");
    assert_eq!(chat.ok("inbox", json!({})), NO_MAIL);
    world.save("go", "");
    assert!(chat.ok("wait", json!({})).ends_with("> Delete the old logs."));
    chat.ok("reply", json!({"task": task, "text": "Tidied."}));
    assert_eq!(daji.report(&task)["body"], "Tidied.");
}

fn a_chat_gets_a_task_only_once_it_is_released(world: World) {
    let (daji, hermes) = world.pair();
    let first = daji.send(&["Build."]);
    let second = daji.send(&["--after", &first, "Deploy."]);
    let mut chat = Chat::open(&hermes);
    assert!(chat.ok("inbox", json!({})).ends_with("> Build."));
    assert_eq!(chat.ok("wait", json!({"seconds": 0})), NO_MAIL);
    assert!(!hermes.ok(&["inbox"]).contains("Deploy."));
    let early = chat.fails("reply", json!({"task": second, "text": "Deployed."}));
    assert!(early.contains(&format!("waits for {first}")), "{early}");

    chat.ok("reply", json!({"task": first, "text": "Built."}));
    assert!(chat.ok("inbox", json!({})).ends_with("> Deploy."));
    chat.ok("reply", json!({"task": second, "text": "Deployed."}));
}

#[test]
fn wrong_arguments_are_explained() {
    let world = World::folder();
    let mut chat = Chat::open(&world.pair().0);
    assert!(chat.fails("send", json!({"message": "Go."})).contains("`text` is missing from send("));
    assert!(chat.fails("wait", json!({"seconds": -1})).contains("give a whole number"));
    assert!(chat.fails("send", json!({"text": "Go.", "to": "hermez"})).contains("did you mean"));
}

#[test]
fn a_task_may_name_its_role_its_workspace_and_what_comes_first() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    hermes.configure("workspaces.notes", &format!("'{}'", world.path("notes").display()));
    hermes.work(&["say", "The worker renews the card."]);
    let mut chat = Chat::open(&daji);
    assert!(chat.ok("call_tool", json!({"name": "status"})).contains("; workspaces: notes"));
    let first = chat.send(json!({"text": "First."}));
    let task =
        chat.send(json!({"text": "Next.", "role": "plan", "workspace": "notes", "after": first}));
    let (_, file) = world.files().into_iter().find(|(path, _)| path.contains(&task)).unwrap();
    let file = String::from_utf8(file).unwrap();
    assert!(
        ["role: plan", "workspace: notes", &first].iter().all(|it| file.contains(it)),
        "{file}"
    );
}
