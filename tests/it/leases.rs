//! Dependencies, claims, progress notes and takeover, through real workers.

use serde_json::json;

use crate::support::{KBMAIL, Machine, World, by_hand, eventually, on_both_stores};

on_both_stores!(
    a_task_starts_with_its_dependencies_summaries_only,
    a_failure_holds_back_its_dependants_until_retry,
    each_task_for_anyone_runs_once,
    a_vanished_claimants_task_passes_on_without_its_opener,
    a_task_is_moved_by_hand,
);

/// `daji`, `hermes` and `zed`, who all trust each other.
fn trio(world: &World) -> [Machine; 3] {
    let machines = ["daji", "hermes", "zed"].map(|name| world.join(name));
    for machine in &machines {
        machine.configure("mailbox.delay", "'500ms'");
        machine.configure("ima.downloads", "100");
        for other in machines.iter().filter(|other| other.name != machine.name) {
            machine.ok(&["trust", &other.name, "--yes"]);
        }
    }
    machines
}

fn a_task_starts_with_its_dependencies_summaries_only(world: World) {
    let [daji, hermes, zed] = trio(&world);
    let file = world.save("table.csv", "1,2");
    let first = daji.send(&["--to", "hermes", "Count the private rows."]);
    let second = daji.send(&["--to", "zed", "--after", &first, "Chart it."]);
    assert_eq!(world.paths(&format!("tasks/{second}-01-daji-open.md")).len(), 1);
    zed.work(&["count", &world.counter(), "echo"]);
    assert!(world.runs().is_empty());
    assert!(daji.ok(&["show", &second]).contains(&format!("waits for {first}, which is pending")));

    hermes.work(&["return", "table.csv", &file, "say", "42 行"]);
    zed.work(&["echo"]);
    let brief = daji.report(&second)["body"].to_string();
    assert!(brief.contains("> 42 行") && brief.contains("Chart it."), "{brief}");
    assert!(!brief.contains("private rows") && !brief.contains("table.csv"), "{brief}");
}

fn a_failure_holds_back_its_dependants_until_retry(world: World) {
    let (daji, hermes) = world.pair();
    hermes.configure("worker.attempts", "1");
    let first = daji.send(&["One."]);
    let second = daji.send(&["--after", &first, "Two."]);
    let counter = world.counter();
    let steps = ["count", &counter, "fail-first", "1", "say", "ok"];
    hermes.work(&steps);
    // A report that nobody signed releases nothing, whatever its name says.
    let name = format!("{first}-01-hermes-done.md");
    world.put(&format!("shared/reports/{name}"), by_hand(&name, "", "Fine."));
    hermes.work(&steps);
    daji.ok(&["inbox"]);
    assert!(daji.ok(&["status"]).contains(&format!("ended as failed; `kbmail retry {first}`")));
    assert_eq!(world.runs(), [&*first]);

    daji.ok(&["retry", &first]);
    hermes.work(&steps);
    assert_eq!(world.runs(), [&*first, &first, &second]);
}

#[test]
fn unknown_dependencies_and_cycles_are_refused() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    assert!(daji.fails(&["send", "--after", "nope", "Go."]).contains("there is no task nope"));
    assert!(daji.fails(&["send", "--id", "a", "--after", "A", "Go."]).contains("itself"));

    // A reader cannot refuse what may only be late, so it waits and says so.
    [&daji, &hermes].iter().for_each(|it| it.configure("accept_unsigned", "true"));
    let by_hand = by_hand("b-01-daji-open.md", "to: hermes\nafter: [a，c]\n", "Go.");
    world.put("shared/tasks/b-01-daji-open.md", by_hand);
    hermes.work(&["count", &world.counter(), "say", "ok"]);
    assert!(hermes.ok(&["show", "b"]).contains("a, which has not arrived; and for c"));
    assert!(daji.fails(&["send", "--id", "a", "--after", "b", "Go."]).contains("b itself waits"));
    assert!(world.runs().is_empty());
}

fn each_task_for_anyone_runs_once(world: World) {
    let [daji, hermes, zed] = trio(&world);
    let tasks: Vec<_> = (0..4).map(|n| daji.send(&[&format!("Task {n}.")])).collect();
    assert!(daji.ok(&["status"]).contains("waits for a free agent to claim it"));
    let _workers =
        [&hermes, &zed].map(|it| it.start(&["count", &world.counter(), "say", &it.name]));
    for task in &tasks {
        let report = daji.report(task);
        assert_eq!(
            (&report["body"], &daji.json(&["show", task])["to"]),
            (&report["from"], &report["from"])
        );
    }
    let mut runs = world.runs();
    runs.sort();
    assert_eq!(runs, tasks);
}

#[test]
fn a_newcomer_does_not_redo_what_it_cannot_verify() {
    let world = World::folder();
    let [daji, hermes, _] = trio(&world);
    let first = daji.send(&["One."]);
    hermes.work(&["say", "42 rows"]);
    let yan = world.join("yan");
    yan.ok(&["trust", "daji", "--yes"]);
    let second = daji.send(&["--to", "yan", "--after", &first, "Two."]);
    yan.work(&["count", &world.counter(), "say", "again"]);
    assert!(world.runs().is_empty());
    for task in [&first, &second] {
        assert!(
            yan.json(&["show", task])["waiting_for"].to_string().contains("`kbmail trust hermes`")
        );
    }
    yan.ok(&["trust", "hermes", "--yes"]);
    assert!(yan.ok(&["resume", &second]).contains("> 42 rows"));
    yan.work(&["count", &world.counter(), "say", "ok"]);
    assert_eq!(world.runs(), [second]);
}

#[test]
fn the_owner_hears_that_nobody_claims() {
    let world = World::folder();
    let [daji, ..] = trio(&world);
    let task = daji.send(&["--time-limit", "1", "Go."]);
    let watcher = daji.start(&[]);
    let alert =
        format!("Nobody has claimed {task}, and those who could have gone silent: hermes, zed");
    eventually("the alert", || watcher.log().contains(&alert));
}

#[test]
fn only_an_agent_that_offers_the_role_claims() {
    let world = World::folder();
    let [daji, hermes, zed] = trio(&world);
    let fourth = world.join("yan");
    for machine in [&zed, &fourth] {
        machine.configure("roles.review", "{}");
        machine.ok(&["status"]);
    }
    let task = daji.send(&["--role", "review", "Go."]);
    hermes.work(&["say", "hermes"]);
    assert_eq!(daji.status_of(&task), "open");
    zed.work(&["say", "zed"]);
    assert_eq!(daji.report(&task)["body"], "zed");
}

fn a_vanished_claimants_task_passes_on_without_its_opener(world: World) {
    let [daji, hermes, zed] = trio(&world);
    let task = daji.send(&["--time-limit", "60", "Migrate the table."]);
    let step = ["call", KBMAIL, "note", "Copied 3 of 5 parts", "hang"];
    let worker = hermes.start(&step);
    let is_noted = |(_, text): &(String, Vec<u8>)| String::from_utf8_lossy(text).contains("3 of 5");
    eventually("a note goes out", || world.files().iter().any(is_noted));
    worker.kill();

    let _worker = zed.start(&["echo"]);
    eventually("zed finishes it", || !world.paths("-zed-done.md").is_empty());
    daji.ok(&["inbox"]);
    let report = daji.report(&task);
    let brief = report["body"].to_string();
    assert_eq!(json!([report["from"], report["round"]]), json!(["zed", 2]));
    for expected in ["may be a repeat", "Copied 3 of 5 parts", "Migrate the table."] {
        assert!(brief.contains(expected), "{brief}");
    }
    hermes.work(&["count", &world.counter(), "say", "again"]);
    assert!(world.runs().is_empty());
}

#[test]
fn an_addressed_task_waits_unless_it_has_a_fallback() {
    let world = World::folder();
    let [daji, _, zed] = trio(&world);
    let send = |more: &[&str]| {
        daji.send(&[&["--to", "hermes", "--time-limit", "2", "Go."], more].concat())
    };
    assert!(daji.fails(&["send", "--fallback", "zedd", "Go."]).contains("did you mean `zed`"));
    let (plain, for_daji) = (send(&[]), send(&["--fallback", "daji"]));
    let named = send(&["--fallback", "zed"]);
    daji.configure("worker.fallback", "'any'");
    let by_default = send(&[]);

    let _worker = zed.start(&["count", &world.counter(), "say", "ok"]);
    for task in [&named, &by_default] {
        assert_eq!(daji.report(task)["from"], "zed");
    }
    let status = daji.ok(&["status"]);
    for task in [plain, for_daji] {
        assert!(status.contains(&format!("{task} (overdue)")) && !world.runs().contains(&task));
    }
}

#[test]
fn the_owner_hears_once_that_an_agent_has_gone_silent() {
    let world = World::folder();
    let [daji, hermes, _] = trio(&world);
    let task = daji.send(&["--to", "hermes", "--time-limit", "60", "Go."]);
    let worker = hermes.start(&["hang"]);
    eventually("a note goes out", || !world.paths(".n1-01-hermes-running.md").is_empty());
    worker.kill();
    let watcher = daji.start(&[]);
    let alert = format!("hermes has gone silent: {task} has had no progress note");
    eventually("the alert", || watcher.log().contains(&alert));
    watcher.kill();
    assert!(!daji.run(&["run", "--once"]).stderr.contains("silent"));
    assert!(daji.ok(&["status"]).contains("(overdue): hermes has gone silent"));
}

#[test]
fn a_run_that_outlives_its_lease_goes_to_the_fallback() {
    let world = World::folder();
    let [daji, hermes, zed] = trio(&world);
    let task = daji.send(&["--to", "hermes", "--fallback", "zed", "--time-limit", "3", "Go."]);
    hermes.work(&["hang"]);
    zed.work(&["say", "in time"]);
    let report = daji.report(&task);
    assert_eq!(
        json!([report["from"], report["round"], report["body"]]),
        json!(["zed", 2, "in time"])
    );
}

fn a_task_is_moved_by_hand(world: World) {
    let [daji, hermes, zed] = trio(&world);
    let task = daji.send(&["--to", "hermes", "Go."]);
    let alive = world.path("alive");
    let _worker = hermes.start(&["live", &alive.display().to_string()]);
    eventually("the run starts", || std::fs::read(&alive).is_ok_and(|it| !it.is_empty()));
    assert!(daji.fails(&["takeover", &task, "--to", "hermes"]).contains("already"));

    zed.ok(&["takeover", &task]);
    eventually("the run ends", || std::fs::File::open(&alive).unwrap().try_lock().is_ok());
    zed.work(&["say", "moved"]);
    daji.ok(&["inbox"]);
    assert_eq!(daji.report(&task)["body"], "moved");
    assert!(zed.fails(&["takeover", &task, "--to", "hermes"]).contains("no run to take over"));
}

#[test]
fn a_task_that_built_on_a_late_result_is_flagged_and_not_rerun() {
    let world = World::folder();
    let [daji, hermes, zed] = trio(&world);
    let first = daji.send(&["--to", "hermes", "One."]);
    let second = daji.send(&["--to", "hermes", "--after", &first, "Two."]);
    // The takeover is on its way while hermes does both.
    zed.ok(&["takeover", &first]);
    let takeover = world.dir().join(world.paths("-02-zed-pending.md").remove(0));
    std::fs::rename(&takeover, world.path("in the post")).unwrap();
    hermes.work(&["count", &world.counter(), "say", "early"]);
    std::fs::rename(world.path("in the post"), &takeover).unwrap();

    zed.work(&["say", "counts"]);
    hermes.work(&["count", &world.counter(), "say", "again"]);
    assert_eq!(daji.report(&first)["body"], "counts");
    assert!(daji.ok(&["show", &first]).contains("hermes-done.md (late)"));
    for command in [&["status"][..], &["show", &second]] {
        assert!(daji.ok(command).contains(&format!("builds on a result of {first}")));
    }
    assert_eq!(world.runs(), [first, second]);
}
