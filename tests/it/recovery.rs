//! Crashes, power cuts, outages and lost files: nothing is dropped, and nothing runs twice unsaid.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::json;

use crate::support::{Chat, Machine, World, by_hand, eventually, on_both_stores};

on_both_stores!(
    a_killed_run_ends_in_one_report,
    a_run_that_is_always_killed_ends_in_one_failure,
    a_home_needs_only_its_config_and_key,
    a_run_cut_short_with_its_home_is_told_that_it_repeats,
    a_lost_or_damaged_index_is_rebuilt,
    a_send_during_an_outage_goes_out_once,
    a_report_that_cannot_be_posted_reruns_nothing,
    sends_at_once_get_distinct_ids,
);

/// Unmounts the share or cuts the network, or undoes that.
fn set_offline(world: &World, offline: bool) {
    if world.is_ima() {
        return world.emulator().configure(|options| options.offline = offline);
    }
    let (here, away) = (world.dir().join("shared"), world.path("unmounted"));
    let (from, to) = if offline { (here, away) } else { (away, here) };
    // Windows renames no folder while a file in it is being read.
    eventually("the folder is renamed", || fs::rename(&from, &to).is_ok());
}

fn reports(world: &World) -> Vec<String> {
    let name = |path: String| Some(path.strip_prefix("shared/reports/")?.to_owned());
    world.paths(".md").into_iter().filter_map(name).collect()
}

fn is_rebuilt(name: &str) -> bool {
    !["config.toml", "key"].contains(&name)
}

fn a_killed_run_ends_in_one_report(world: World) {
    let (daji, hermes) = world.pair();
    let task = daji.send(&["Count the stars."]);
    let steps = ["count", &world.counter(), "hang-first", "1", "echo"];
    let worker = hermes.start(&steps);
    eventually("the run starts", || world.runs().len() == 1);
    worker.kill();
    hermes.work(&steps);
    hermes.work(&steps);

    let report = daji.report(&task);
    let brief = report["body"].as_str().unwrap();
    assert!(brief.contains("may be a repeat") && brief.ends_with("Count the stars."), "{brief}");
    assert_eq!(reports(&world), [format!("{task}-02-hermes-done.md")]);
    assert_eq!(world.runs().len(), 2);
}

fn a_run_that_is_always_killed_ends_in_one_failure(world: World) {
    let (daji, hermes) = world.pair();
    let task = daji.send(&["Go."]);
    let steps = ["count", &world.counter(), "hang"];
    for runs in 1..=3 {
        let _worker = hermes.start(&steps);
        eventually("the run starts", || world.runs().len() == runs);
    }
    hermes.work(&steps);
    hermes.work(&steps);

    assert!(daji.report(&task)["body"].as_str().unwrap().contains("the worker stopped"));
    assert_eq!(reports(&world), [format!("{task}-03-hermes-failed.md")]);
    assert_eq!(world.runs().len(), 3);
}

#[test]
fn a_worker_killed_at_any_moment_leaves_one_report_a_task() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    hermes.configure("worker.attempts", "40");
    let tasks: Vec<_> = (0..20).map(|_| daji.send(&["Go."])).collect();
    for lifetime in 0..20 {
        let mut command = hermes.command(&["run", "--exec", &crate::support::agent(&["echo"])]);
        let mut worker = command.stderr(std::process::Stdio::null()).spawn().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(10 + 4 * lifetime));
        worker.kill().unwrap();
        worker.wait().unwrap();
    }
    hermes.work(&["echo"]);

    let reports = reports(&world);
    assert_eq!(reports.len(), tasks.len(), "{reports:?}");
    let status = daji.json(&["status"]);
    assert_eq!((&status["tasks"], &status["problems"]), (&json!({"done": 20}), &json!([])));
}

fn a_home_needs_only_its_config_and_key(world: World) {
    let (daji, hermes) = world.pair();
    let mut ids: BTreeSet<_> = ["kept", "filed", "withdrawn"].map(|text| daji.send(&[text])).into();
    let [_, filed, withdrawn] = Vec::from_iter(ids.clone()).try_into().unwrap();
    daji.ok(&["cancel", &withdrawn]);
    let name = "notes-01-daji-pending.md";
    world.put(&format!("shared/handoffs/{name}"), by_hand(name, "", "By hand."));
    let steps = ["count", &world.counter(), "say", "done"];
    hermes.work(&steps);
    hermes.ok(&["approve", "notes", "--yes"]);
    hermes.work(&steps);
    daji.ok(&["archive", &filed]);
    assert_eq!(world.runs().len(), 3);

    let before = [&daji, &hermes].map(|machine| machine.json(&["list"]));
    [&daji, &hermes].iter().for_each(|machine| machine.lose(is_rebuilt));
    hermes.work(&steps);
    assert_eq!(world.runs().len(), 3);
    if !world.is_ima() {
        assert_eq!([&daji, &hermes].map(|machine| machine.json(&["list"])), before);
    }

    daji.lose(is_rebuilt);
    let new = daji.send(&["--to", "hermes", "new"]);
    assert!(ids.insert(new.clone()), "{new} was used before");
    hermes.work(&steps);
    assert_eq!(world.runs()[3..], [new]);
}

fn a_run_cut_short_with_its_home_is_told_that_it_repeats(world: World) {
    let (daji, hermes) = world.pair();
    let task = daji.send(&["Go."]);
    let worker = hermes.start(&["count", &world.counter(), "hang"]);
    eventually("the run starts", || world.runs().len() + world.paths("-running.md").len() == 2);
    worker.kill();
    // On Windows the agent's folder stays in use until the agent has ended.
    hermes.lose(|name| is_rebuilt(name) && name != "work");
    hermes.work(&["echo"]);

    assert!(daji.report(&task)["body"].as_str().unwrap().contains("may be a repeat"));
    assert_eq!(reports(&world).len(), 1);
}

#[test]
fn an_approval_that_was_not_used_is_void_with_its_home() {
    let world = World::folder();
    let (_daji, hermes) = world.pair();
    let name = "notes-01-daji-pending.md";
    world.put(&format!("shared/handoffs/{name}"), by_hand(name, "", "By hand."));
    hermes.ok(&["approve", "notes", "--yes"]);
    hermes.lose(is_rebuilt);
    hermes.work(&["count", &world.counter(), "say", "done"]);
    assert_eq!((world.runs().len(), &hermes.json(&["list"])[0]["held"]), (0, &json!(true)));

    hermes.ok(&["approve", "notes", "--yes"]);
    hermes.work(&["count", &world.counter(), "say", "done"]);
    assert_eq!(world.runs(), ["notes"]);
}

fn a_lost_or_damaged_index_is_rebuilt(world: World) {
    let (daji, hermes) = world.pair();
    let task = daji.send(&["Go."]);
    let steps = ["count", &world.counter(), "say", "done"];
    hermes.work(&steps);
    for remains in [None, Some(&b""[..]), Some(&[7; 9000])] {
        hermes.lose(|name| name.starts_with("index.db"));
        remains.inspect(|bytes| fs::write(hermes.home.join("index.db"), bytes).unwrap());
        hermes.work(&steps);
        assert_eq!((hermes.status_of(&task), world.runs().len()), ("done".into(), 1));
    }
}

/// A way to damage an index, given its file and its log.
type Harm = fn(&mut Vec<u8>, &mut Vec<u8>);

const HARMS: [Harm; 7] = [
    |file, _| file.truncate(file.len() / 2),
    |file, _| file.truncate(4096),
    |file, _| file[4096..].fill(0x5a),
    |file, _| {
        let third = file.len() / 3;
        fastrand::Rng::with_seed(1).fill(&mut file[third..2 * third]);
    },
    // SQLite itself notices nothing of this one.
    |file, _| {
        let found = file.windows(6).enumerate().filter(|(_, word)| word == b"answer");
        found.map(|(at, _)| at).collect::<Vec<_>>().into_iter().for_each(|at| file[at] = b'u');
    },
    |_, log| *log = vec![0x5a; 50_000],
    |_, log| log.truncate(log.len() / 2),
];

fn damage_index(machine: &Machine, harm: fn(&mut Vec<u8>, &mut Vec<u8>)) {
    let paths = ["index.db", "index.db-wal"].map(|name| machine.home.join(name));
    let log = fs::read(&paths[1]).unwrap();
    let database = rusqlite::Connection::open(&paths[0]).unwrap();
    database.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    drop(database);
    let (mut file, mut harmed_log) = (fs::read(&paths[0]).unwrap(), log.clone());
    harm(&mut file, &mut harmed_log);
    fs::write(&paths[0], file).unwrap();
    if harmed_log != log {
        fs::write(&paths[1], harmed_log).unwrap();
    }
}

#[test]
fn commands_and_chats_rebuild_an_index_however_it_is_damaged() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let task = daji.send(&["Go."]);
    let steps = ["count", &world.counter(), "say", "The answer."];
    hermes.work(&steps);
    let mut chat = Chat::open(&daji);
    for harm in HARMS {
        daji.ok(&["list"]);
        damage_index(&daji, harm);
        assert!(daji.ok(&["show", &task]).contains("The answer."));
        damage_index(&daji, harm);
        assert!(chat.ok("show", json!({"task": task})).contains("The answer."));
        damage_index(&daji, harm);
        daji.send(&["Another."]);
        damage_index(&daji, harm);
        daji.ok(&["doctor"]);
        damage_index(&hermes, harm);
        hermes.work(&steps);
    }
    let tasks = 1 + HARMS.len();
    assert_eq!((world.runs().len(), reports(&world).len()), (tasks, tasks));
}

/// Windows lets nobody cut a file short that is mapped or locked.
#[cfg(unix)]
#[test]
fn a_worker_rebuilds_its_index_as_often_as_it_is_damaged() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let worker = hermes.start(&["count", &world.counter(), "say", "The answer."]);
    daji.report(&daji.send(&["Before."]));
    for (times, harm) in HARMS[1..3].iter().cycle().take(3).enumerate() {
        eventually("the worker rests", || hermes.json(&["status"])["outbox"] == json!([]));
        damage_index(&hermes, *harm);
        assert_eq!(daji.report(&daji.send(&["After."]))["body"], "The answer.");
        assert!(worker.log().matches("being rebuilt").count() > times);
    }
    assert_eq!(world.runs().len(), 4);
}

#[test]
fn a_damaged_journal_is_named_and_left_to_the_owner() {
    let world = World::folder();
    let (daji, _hermes) = world.pair();
    daji.lose(|name| name.starts_with("journal.db"));
    fs::write(daji.home.join("journal.db"), [7; 9000]).unwrap();
    assert!(daji.fails(&["send", "Go."]).contains("the journal is damaged"));
    daji.lose(|name| name.starts_with("journal.db"));
    daji.send(&["Go."]);
}

/// Windows lets nobody remove a database that is open.
#[cfg(unix)]
#[test]
fn a_worker_carries_on_when_its_home_is_cleared_under_it() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let worker = hermes.start(&["count", &world.counter(), "say", "done"]);
    daji.report(&daji.send(&["Before."]));
    for (times, doomed) in [(1, "index.db"), (2, "journal.db")] {
        hermes.lose(|name| name.starts_with(doomed));
        eventually("the worker notices", || worker.log().matches("taking tasks").count() > times);
        let task = daji.send(&["After."]);
        assert_eq!(hermes.report(&task)["body"], "done");
    }
    assert_eq!(world.runs().len(), 3);
}

fn a_send_during_an_outage_goes_out_once(world: World) {
    let (daji, hermes) = world.pair();
    daji.ok(&["list"]);
    set_offline(&world, true);
    let sent = daji.json(&["send", "--attach", &world.save("a.rs", "fn a() {}"), "Go."]);
    assert_eq!(sent["published"], false);
    let worker = daji.start(&[]);
    eventually("the worker tries", || worker.log().contains("stays in the outbox"));
    set_offline(&world, false);

    eventually("it goes out", || !world.paths("-pending.md").is_empty());
    hermes.work(&["print", "attachments/a.rs"]);
    assert_eq!(daji.report(sent["task"].as_str().unwrap())["body"], "fn a() {}");
    let handoffs = world.paths("").into_iter().filter(|path| path.contains("/handoffs/"));
    assert_eq!(handoffs.count(), 2, "the handoff and its attachment");
    assert_eq!(daji.json(&["status"])["outbox"], json!([]));
}

#[test]
fn a_bare_mount_point_is_an_error_and_stays_bare() {
    let world = World::folder();
    let (daji, _hermes) = world.pair();
    set_offline(&world, true);
    let top = world.dir().join("shared");
    fs::create_dir_all(&top).unwrap();

    let task = daji.send(&["Go."]);
    for command in [&["list"][..], &["inbox"], &["run", "--once"]] {
        assert!(daji.fails(command).contains("mounted"), "{command:?}");
    }
    let worker = daji.start(&[]);
    assert!(daji.fails(&["list"]).contains("mounted"));
    worker.kill();
    fs::remove_dir(top).expect("nothing was written there");

    set_offline(&world, false);
    daji.lose(|name| name.starts_with("index.db"));
    assert_eq!(daji.status_of(&task), "pending");
    assert_eq!(world.paths("-pending.md").len(), 1);
}

#[test]
fn what_a_power_cut_takes_is_published_again() {
    let harms: [fn(&Path) -> std::io::Result<()>; 3] = [
        |path| fs::remove_file(path),
        |path| fs::write(path, ""),
        |path| fs::write(path, vec![0; fs::read(path)?.len()]),
    ];
    for harm in harms {
        let world = World::folder();
        let (daji, hermes) = world.pair();
        let task = daji.send(&["--attach", &world.save("a.rs", "fn a() {}"), "Go."]);
        for path in world.paths("").iter().filter(|path| path.contains(&task)) {
            harm(&world.dir().join(path)).unwrap();
        }
        daji.lose(|name| name.starts_with("index.db"));
        daji.ok(&["run", "--once"]);
        hermes.work(&["print", "attachments/a.rs"]);
        assert_eq!(daji.json(&["wait", &task, "--timeout", "0"])["body"], "fn a() {}");
    }
}

fn a_report_that_cannot_be_posted_reruns_nothing(world: World) {
    let (daji, hermes) = world.pair();
    let (task, gate) = (daji.send(&["Go."]), world.path("gate").display().to_string());
    let steps = ["count", &world.counter(), "await", &gate, "say", "kept"];
    let worker = hermes.start(&steps);
    eventually("the run starts", || world.runs().len() == 1);
    set_offline(&world, true);
    fs::write(&gate, "").unwrap();
    eventually("the report is queued", || {
        hermes.run(&["status"]).stdout.contains(&format!("{task}-01-hermes-done.md"))
    });
    worker.kill();
    hermes.lose(|name| name.starts_with("index.db"));
    set_offline(&world, false);
    hermes.work(&steps);

    assert_eq!(daji.report(&task)["body"], "kept");
    assert_eq!((world.runs().len(), reports(&world).len()), (1, 1));
}

/// Copies what the other side lacks, as a sync tool would.
fn carry(from: &Path, to: &Path, wanted: &dyn Fn(&str) -> bool) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().flatten() {
        let (name, target) = (entry.file_name().into_string().unwrap(), to.join(entry.file_name()));
        if entry.path().is_dir() {
            carry(&entry.path(), &target, wanted);
        } else if wanted(&name) && !name.ends_with(".tmp") && !target.exists() {
            fs::copy(entry.path(), target).unwrap();
        }
    }
}

#[test]
fn two_copies_of_the_folder_converge_when_merged() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let (ours, theirs) = (world.dir(), world.path("copy"));
    carry(&ours, &theirs, &|_| true);
    hermes.configure("mailbox.dir", &json!(theirs.join("shared")).to_string());
    let _workers =
        (daji.start(&[]), hermes.start(&["count", &world.counter(), "print", "attachments/a.rs"]));
    let task = daji.send(&["--attach", &world.save("a.rs", "fn a() {}"), "Go."]);
    let crossing = hermes.send(&["Meanwhile."]);

    carry(&ours, &theirs, &|name| name.ends_with(".md"));
    eventually("the task waits", || hermes.ok(&["status"]).contains("a.rs has not arrived"));
    assert_eq!(world.runs().len(), 0);
    carry(&ours, &theirs, &|_| true);
    hermes.report(&task);

    // The report overtakes its receipt.
    eventually("the report arrives", || {
        carry(&theirs, &ours, &|name| !name.ends_with("-running.md"));
        daji.status_of(&task) == "done"
    });
    daji.ok(&["archive", &task]);
    // Merging brings back the files that were moved.
    carry(&theirs, &ours, &|_| true);
    carry(&ours, &theirs, &|_| true);
    eventually("the boards agree", || daji.json(&["list"]) == hermes.json(&["list"]));
    assert_eq!(hermes.json(&["list", "--status", "archived"])[0]["task"], task);
    assert_eq!((daji.status_of(&crossing), world.runs()), ("pending".into(), vec![task]));
}

fn sends_at_once_get_distinct_ids(world: World) {
    let (daji, hermes) = world.pair();
    let _worker = daji.start(&[]);
    let ids: BTreeSet<_> = std::thread::scope(|scope| {
        let sends: Vec<_> = (0..16).map(|_| scope.spawn(|| daji.send(&["The same."]))).collect();
        sends.into_iter().map(|send| send.join().unwrap()).collect()
    });
    assert_eq!(
        (ids.len(), world.paths(".md").iter().filter(|path| path.contains("-pending")).count()),
        (16, 16)
    );
    assert_eq!(hermes.json(&["list"]).as_array().unwrap().len(), 16);
}
