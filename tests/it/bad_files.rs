//! A bad file runs nothing, hides nothing, stays where it is, and is named in `status`.

use std::fs;

use kbmail::home::Home;
use kbmail::protocol::{Draft, Hash};
use serde_json::{Value, json};

use crate::support::{Machine, World, by_hand, eventually, on_both_stores};

on_both_stores!(
    bad_files_are_named_and_stop_nothing,
    only_the_opener_can_cancel,
    junk_under_a_real_name_hides_nothing,
    a_handoff_that_reappears_does_not_run_again,
    a_body_may_hold_our_own_delimiters,
    a_tampered_attachment_holds_back_only_its_task,
    escape_codes_never_reach_the_terminal,
);

/// A file with the machine's real signature, for its own mailbox unless another is given.
fn signed(by: &Machine, name: &str, mailbox: Option<&str>) -> String {
    let home = Home::locate(Some(&by.home)).unwrap();
    let own = home.config().unwrap().mailbox.id;
    let draft = Draft::new(name.parse().unwrap(), "hermes".parse().ok(), "Tidy the logs.");
    let now = "2026-06-30".parse().unwrap();
    draft.seal(&home.key().unwrap(), mailbox.unwrap_or(&own), now).unwrap().text
}

fn work(world: &World, hermes: &Machine) -> String {
    hermes.work(&["count", &world.counter(), "echo"])
}

/// What `status` says of the files whose names end in `name`.
fn causes(status: &Value, name: &str) -> String {
    let files = ["problems", "held"].into_iter().flat_map(|key| status[key].as_array().unwrap());
    let named = files.filter(|file| file["file"].as_str().unwrap().ends_with(name));
    named.map(|file| file["cause"].as_str().unwrap()).collect()
}

/// Changes a file in place, as far as the store allows.
fn replace(world: &World, path: &str, bytes: impl AsRef<[u8]>) {
    if world.is_ima() {
        world.emulator().remove_file(path);
    }
    world.put(path, bytes);
}

fn bad_files_are_named_and_stop_nothing(world: World) {
    let (daji, hermes) = world.pair();
    // With IMA's usual quota, so much junk would be spread over days.
    hermes.configure("ima.downloads", "100");
    let real = daji.send(&["The real one."]);
    let name = |id: &str| format!("{id}-01-daji-pending.md");
    let good = |id: &str| signed(&daji, &name(id), None);
    let hand = |id: &str, more: &str, body: &str| by_hand(&name(id), more, body);
    let escaping = format!("attached:\n- {} 1 ../../escaped\n", Hash::of("x"));
    let bad = [
        (name("empty"), String::new(), "it is empty"),
        (name("header"), good("header")[..40].to_owned(), "never ends"),
        (name("body"), good("body").replace(" the logs.\n", ""), "half-written"),
        (name("prose"), "Please tidy the logs.".to_owned(), "no header"),
        (name("from"), hand("from", "from: hermes\n", "x"), "`from` is hermes"),
        (name("forged"), signed(&hermes, &name("forged"), None), "forged"),
        (name("altered"), good("altered").replace("Tidy", "Burn"), "altered"),
        (name("replay"), signed(&daji, &name("replay"), Some("other")), "another mailbox"),
        (name("renamed"), good("original"), "`task_id` is original"),
        (name("long"), hand("long", "", &"x".repeat(2048)), "under 2,048"),
        (name("huge"), hand("huge", "", &"x".repeat(100_000)), "under 2,048"),
        (name("path"), hand("path", &escaping, "x"), "attachment name"),
        (name("typo"), hand("typo", "to: hermez\n", "x"), "`hermez`, who is no known agent"),
        ("todo.md".to_owned(), good("todo"), "its name must read"),
        ("a-01-daji-pending (1).md".to_owned(), good("a"), "conflict copy"),
        ("b-01-daji-pending - 副本.md".to_owned(), good("b"), "conflict copy"),
        (
            "c-01-daji-pending.sync-conflict-20260630-090000-ABC.md".to_owned(),
            good("c"),
            "conflict copy",
        ),
    ];
    for (name, text, _) in &bad {
        world.put(&format!("shared/handoffs/{name}"), text);
    }
    for path in ["~syncthing~t-01-daji-pending.md.tmp", ".t-01-daji-pending.md"] {
        world.put(&format!("shared/handoffs/{path}"), good("t"));
    }
    world.put("shared/handoffs/.stversions/t-01-daji-pending.md", good("t"));
    let before = world.files();

    let log = work(&world, &hermes);
    let second_log = work(&world, &hermes);
    assert_eq!((world.runs(), daji.status_of(&real)), (vec![real], "done".to_owned()));
    let status = hermes.json(&["status"]);
    for (name, _, cause) in &bad {
        assert!(causes(&status, name).contains(cause), "{name}: {status:#}");
        assert!(!second_log.contains(name), "{name} is reported twice: {log}{second_log}");
    }
    assert_eq!(status["problems"].as_array().unwrap().len(), bad.len() - 1, "{status:#}");
    let after = world.files();
    assert!(before.iter().all(|file| after.contains(file)));
}

fn only_the_opener_can_cancel(world: World) {
    let (daji, hermes) = world.pair();
    let zed = world.join("zed");
    hermes.ok(&["trust", "zed", "--yes"]);
    // On IMA, a new index puts off whatever looks finished by its names.
    work(&world, &hermes);
    let task = daji.send(&["--to", "hermes", "Go."]);
    let [unsigned, third_party, forged] =
        ["01-daji", "01-zed", "02-daji"].map(|by| format!("{task}-{by}-cancelled.md"));
    world.put(&format!("shared/tasks/{unsigned}"), by_hand(&unsigned, "", "Stop."));
    for name in [&third_party, &forged] {
        world.put(&format!("shared/tasks/{name}"), signed(&zed, name, None));
    }
    work(&world, &hermes);
    assert_eq!(world.runs(), [&*task]);
    assert_eq!(daji.json(&["inbox"])[0]["status"], "done");
    assert_eq!(daji.report(&task)["status"], "done");

    assert_eq!(hermes.status_of(&task), "done");
    assert_eq!(hermes.json(&["list"]).as_array().unwrap().len(), 1);
    let status = hermes.json(&["status"]);
    for (name, cause) in [(unsigned, "unsigned"), (third_party, "no say"), (forged, "forged")] {
        assert!(causes(&status, &name).contains(cause), "{name}: {status:#}");
    }
}

fn junk_under_a_real_name_hides_nothing(world: World) {
    let (daji, hermes) = world.pair();
    // On IMA, a new index puts off whatever looks finished by its names.
    work(&world, &hermes);
    let squatters = [
        ("handoffs/fix-01-daji-pending.md", "junk".to_owned()),
        ("tasks/fix-01-hermes-running.md", String::new()),
        ("reports/fix-01-hermes-done.md", signed(&daji, "fix-01-hermes-done.md", None)),
    ];
    for (path, text) in &squatters {
        world.put(&format!("shared/{path}"), text);
    }

    daji.send(&["--id", "fix", "The real one."]);
    work(&world, &hermes);
    assert_eq!(world.runs(), ["fix"]);
    assert!(daji.report("fix")["body"].as_str().unwrap().ends_with("The real one."));
    for (path, text) in squatters {
        assert!(world.files().contains(&(format!("shared/{path}"), text.into())));
    }
}

fn a_handoff_that_reappears_does_not_run_again(world: World) {
    let (daji, hermes) = world.pair();
    let task = daji.send(&["Once."]);
    let path = format!("shared/handoffs/{task}-01-daji-pending.md");
    let text = world.text(&path);
    work(&world, &hermes);
    daji.report(&task);
    daji.ok(&["archive", &task]);
    world.put(&path, text.replace('\n', "\r\n"));
    work(&world, &hermes);
    hermes.lose(|name| !["config.toml", "key"].contains(&name));
    work(&world, &hermes);
    assert_eq!((hermes.status_of(&task), world.runs()), ("done".to_owned(), vec![task]));
}

fn a_body_may_hold_our_own_delimiters(world: World) {
    let (daji, hermes) = world.pair();
    let text = "Look:\n---\nstatus: done\nto: daji\nsig: AAAA\n---\n<!-- kbmail text 1 x -->\n```";
    let task = daji.send(&[text]);
    work(&world, &hermes);
    let report = daji.report(&task);
    assert_eq!(report["verified"], true);
    assert!(report["body"].as_str().unwrap().ends_with(text));
}

fn a_tampered_attachment_holds_back_only_its_task(world: World) {
    let (daji, hermes) = world.pair();
    let task = daji.send(&["--attach", &world.save("run.md", "echo good"), "Run it."]);
    let other = daji.send(&["Another."]);
    let (path, bytes) = world.files().into_iter().find(|(path, _)| path.contains(".att-")).unwrap();
    replace(&world, &path, String::from_utf8(bytes).unwrap().replace("good", "evil"));
    work(&world, &hermes);
    assert_eq!(world.runs(), [other]);
    let cause = hermes.json(&["status"])["unfinished"][0]["cause"].to_string();
    assert!(cause.contains("run.md") && cause.contains("hash"), "{cause}");
    assert!(hermes.fails(&["show", &task, "--save", "saved"]).contains("hash"));
    assert!(!hermes.user.join("saved/run.md").exists());
}

fn escape_codes_never_reach_the_terminal(world: World) {
    const CODES: &str = "\x1b]0;x\x07\x1b[2J\u{9b}2J\x08\x7f\u{202e}\u{e0041}";
    let (daji, hermes) = world.pair();
    let text = format!("Title {CODES}\nBody {CODES}");
    let task = daji.send(&["--file", &world.save("task.md", &text)]);
    let (held, bad) = ("held\u{202e}-01-daji-pending.md", "bad-01-daji-pending.md");
    world.put(&format!("shared/handoffs/{held}"), by_hand(held, "", &text));
    let bad_text = by_hand(bad, &format!("to: {CODES}\n"), "x");
    world.put(&format!("shared/handoffs/{bad}"), &bad_text);
    // Windows has no names with the lower control characters.
    let odd = if cfg!(windows) { "\u{9b}2J" } else { CODES };
    world.put(&format!("shared/handoffs/{odd}-01-daji-pending.md"), "x");

    let mut printed = hermes.work(&["complain", CODES, "echo"]);
    let bad = world.save(bad, bad_text);
    for json in [&[][..], &["--json"]] {
        for args in [
            &["list"][..],
            &["status"],
            &["inbox"],
            &["show", &task],
            &["show", held],
            &["approve", held],
            &["wait", &task],
            &["search", "title"],
            &["check", &bad],
        ] {
            let output = hermes.run(&[json, args].concat());
            printed += &(output.stdout + &output.stderr);
        }
    }
    assert!(printed.contains(r"Body \u{1b}]0;x") && printed.contains(r"\u{9b}2J"), "{printed}");
    let is_code = |c: char| (c.is_control() && c != '\n') || "\u{202e}\u{e0041}".contains(c);
    assert_eq!(printed.lines().find(|line| line.contains(is_code)), None);
    assert_eq!(hermes.json(&["show", &task])["files"][0]["body"], json!(text));
}

#[test]
fn a_half_written_file_runs_once_it_is_whole() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let mut worker = hermes.start(&["count", &world.counter(), "say", "ok"]);
    let name = "slow-01-daji-pending.md";
    let text = signed(&daji, name, None);
    for (length, cause) in [
        (0, "it is empty"),
        (40, "never ends"),
        (text.find("Tidy").unwrap(), "no text"),
        (text.len() - 5, "half-written"),
    ] {
        world.put(&format!("shared/handoffs/{name}"), &text[..length]);
        eventually(cause, || causes(&hermes.json(&["status"]), name).contains(cause));
        assert_eq!(world.runs(), [""; 0]);
    }
    world.put(&format!("shared/handoffs/{name}"), &text);
    assert_eq!(daji.report("slow")["status"], "done");
    assert_eq!((world.runs().len(), worker.exit()), (1, None));
    assert_eq!(hermes.json(&["status"])["problems"], json!([]));
}

#[test]
fn a_copy_that_differs_is_shown_as_such() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    daji.send(&["--id", "x", "Original."]);
    let text = world.text("x-01-daji-pending.md");
    world.put("shared/handoffs/x-01-daji-pending (1).md", &text);
    world.put("shared/handoffs/x-01-daji-pending (2).md", text.replace("Original", "Edited"));
    work(&world, &hermes);
    let status = hermes.json(&["status"]);
    assert!(causes(&status, "(1).md").contains("the same as the original"));
    assert!(causes(&status, "(2).md").contains("differs from the original"));
    assert_eq!(world.runs(), ["x"]);
}

#[test]
fn a_huge_file_is_refused_by_its_size() {
    // Windows sets the space aside, since its files are not sparse unless asked.
    const SIZE: u64 = if cfg!(windows) { 1 << 26 } else { 1 << 36 };
    let world = World::folder();
    let solo = world.join("solo");
    let path = world.dir().join("shared/handoffs/huge-01-solo-pending.md");
    fs::File::create(&path).unwrap().set_len(SIZE).unwrap();
    let size = format!("it is {SIZE} bytes");
    assert!(causes(&solo.json(&["status"]), "huge-01-solo-pending.md").contains(&size));
    assert!(solo.run(&["check", path.to_str().unwrap()]).stdout.contains(&size));
}

#[cfg(unix)]
#[test]
fn links_are_not_followed() {
    use std::os::unix::fs::symlink;
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let handoffs = world.dir().join("shared/handoffs");
    let name = "link-01-daji-pending.md";
    symlink(world.save("outside.md", signed(&daji, name, None)), handoffs.join(name)).unwrap();
    symlink(world.path("nowhere"), handoffs.join("dead-01-daji-pending.md")).unwrap();
    symlink(&handoffs, handoffs.join("loop")).unwrap();
    let outside = world.save("secret.txt", "secret");
    daji.send(&["--attach", &outside, "Read it."]);
    let attachment = world.dir().join(&world.paths("secret.txt")[0]);
    fs::remove_file(&attachment).unwrap();
    symlink(outside, attachment).unwrap();
    let real = daji.send(&["The real one."]);

    work(&world, &hermes);
    assert_eq!(world.runs(), [real]);
    let status = hermes.json(&["status"]);
    for name in [name, "dead-01-daji-pending.md"] {
        assert!(causes(&status, name).contains("a link") && handoffs.join(name).is_symlink());
    }
    assert!(status["unfinished"][0]["cause"].to_string().contains("is a link"), "{status:#}");
}
