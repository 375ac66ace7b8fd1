//! Requests for permission, and who may answer them.

use std::fs;
use std::path::PathBuf;

use kbmail::home::Home;
use kbmail::protocol::{Draft, Grant, Hash};
use serde_json::json;

use crate::support::Step::{Answer, Delete, Read, Shell, SkipIf, Write};
use crate::support::{Machine, World, by_hand, on_both_stores};

on_both_stores!(
    a_write_waits_for_the_other_machine_and_then_happens,
    the_owner_approves_on_the_agents_own_machine,
    an_approver_decides_on_held_files,
    a_question_is_answered_in_the_same_session,
);

/// `daji` may approve for `hermes`, whose workspace `app` is the folder given.
fn team(world: &World) -> (Machine, Machine, PathBuf) {
    let (daji, hermes) = world.pair();
    let app = world.path("app");
    fs::create_dir(&app).unwrap();
    fs::write(app.join("notes.txt"), "old").unwrap();
    hermes.configure("approvers", "['daji']");
    hermes.configure("workspaces.app", &format!("'{}'", app.display()));
    hermes.ok(&["status"]);
    (daji, hermes, app)
}

/// Has `hermes` do what is due, each time as a new process, and gives the report.
#[track_caller]
fn turn(daji: &Machine, hermes: &Machine, task: &str) -> (String, String) {
    hermes.ok(&["run", "--once"]);
    let report = daji.report(task);
    ["status", "body"].map(|key| report[key].as_str().unwrap().to_owned()).into()
}

fn a_write_waits_for_the_other_machine_and_then_happens(world: World) {
    let (daji, hermes, app) = team(&world);
    hermes.talks(&[Read("notes.txt"), Write("notes.txt", "新\nnew"), Answer("{prompts} {prompt}")]);
    let task = daji.send(&["--workspace", "app", "Update the notes."]);

    let (status, request) = turn(&daji, &hermes, &task);
    assert!(status == "blocked" && request.contains("  | 新\n  | new"), "{request}");
    assert_eq!(fs::read_to_string(app.join("notes.txt")).unwrap(), "old");
    assert!(daji.ok(&["status"]).contains(&format!("`kbmail approve {task}`")));
    assert!(daji.fails(&["approve", &task]).contains("  | 新"), "it is shown before the question");

    daji.ok(&["approve", &task, "--yes"]);
    assert!(daji.fails(&["approve", &task, "--yes"]).contains("nothing in"));
    let (status, answer) = turn(&daji, &hermes, &task);
    assert_eq!(fs::read_to_string(app.join("notes.txt")).unwrap(), "新\nnew");
    assert!(status == "done" && answer.starts_with("2 A person approved"), "{answer}");
    assert!(!answer.contains("Update the notes."), "the session has the request already");
}

fn the_owner_approves_on_the_agents_own_machine(world: World) {
    let (daji, hermes) = world.pair();
    hermes.talks(&[Write("out/a.txt", "a")]);
    let task = daji.send(&["Go."]);
    assert_eq!(turn(&daji, &hermes, &task).0, "blocked");
    assert!(daji.fails(&["approve", &task, "--yes"]).contains("approvers = [\"daji\"]"));
    assert!(daji.ok(&["show", &task]).contains("has to be given on its machine"));

    hermes.ok(&["approve", &task, "--yes"]);
    hermes.ok(&["run", "--once"]);
    daji.ok(&["inbox"]);
    let report = daji.report(&task);
    assert_eq!(
        json!([report["status"], report["attachments"][0]["name"]]),
        json!(["done", "a.txt"])
    );
}

#[test]
fn work_done_before_a_request_is_still_there_after_it() {
    let world = World::folder();
    let (daji, hermes, _) = team(&world);
    hermes.talks(&[
        Write("attachments/in.txt", "edited"),
        Write("out/a", "a"),
        Write("out/b", "b"),
        Read("attachments/in.txt"),
    ]);
    let task = daji.send(&["--attach", &world.save("in.txt", "sent"), "Go."]);
    for _ in 0..3 {
        assert_eq!(turn(&daji, &hermes, &task).0, "blocked");
        daji.ok(&["approve", &task, "--yes"]);
    }
    assert!(turn(&daji, &hermes, &task).1.ends_with("ok: edited"));
    assert_eq!(daji.report(&task)["attachments"].as_array().unwrap().len(), 2);
}

#[cfg(target_os = "linux")]
#[test]
fn in_a_sandbox_only_crossing_the_edge_needs_a_person() {
    let world = World::folder();
    let (daji, hermes, app) = team(&world);
    fs::create_dir(world.path("elsewhere")).unwrap();
    let [asked, sneaked] = ["elsewhere/asked", "sneaked"].map(|name| world.path(name));
    let (path, command) =
        (asked.display().to_string(), format!("echo x > '{}'", sneaked.display()));
    hermes.talks(&[Write(&path, "x"), Shell("echo a > a"), Shell("echo b > b"), Shell(&command)]);
    hermes.configure_runner("sandbox", "true");
    let task = daji.send(&["--workspace", "app", "Go."]);
    turn(&daji, &hermes, &task);
    daji.ok(&["approve", &task, "--yes"]);
    assert!(turn(&daji, &hermes, &task).1.contains("echo a > a") && asked.exists());
    assert!(
        daji.run(&["approve", &task, "--for-task", "--yes"]).stderr.contains("runs in a sandbox")
    );
    assert_eq!(turn(&daji, &hermes, &task).0, "done");
    assert_eq!([app.join("a"), app.join("b"), sneaked].map(|it| it.exists()), [true, true, false]);

    hermes.talks(&[Shell("echo c > c")]);
    hermes.configure_runner("sandbox", "true");
    hermes.configure("roles.general", "{ free = true }");
    let task = daji.send(&["--workspace", "app", "Go."]);
    assert_eq!((turn(&daji, &hermes, &task).0, app.join("c").exists()), ("done".into(), true));
}

#[cfg(target_os = "linux")]
#[test]
fn what_is_opened_for_one_file_is_closed_before_any_command() {
    let world = World::folder();
    let (daji, hermes, _) = team(&world);
    fs::create_dir(world.path("documents")).unwrap();
    let (thesis, note) = (world.save("documents/thesis", "years"), world.path("documents/note"));
    let [path, in_home] = [&note, &hermes.user.join("note")].map(|it| it.display().to_string());
    hermes.talks(&[Write(&in_home, "x"), Write(&path, "x"), Shell(&format!("rm '{thesis}'"))]);
    hermes.configure_runner("sandbox", "true");
    let task = daji.send(&["--workspace", "app", "Go."]);
    assert!(turn(&daji, &hermes, &task).1.contains("documents/note"));
    daji.ok(&["approve", &task, "--for-task", "--yes"]);
    let (status, results) = turn(&daji, &hermes, &task);
    assert!(
        status == "done" && results.starts_with("refused") && results.contains("failed"),
        "{results}"
    );
    assert_eq!((note.exists(), fs::read_to_string(thesis).unwrap()), (true, "years".into()));
}

#[test]
fn the_sender_gets_the_report_without_trusting_the_approver() {
    let world = World::folder();
    let ((daji, hermes), boss) = (world.pair(), world.join("boss"));
    for (machine, other) in [(&hermes, "boss"), (&boss, "hermes"), (&boss, "daji")] {
        machine.ok(&["trust", other, "--yes"]);
    }
    hermes.configure("approvers", "['boss']");
    hermes.talks(&[Write("a", "a")]);
    let task = daji.send(&["--to", "hermes", "Go."]);
    turn(&daji, &hermes, &task);
    boss.ok(&["approve", &task, "--yes"]);
    assert_eq!(turn(&daji, &hermes, &task).0, "done");
}

#[test]
fn a_question_may_follow_some_findings() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let text = "I found two databases.\n\nQUESTION: Which one?";
    hermes.talks(&[Answer(text)]);
    assert_eq!(turn(&daji, &hermes, &daji.send(&["Go."])), ("blocked".into(), text.into()));
}

#[test]
fn a_grant_counts_once_and_for_that_very_action() {
    let world = World::folder();
    let (daji, hermes, app) = team(&world);
    let append = "echo x>> log.txt";
    hermes.talks(&[
        Shell(append),
        Shell(append),
        SkipIf("approved"),
        Write("a", "a"),
        Write("b", "b"),
    ]);
    let task = daji.send(&["--workspace", "app", "Go."]);
    let lines = || fs::read_to_string(app.join("log.txt")).unwrap_or_default().lines().count();
    for done in 0..2 {
        let (status, request) = turn(&daji, &hermes, &task);
        assert!(status == "blocked" && request.contains(append), "{request}");
        assert_eq!(lines(), done);
        daji.ok(&["approve", &task, "--yes"]);
    }
    assert_eq!((turn(&daji, &hermes, &task).0, lines()), ("blocked".into(), 2));

    // The agent comes back with other content than was shown.
    hermes.talks(&[Read("a"), Read("a"), Read("a"), Read("a"), Write("b", "swapped")]);
    daji.ok(&["approve", &task, "--yes"]);
    let (status, request) = turn(&daji, &hermes, &task);
    assert!(status == "blocked" && request.contains("swapped"), "{request}");
    assert!(!app.join("b").exists());
}

#[test]
fn a_denial_leaves_the_disk_as_it_was() {
    let world = World::folder();
    let (daji, hermes, app) = team(&world);
    hermes.talks(&[Delete("notes.txt"), Answer("{results}")]);
    let task = daji.send(&["--workspace", "app", "Clean up."]);
    assert_eq!(turn(&daji, &hermes, &task).0, "blocked");
    daji.ok(&["deny", &task]);
    // An agent that tries again is refused, and nobody is asked a second time.
    assert_eq!(turn(&daji, &hermes, &task), ("done".into(), "refused".into()));
    assert!(app.join("notes.txt").exists());
}

#[test]
fn only_a_named_approvers_signed_grant_counts() {
    let world = World::folder();
    let (daji, hermes, app) = team(&world);
    hermes.talks(&[Write("a.txt", "a")]);
    hermes.configure("accept_unsigned", "true");
    let task = daji.send(&["--workspace", "app", "Go."]);

    assert_eq!(turn(&daji, &hermes, &task).0, "blocked");

    let name = format!("{task}-02-daji-pending.md");
    let request = Hash::of(world.text("01-hermes-blocked.md"));
    let header = format!("to: hermes\nworkspace: app\ngrant: task\nre: {request}\n");
    world.put(&format!("shared/handoffs/{name}"), by_hand(&name, &header, "Approved."));
    assert_eq!(turn(&daji, &hermes, &task).0, "blocked");

    hermes.configure("approvers", "[]");
    put_grant_for_app(&world, &daji, &task, 3);
    assert_eq!(turn(&daji, &hermes, &task).0, "blocked");
    assert_eq!((world.paths("-hermes-blocked.md").len(), app.join("a.txt").exists()), (3, false));
}

#[test]
fn a_grant_does_not_follow_a_task_to_another_workspace() {
    let world = World::folder();
    let (daji, hermes, app) = team(&world);
    hermes.talks(&[Write("a.txt", "a")]);
    let task = daji.send(&["Go."]);
    turn(&daji, &hermes, &task);
    put_grant_for_app(&world, &daji, &task, 2);
    assert_eq!(
        (turn(&daji, &hermes, &task).0, app.join("a.txt").exists()),
        ("blocked".into(), false)
    );
}

/// Signed, and written without the checks of `kbmail approve`.
fn put_grant_for_app(world: &World, daji: &Machine, task: &str, round: u16) {
    let home = Home::locate(Some(&daji.home)).unwrap();
    let name = format!("{task}-{round:02}-daji-pending.md");
    let mut draft = Draft::new(name.parse().unwrap(), "hermes".parse().ok(), "Approved.");
    let request = Hash::of(world.text(&format!("{:02}-hermes-blocked.md", round - 1)));
    (draft.grant, draft.re) = (Some(Grant::Task), Some(request));
    draft.terms.workspace = "app".parse().ok();
    let id = home.config().unwrap().mailbox.id;
    let sealed = draft.seal(&home.key().unwrap(), &id, "2026-06-30".parse().unwrap()).unwrap();
    world.put(&format!("shared/handoffs/{name}"), sealed.text);
}

#[test]
fn a_lost_journal_voids_a_grant() {
    let world = World::folder();
    let (daji, hermes, app) = team(&world);
    hermes.talks(&[Write("a.txt", "a")]);
    let task = daji.send(&["--workspace", "app", "Go."]);
    turn(&daji, &hermes, &task);
    daji.ok(&["approve", &task, "--yes"]);
    hermes.lose(|name| name.starts_with("journal.db"));
    assert_eq!(
        (turn(&daji, &hermes, &task).0, app.join("a.txt").exists()),
        ("blocked".into(), false)
    );
    daji.ok(&["approve", &task, "--yes"]);
    assert_eq!((turn(&daji, &hermes, &task).0, app.join("a.txt").exists()), ("done".into(), true));
}

#[test]
fn approval_for_a_task_warns_of_no_sandbox_and_ends_with_the_report() {
    let world = World::folder();
    let (daji, hermes, app) = team(&world);
    let outside = world.path("outside.txt").display().to_string();
    hermes.talks(&[
        Write("a", "a"),
        Shell("echo b> b"),
        Delete("notes.txt"),
        Write(&outside, "x"),
        Write("c", "c"),
        Answer("First part done."),
        Write("d", "d"),
    ]);
    // Without a sandbox, the owner's word for the role is not enough.
    hermes.configure("roles.general", "{ free = true }");
    let task = daji.send(&["--workspace", "app", "Go."]);
    assert_eq!(turn(&daji, &hermes, &task).0, "blocked");
    let asked = daji.typing("y\n", &["approve", &task, "--for-task"]).stderr;
    assert!(asked.find("NO SANDBOX").unwrap() < asked.find("[y/N]").unwrap(), "{asked}");

    let (status, request) = turn(&daji, &hermes, &task);
    assert!(status == "blocked" && request.contains("outside.txt"), "{request}");
    assert!(app.join("b").exists() && !app.join("notes.txt").exists());
    daji.ok(&["deny", &task]);
    assert_eq!(turn(&daji, &hermes, &task), ("done".into(), "First part done.".into()));

    daji.ok(&["reply", &task, "One more thing."]);
    assert_eq!(turn(&daji, &hermes, &task).0, "blocked");
    assert_eq!(
        [app.join("c"), app.join("d"), outside.into()].map(|it| it.exists()),
        [true, false, false]
    );
}

fn an_approver_decides_on_held_files(world: World) {
    let (daji, hermes, _) = team(&world);
    for id in ["yes", "no"] {
        let name = format!("{id}-01-daji-pending.md");
        world.put(&format!("shared/handoffs/{name}"), by_hand(&name, "to: hermes\n", "Go."));
    }
    hermes.work(&["count", &world.counter(), "say", "ok"]);
    assert!(world.runs().is_empty());
    daji.ok(&["approve", "yes", "--yes"]);
    daji.ok(&["deny", "no"]);
    hermes.work(&["count", &world.counter(), "say", "ok"]);
    assert_eq!(world.runs(), ["yes"]);
    assert_eq!(hermes.json(&["status"])["held"], json!([]));
}

fn a_question_is_answered_in_the_same_session(world: World) {
    let (daji, hermes) = world.pair();
    hermes.talks(&[Answer("**QUESTION:** 哪个分支？"), Answer("{prompts} {prompt}")]);
    let task = daji.send(&["Merge it."]);
    assert_eq!(turn(&daji, &hermes, &task), ("blocked".into(), "哪个分支？".into()));
    assert!(daji.ok(&["status"]).contains("hermes has a question"));
    assert!(daji.fails(&["approve", &task, "--yes"]).contains("nothing in"));
    daji.ok(&["reply", &task, "main"]);
    let (status, answer) = turn(&daji, &hermes, &task);
    assert!(status == "done" && answer.starts_with("2 ") && answer.ends_with("\nmain"), "{answer}");
    assert!(!answer.contains("Merge it."), "{answer}");
}

#[test]
fn an_agent_under_the_worker_can_neither_approve_nor_trust() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    hermes.configure("worker.attempts", "1");
    world.put("shared/handoffs/x-01-daji-pending.md", by_hand("x-01-daji-pending.md", "", "Go."));
    let home = hermes.home.display().to_string();
    for command in [["approve", "x"], ["trust", "--unsigned"]] {
        let task = daji.send(&["Go."]);
        let kbmail = ["run", crate::support::KBMAIL, "--home", &home];
        hermes.work(&[&kbmail[..], &command, &["--yes"]].concat());
        assert_eq!(daji.status_of(&task), "failed");
    }
    assert_eq!(hermes.json(&["status"])["held"].as_array().unwrap().len(), 1);
}
