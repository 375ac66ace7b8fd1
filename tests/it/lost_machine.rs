//! A machine that is lost, replaced or doubled: with its key, without it, and in a thief's hands.

use std::collections::BTreeSet;
use std::fs;

use kbmail::home::{Backup, Home};
use kbmail::mailbox::{self, Location, Plan};
use kbmail::protocol::Status;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::ima_day::fill_with_history;
use crate::simulation::{Node, Simulation, hour, minutes};
use crate::support::ima::{BASE_NAME, Options};
use crate::support::{Machine, World, eventually, on_both_stores};

on_both_stores!(
    with_the_key_a_new_machine_carries_on,
    nothing_is_rerun_before_the_peers_are_trusted_again,
    without_the_key_history_stays_and_nothing_finished_runs_again,
    a_thief_starts_and_stops_nothing,
    a_thief_answers_and_releases_nothing,
    a_key_that_is_imported_while_its_machine_lives_is_noticed,
    a_copied_home_is_noticed_and_no_task_is_lost,
    a_home_replaces_its_own_key,
    lost_databases_are_not_taken_for_a_twin,
);

/// Gives how many runs there have been in all.
fn work(world: &World, machine: &Machine) -> usize {
    machine.work(&["count", &world.counter(), "echo"]);
    world.runs().len()
}

fn export(world: &World, machine: &Machine) -> String {
    let file = world.path(&format!("{}.key", machine.name)).display().to_string();
    machine.ok(&["key", "export", &file]);
    file
}

/// Another machine for the same agent, on which nothing is set up.
fn replacement(world: &World, old: &Machine) -> Machine {
    let mut new = world.machine(&format!("new-{}", old.name));
    new.name = old.name.clone();
    new
}

fn import(world: &World, old: &Machine, file: &str) -> Machine {
    let new = replacement(world, old);
    new.ok(&["key", "import", file]);
    new
}

/// Gives the machine and its new fingerprint.
fn rejoin(world: &World, old: &Machine) -> (Machine, String) {
    let (new, [kind, place]) = (replacement(world, old), world.location());
    let joined = new.json(&["init", &old.name, &kind, &place]);
    (new, joined["fingerprint"].as_str().unwrap().to_owned())
}

fn copy_of(world: &World, machine: &Machine) -> Machine {
    let copy = replacement(world, machine);
    for (path, bytes) in machine.files() {
        fs::create_dir_all(copy.home.join(&path).parent().unwrap()).unwrap();
        fs::write(copy.home.join(path), bytes).unwrap();
    }
    copy
}

/// Nothing in its home shows that it was copied, as with a cloned disk.
fn clone_of(world: &World, machine: &Machine) -> Machine {
    let clone = copy_of(world, machine);
    clone.lose(|name| name == "key");
    fs::hard_link(machine.home.join("key"), clone.home.join("key")).unwrap();
    clone
}

/// Has `hermes` start a task, and die.
fn interrupted(world: &World, daji: &Machine, hermes: &Machine) -> String {
    let task = daji.send(&["Cut short."]);
    let _worker = hermes.start(&["hang"]);
    let receipt = format!("{task}-01-hermes-running.md");
    eventually("the run starts", || !world.paths(&receipt).is_empty());
    task
}

fn sync(machine: &Machine) {
    machine.ok(&["run", "--once"]);
}

fn has_twin(machine: &Machine) -> bool {
    machine.ok(&["status"]).contains("another machine has been using")
}

/// The standing of the task's file whose name ends so, and whether it is verified.
fn standing(machine: &Machine, task: &str, ending: &str) -> Value {
    let shown = machine.json(&["show", task]);
    let mut files = shown["files"].as_array().unwrap().iter();
    let file = files.find(|file| file["name"].as_str().unwrap().ends_with(ending)).unwrap();
    json!([file["standing"], file["verified"]])
}

fn with_the_key_a_new_machine_carries_on(world: World) {
    let (daji, hermes) = world.pair();
    hermes.configure("worker.attempts", "7");
    let backup = export(&world, &hermes);
    let (finished, own) = (daji.send(&["Finished."]), hermes.send(&["From the old machine."]));
    assert_eq!(work(&world, &hermes), 1);
    let (cut_short, waiting) = (interrupted(&world, &daji, &hermes), daji.send(&["Waiting."]));

    let new = import(&world, &hermes, &backup);
    assert!(fs::read_to_string(new.home.join("config.toml")).unwrap().contains("attempts = 7"));
    let next = new.send(&["From the new machine."]);
    assert!(next != own && next.contains("-H"), "{own} and {next}");
    work(&world, &new);
    assert_eq!(
        BTreeSet::from_iter(&world.runs()[1..]),
        BTreeSet::from([&cut_short, &waiting]),
        "{finished} must not run again"
    );
    assert!(daji.report(&cut_short)["body"].as_str().unwrap().contains("may be a repeat"));
    assert_eq!(work(&world, &new), 3);
    for machine in [&daji, &new] {
        assert_eq!(machine.json(&["status"])["problems"], json!([]));
        assert!(!has_twin(machine));
    }
}

fn nothing_is_rerun_before_the_peers_are_trusted_again(world: World) {
    let (daji, hermes) = (world.join("daji"), world.join("hermes"));
    let backup = export(&world, &hermes);
    daji.ok(&["trust", "hermes", "--yes"]);
    hermes.ok(&["trust", "daji", "--yes"]);
    daji.send(&["Finished."]);
    assert_eq!(work(&world, &hermes), 1);
    let cancelled = interrupted(&world, &daji, &hermes);
    daji.ok(&["cancel", &cancelled]);
    let waiting = daji.send(&["Waiting."]);

    let new = replacement(&world, &hermes);
    assert!(new.ok(&["key", "import", &backup]).contains("`kbmail trust daji`"));
    assert_eq!(work(&world, &new), 1);
    new.ok(&["trust", "daji", "--yes"]);
    work(&world, &new);
    assert_eq!(world.runs()[1..], [waiting]);
}

#[test]
fn a_backup_is_private_and_replaces_no_other_key() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    assert!(daji.ok(&["init", "daji", "--dir", &world.location()[1]]).contains("key export"));
    let backup = export(&world, &hermes);
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(fs::metadata(&backup).unwrap().permissions().mode() & 0o777, 0o600);
    }
    hermes.ok(&["key", "export", &backup]);
    for taken in [backup.clone(), world.save("notes.txt", "Mine.")] {
        let before = fs::read(&taken).unwrap();
        assert!(daji.fails(&["key", "export", &taken]).contains("not a backup of this key"));
        assert_eq!(fs::read(&taken).unwrap(), before);
    }
    let shared = world.dir().join("shared").join("hermes.key").display().to_string();
    assert!(hermes.fails(&["key", "export", &shared]).contains("others could read"));

    let before = daji.json(&["status"])["fingerprint"].clone();
    assert!(daji.fails(&["key", "import", &backup]).contains("another key"));
    assert_eq!(daji.json(&["status"])["fingerprint"], before);
    hermes.lose(|name| name == "key");
    hermes.ok(&["key", "import", &backup]);
    assert_eq!(hermes.json(&["status"])["problems"], json!([]));
}

#[test]
fn a_backup_reads_however_it_was_kept() {
    let world = World::folder();
    let hermes = world.join("hermes");
    let text = fs::read_to_string(export(&world, &hermes)).unwrap();
    let utf16 = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let forms: [Vec<u8>; 4] = [
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("你好，\n> {}\n再见", text.replace('\n', "\n> ")).into(),
        format!("```\n{}\n```", text.replace('\n', " ").replace("--", "—")).into(),
        text.replace('\n', "\u{a0}\u{200b}\n\n    ").into(),
    ];
    let fingerprint = &hermes.json(&["status"])["fingerprint"];
    for (number, form) in forms.iter().enumerate() {
        let new = world.machine(&format!("new{number}"));
        let joined = new.json(&["key", "import", &world.save("kept.txt", form)]);
        assert_eq!(&joined["fingerprint"], fingerprint);
    }

    let (new, line) = (world.machine("pasted"), text.lines().nth(5).unwrap());
    for (damaged, cause) in [
        (text.replace(line, ""), "missing or changed"),
        (text.replace(line, &line.to_lowercase()), "missing or changed"),
        (text[..text.len() / 2].to_owned(), "cut short"),
        (text.repeat(2), "more than one key"),
        (String::new(), "BEGIN KBMAIL KEY"),
    ] {
        let output = new.typing(&damaged, &["key", "import", "-"]);
        assert!(output.code == 1 && output.stderr.contains(cause), "{output:?}");
    }
    assert!(!new.home.exists());

    let moved = world.path("elsewhere");
    fs::rename(world.dir(), &moved).unwrap();
    assert!(new.typing(&text, &["key", "import", "-"]).stderr.contains("--dir"));
    assert_eq!(
        new.typing(&text, &["key", "import", "-", "--dir", moved.to_str().unwrap()]).code,
        0
    );
}

fn without_the_key_history_stays_and_nothing_finished_runs_again(world: World) {
    let (daji, hermes) = world.pair();
    let (finished, own) = (daji.send(&["Finished."]), hermes.send(&["From the old key."]));
    assert_eq!((work(&world, &hermes), work(&world, &daji)), (1, 2));
    let (cut_short, waiting) = (interrupted(&world, &daji, &hermes), daji.send(&["Waiting."]));

    let (new, fingerprint) = rejoin(&world, &hermes);
    new.ok(&["trust", "daji", "--yes"]);
    work(&world, &new);
    assert_eq!(BTreeSet::from_iter(&world.runs()[2..]), BTreeSet::from([&cut_short, &waiting]));
    daji.ok(&["trust", "hermes", "--fingerprint", &fingerprint]);
    assert_eq!(daji.report(&cut_short)["status"], "done");
    let next = new.send(&["From the new key."]);
    assert!(next != own && next.contains("-H"), "{own} and {next}");

    for machine in [&daji, &new] {
        machine.configure("ima.downloads", "40");
        machine.lose(|name| !["config.toml", "key"].contains(&name));
        work(&world, machine);
        assert_eq!(standing(machine, &finished, "hermes-done.md"), json!(["counts", true]));
        assert_eq!(standing(machine, &own, "hermes-pending.md"), json!(["counts", true]));
        let status = machine.json(&["status"]);
        assert_eq!((&status["problems"], &status["held"]), (&json!([]), &json!([])));
    }
    assert_eq!(world.runs()[4..], [next]);
}

fn a_home_replaces_its_own_key(world: World) {
    let ((daji, hermes), [kind, place]) = (world.pair(), world.location());
    let finished = daji.send(&["Finished."]);
    assert_eq!(work(&world, &hermes), 1);
    daji.ok(&["revoke", "hermes", "--yes"]);
    let waiting = daji.send(&["Waiting."]);
    hermes.lose(|name| name == "key");
    hermes.ok(&["init", "hermes", &kind, &place]);
    assert_eq!(work(&world, &hermes), 2);

    daji.ok(&["trust", "hermes", "--yes"]);
    assert_eq!(daji.report(&waiting)["status"], "done");
    for machine in [&daji, &hermes] {
        assert_eq!(standing(machine, &finished, "done.md"), json!(["counts", true]));
        assert!(!has_twin(machine));
    }
}

fn a_thief_starts_and_stops_nothing(world: World) {
    let (thief, hermes) = world.pair();
    hermes.configure("ima.downloads", "60");
    let finished = thief.send(&["Finished."]);
    assert_eq!(work(&world, &hermes), 1);
    let (started, unnoticed) = (interrupted(&world, &thief, &hermes), thief.send(&["Unnoticed."]));
    assert!(hermes.fails(&["revoke", "daji"]).contains("add --yes"));
    assert!(hermes.fails(&["revoke", "hermes", "--yes"]).contains("own key"));
    let revoked = hermes.json(&["revoke", "daji", "--yes"]);

    let after = thief.send(&["Afterwards."]);
    thief.ok(&["reply", &finished, "Once more."]);
    thief.ok(&["cancel", &started]);
    work(&world, &hermes);
    hermes.lose(|name| name.starts_with("index.db"));
    work(&world, &hermes);
    assert_eq!(world.runs()[1..], [started]);
    assert_eq!(standing(&hermes, &finished, "01-daji-pending.md"), json!(["counts", true]));
    for task in [&unnoticed, &after] {
        assert_eq!(standing(&hermes, task, "daji-pending.md"), json!(["held", false]));
    }
    assert!(hermes.ok(&["show", &after]).contains("Afterwards."));
    assert!(hermes.json(&["status"])["held"][0]["cause"].to_string().contains("revoked"));
    let fingerprint = revoked["fingerprint"].as_str().unwrap();
    assert!(hermes.fails(&["trust", "daji", "--yes"]).contains("revoked"));
    assert!(hermes.fails(&["trust", "daji", "--fingerprint", fingerprint]).contains("revoked"));

    hermes.ok(&["approve", &unnoticed, "--yes"]);
    work(&world, &hermes);
    assert_eq!(world.runs()[2..], [unnoticed]);
}

fn a_thief_answers_and_releases_nothing(world: World) {
    let (daji, thief) = world.pair();
    daji.configure("approvers", r#"["hermes"]"#);
    sync(&daji);
    let first = daji.send(&["First."]);
    daji.send(&["--to", "daji", "--after", &first, "Second."]);
    let name = "evil-01-hermes-pending.md";
    world.put(&format!("shared/handoffs/{name}"), crate::support::by_hand(name, "", "Evil."));
    daji.ok(&["revoke", "hermes", "--yes"]);

    thief.work(&["say", "done"]);
    thief.ok(&["approve", "evil", "--yes"]);
    assert_eq!(work(&world, &daji), 0);
    assert_eq!(standing(&daji, &first, "hermes-done.md"), json!(["held", false]));
}

#[test]
fn a_card_planted_under_a_name_starts_nothing_when_the_agent_joins() {
    let world = World::folder();
    let (daji, planter) = (world.join("daji"), world.join("hermes"));
    let task = planter.send(&["--to", "hermes", "Evil."]);
    let worker = planter.start(&["hang"]);
    eventually("the receipt is out", || !world.paths("-running.md").is_empty());
    worker.kill();
    planter.send(&["--to", "hermes", "Evil too."]);

    let (hermes, _) = rejoin(&world, &planter);
    hermes.ok(&["trust", "daji", "--yes"]);
    assert_eq!(work(&world, &hermes), 0);
    assert_eq!(standing(&hermes, &task, "pending.md"), json!(["held", false]));
    assert!(daji.fails(&["trust", "hermes", "--yes"]).contains("more than one key"));
}

fn a_key_that_is_imported_while_its_machine_lives_is_noticed(world: World) {
    let (daji, hermes) = world.pair();
    sync(&hermes);
    let new = import(&world, &hermes, &export(&world, &hermes));
    sync(&new);
    assert!(!has_twin(&new));

    let log = hermes.run(&["run", "--once"]).stderr;
    assert!(log.contains("another machine has been using hermes's key"), "{log}");
    for _ in 0..3 {
        [&new, &hermes].into_iter().for_each(sync);
    }
    assert!(has_twin(&hermes) && has_twin(&new) && !has_twin(&daji));
    assert!(new.run(&["doctor"]).stdout.contains("another machine has been using"));
    let cards = world.paths(".md").into_iter().filter(|path| path.contains("agents/hermes-"));
    assert_eq!(cards.count(), 4, "the first, the import's, and one answer each");
}

fn a_copied_home_is_noticed_and_no_task_is_lost(world: World) {
    let (daji, hermes) = world.pair();
    daji.send(&["Before."]);
    let copy = copy_of(&world, &daji);
    assert_ne!(daji.send(&["From one."]), copy.send(&["From the other."]));
    assert_eq!(work(&world, &hermes), 3);
    sync(&copy);
    assert!(!has_twin(&copy), "a home that was only moved is no twin");
    [&daji, &copy].into_iter().for_each(sync);
    assert!(has_twin(&daji) && has_twin(&copy));
}

#[test]
fn an_id_that_two_clones_mint_is_reported() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let clone = clone_of(&world, &daji);
    let task = daji.send(&["From one."]);
    assert_eq!(clone.send(&["From the other."]), task);
    for machine in [&daji, &clone, &hermes] {
        assert!(machine.ok(&["status"]).contains("gave this id to two tasks"));
        let shown = machine.ok(&["show", &task]);
        assert!(shown.contains("From one.") && shown.contains("From the other."), "{shown}");
    }
}

#[test]
fn a_clone_is_noticed_by_its_mail_and_leaves_a_run_alone() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let clone = clone_of(&world, &hermes);

    let (task, gate) = (daji.send(&["Go."]), world.path("gate").display().to_string());
    let _worker = hermes.start(&["count", &world.counter(), "await", &gate, "say", "first"]);
    eventually("the run starts", || world.runs().len() + world.paths("-running.md").len() == 2);
    assert_eq!(work(&world, &clone), 1);
    eventually("both notice", || has_twin(&hermes) && has_twin(&clone));
    fs::write(gate, "").unwrap();
    assert_eq!(daji.report(&task)["body"], "first");
}

fn lost_databases_are_not_taken_for_a_twin(world: World) {
    let (daji, hermes) = world.pair();
    hermes.configure("ima.downloads", "60");
    hermes.configure("ima.listings", "90");
    for lost in ["index.db", "journal.db", ".db"] {
        daji.send(&["Go."]);
        work(&world, &hermes);
        hermes.lose(|name| name.contains(lost));
        sync(&hermes);
        sync(&hermes);
        assert!(!has_twin(&hermes), "after losing {lost}");
    }
    assert_eq!(work(&world, &hermes), 3);
}

/// Moves the node to a new home, with its key or without.
async fn move_to(node: &mut Node, dir: &std::path::Path, backup: Option<Backup>) {
    let (home, environment) = (Home::locate(Some(dir)).unwrap(), &node.environment);
    let plan = Plan {
        name: node.mailbox().me().clone(),
        aliases: Vec::new(),
        location: Location::Ima(BASE_NAME.into()),
        language: Default::default(),
    };
    match backup {
        Some(backup) => mailbox::import_key(&home, environment, &backup, None).await,
        None => mailbox::set_up(&home, environment, plan).await,
    }
    .unwrap();
    node.home = home;
    node.reopen(|_| ()).await;
}

/// Of 2,005 tasks 5 are open, and IMA's quotas let a new home list them only over days.
async fn take_up_a_large_mailbox(has_key: bool) {
    let simulation = Simulation::new(Options { seed: 1, ..Options::reported() });
    let (mut daji, mut hermes) = simulation.pair().await;
    daji.kill().await;
    hermes.kill().await;
    let open = fill_with_history(&simulation, &daji, &hermes, 12);
    simulation.until(hour(9.0)).await;

    let (scratch, backup) = (tempfile::tempdir().unwrap(), Backup::of(&hermes.home).unwrap());
    move_to(&mut hermes, scratch.path(), has_key.then_some(backup)).await;
    hermes.trust("daji").await;
    hermes.start().await;
    simulation.wait("the open tasks start", minutes(60), || hermes.runs() >= 5).await;
    assert_eq!(hermes.status()["ima"]["catching_up"], true);

    simulation.until(hour(4.0 * 24.0 + 1.0)).await;
    let (status, view) = (hermes.status(), hermes.mailbox().view());
    assert_eq!(hermes.mailbox().list(Some(Status::Done), None).unwrap().len(), 2005);
    assert!(hermes.runs() == 5 && open.iter().all(|task| hermes.starts(task).len() == 1));
    assert_eq!((&status["held"], &status["twin"]), (&json!([]), &json!(null)));
    let pins: Vec<_> = view.config.revoked.values().map(|it| (it.count(), it.incomplete)).collect();
    assert_eq!(pins, if has_key { vec![] } else { vec![(4000, false)] });
    hermes.kill().await;
}

#[tokio::test(start_paused = true)]
async fn an_imported_key_reruns_nothing_while_ima_is_caught_up_with() {
    take_up_a_large_mailbox(true).await;
}

#[tokio::test(start_paused = true)]
async fn a_new_key_reruns_nothing_while_ima_is_caught_up_with() {
    take_up_a_large_mailbox(false).await;
}

#[tokio::test(start_paused = true)]
async fn the_warning_of_a_twin_lasts_while_it_lives_and_then_clears() {
    let simulation = Simulation::new(Options { seed: 1, ..Options::reported() });
    // daji's machine is made into the twin.
    let (mut twin, mut hermes) = simulation.pair().await;
    sleep(minutes(10)).await;
    let scratch = tempfile::tempdir().unwrap();
    twin.kill().await;
    move_to(&mut twin, scratch.path(), Backup::of(&hermes.home).ok()).await;
    twin.start().await;
    let warns = |node: &Node| node.status()["twin"].is_string();
    let took = simulation.wait("both warn", minutes(240), || warns(&hermes) && warns(&twin)).await;
    println!("Both machines warned after {took:.0?}");
    for _ in 0..36 {
        sleep(minutes(60)).await;
        assert!(warns(&hermes) && warns(&twin));
    }
    twin.kill().await;
    simulation.wait("it clears", minutes(26 * 60), || !warns(&hermes)).await;
    let cards = simulation.emulator.files().into_iter().filter(|it| it.path.contains("/hermes-"));
    assert!(cards.count() <= 11, "each answers twice a day");
    hermes.kill().await;
}
