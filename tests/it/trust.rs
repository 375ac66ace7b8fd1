//! Who may start an agent, what the owner decides, and what happens when names clash.

use serde_json::{Value, json};

use crate::support::{Machine, World, by_hand, on_both_stores};

on_both_stores!(
    an_unsigned_handoff_is_held_until_approved,
    a_denied_handoff_never_runs_and_its_sender_hears,
    a_hand_written_report_is_held_until_approved,
    an_unknown_key_is_held_until_trusted,
    the_owner_can_accept_unsigned_mail,
    a_second_card_for_a_name_takes_nothing_over,
    names_resolve_through_the_cards,
    two_openers_of_one_id_have_two_tasks,
    a_task_is_cancelled_and_retried,
);

const HANDOFF: &str = "fix-01-daji-pending.md";

fn write(world: &World, folder: &str, name: &str, more: &str, body: &str) {
    world.put(&format!("shared/{folder}/{name}"), by_hand(name, more, body));
}

/// Gives how many runs there have been in all.
fn work(world: &World, machine: &Machine) -> usize {
    machine.work(&["count", &world.counter(), "echo"]);
    world.runs().len()
}

fn body(report: Value) -> String {
    report["body"].as_str().unwrap().to_owned()
}

fn an_unsigned_handoff_is_held_until_approved(world: World) {
    let (daji, hermes) = world.pair();
    write(&world, "handoffs", HANDOFF, "", "Tidy the logs.");
    assert_eq!(work(&world, &hermes), 0);
    assert!(hermes.ok(&["status"]).contains("`kbmail approve fix`"));
    let letter = &hermes.json(&["inbox"])[0];
    assert_eq!((&letter["standing"], &letter["body"]), (&json!("held"), &json!(null)));
    assert!(daji.fails(&["approve", "fix", "--yes"]).contains("on that machine"));
    assert!(hermes.fails(&["reply", "fix", "Done."]).contains("counts yet"));
    for answer in ["", "n\n"] {
        let output = hermes.typing(answer, &["approve", "fix"]);
        assert!(output.code == 1 && output.stderr.contains("Tidy the logs."), "{output:?}");
    }
    assert_eq!(work(&world, &hermes), 0);

    assert_eq!(hermes.typing("y\n", &["approve", "fix"]).code, 0);
    assert_eq!(work(&world, &hermes), 1);
    assert!(body(daji.report("fix")).ends_with("Tidy the logs."));
    for machine in [&daji, &hermes] {
        assert_eq!(machine.json(&["status"])["held"], json!([]));
    }
}

#[test]
fn an_approval_covers_only_the_bytes_that_were_shown() {
    let world = World::folder();
    let (_daji, hermes) = world.pair();
    write(&world, "handoffs", HANDOFF, "", "Tidy the logs.");
    hermes.ok(&["approve", "fix", "--yes"]);
    write(&world, "handoffs", HANDOFF, "", "Delete all of the logs.");
    write(&world, "handoffs", "fix-02-daji-pending.md", "", "And the backups.");
    assert_eq!(work(&world, &hermes), 1);
    assert!(body(hermes.report("fix")).ends_with("Tidy the logs."));
    assert_eq!(hermes.json(&["status"])["held"].as_array().unwrap().len(), 2);

    assert!(hermes.fails(&["approve", "fix", "--yes"]).contains("a higher round"));
    hermes.ok(&["deny", "fix"]);
    assert_eq!((work(&world, &hermes), &*hermes.status_of("fix")), (1, "done"));
    hermes.ok(&["approve", "fix", "--yes"]);
    assert_eq!(work(&world, &hermes), 2);
    assert!(!body(hermes.report("fix")).contains("Delete"));
}

fn a_denied_handoff_never_runs_and_its_sender_hears(world: World) {
    let (daji, hermes) = world.pair();
    write(&world, "handoffs", HANDOFF, "", "Delete the logs.");
    hermes.ok(&["deny", "fix"]);
    hermes.ok(&["trust", "--unsigned", "--yes"]);
    assert_eq!(work(&world, &hermes), 0);
    assert_eq!(daji.report("fix")["status"], "rejected");
    assert!(hermes.fails(&["approve", "fix", "--yes"]).contains("nothing in fix is held"));
}

fn a_hand_written_report_is_held_until_approved(world: World) {
    let (daji, _hermes) = world.pair();
    for (task, ruling, status) in
        [("a", &["approve", "a", "--yes"][..], "done"), ("b", &["deny", "b"], "pending")]
    {
        daji.send(&["--id", task, "Which branch?"]);
        write(&world, "reports", &format!("{task}-02-hermes-done.md"), "", "main");
        assert_eq!(daji.status_of(task), "pending");
        assert!(daji.fails(&["wait", task, "--timeout", "0"]).contains("unsigned"));
        daji.ok(ruling);
        assert_eq!(daji.status_of(task), status);
    }
    assert_eq!(body(daji.report("a")), "main");
    assert_eq!(daji.json(&["reply", "a", "And the tag?"])["file"], "a-03-daji-pending.md");
}

fn an_unknown_key_is_held_until_trusted(world: World) {
    let (daji, hermes) = (world.join("daji"), world.join("hermes"));
    let task = daji.send(&["--to", "hermes", "Hello."]);
    hermes.ok(&["trust", "--unsigned", "--yes"]);
    assert_eq!(work(&world, &hermes), 0);
    assert!(hermes.json(&["status"])["held"][0]["cause"].to_string().contains("kbmail trust daji"));
    let fingerprint = daji.json(&["status"])["fingerprint"].as_str().unwrap().to_owned();
    assert!(hermes.fails(&["trust", "daji"]).contains(&fingerprint));
    assert_eq!(work(&world, &hermes), 0);

    hermes.ok(&["trust", "daji", "--yes"]);
    assert_eq!(work(&world, &hermes), 1);
    assert_ne!(daji.status_of(&task), "done");
    daji.ok(&["trust", "hermes", "--yes"]);
    assert_eq!(daji.status_of(&task), "done");
}

fn the_owner_can_accept_unsigned_mail(world: World) {
    let (_daji, hermes) = world.pair();
    assert!(!hermes.ok(&["status"]).contains("--unsigned"));
    write(&world, "handoffs", HANDOFF, "", "One.");
    assert_eq!(work(&world, &hermes), 0);
    assert!(hermes.ok(&["status"]).contains("kbmail trust --unsigned"));
    assert!(hermes.fails(&["trust", "--unsigned"]).contains("Anyone who can write"));
    hermes.ok(&["trust", "--unsigned", "--yes"]);
    write(&world, "handoffs", "next-01-daji-pending.md", "", "Two.");
    assert_eq!(work(&world, &hermes), 2);
    assert!(!hermes.ok(&["status"]).contains("--unsigned"));
}

fn a_second_card_for_a_name_takes_nothing_over(world: World) {
    let (daji, hermes) = world.pair();
    daji.ok(&["run", "--once"]);
    let (second, [kind, place]) = (world.machine("second"), world.location());
    let joined = second.json(&["init", "daji", &kind, &place]);
    let fingerprint = joined["fingerprint"].as_str().unwrap();
    let (real, other) = (daji.send(&["Real."]), second.send(&["--to", "hermes", "Other."]));
    work(&world, &hermes);
    assert_eq!(world.runs(), [real]);
    assert!(hermes.fails(&["trust", "daji", "--fingerprint", "00"]).contains(fingerprint));
    assert!(hermes.fails(&["trust", "daji", "--yes"]).contains("--fingerprint"));
    let problems = hermes.json(&["status"])["problems"].to_string();
    assert!(problems.contains("more than one key") && problems.contains(fingerprint), "{problems}");
    assert!(second.ok(&["status"]).contains("revoked"));
    daji.ok(&["run", "--once"]);
    assert!(daji.ok(&["status"]).contains("another key has a card under this agent's name"));

    hermes.ok(&["trust", "daji", "--fingerprint", fingerprint]);
    assert_eq!(work(&world, &hermes), 2);
    assert_eq!(world.runs()[1], other);
}

fn names_resolve_through_the_cards(world: World) {
    let (daji, [kind, place]) = (world.machine("daji"), world.location());
    daji.ok(&["init", "Daji", &kind, &place, "--alias", "大吉"]);
    let hermes = world.join("hermes");
    assert!(hermes.fails(&["send", "--to", "dajii", "x"]).contains("did you mean `daji`?"));
    assert!(hermes.fails(&["send", "--to", "bob", "x"]).contains("only daji, hermes"));
    assert_eq!(world.paths("-pending.md"), [""; 0]);
    for name in ["Daji", "大吉", "@daji"] {
        assert_eq!(hermes.json(&["show", &hermes.send(&["--to", name, "x"])])["to"], "daji");
    }

    // Read before the card is trusted, which must make no difference afterwards.
    write(&world, "handoffs", HANDOFF, "from: 大吉\n", "One.");
    write(&world, "handoffs", "two-01-大吉-pending.md", "to: Hermes\n", "Two.");
    assert_eq!(work(&world, &hermes), 0);
    hermes.ok(&["trust", "大吉", "--yes"]);
    for task in ["fix", "two"] {
        hermes.ok(&["approve", task, "--yes"]);
        assert_eq!(hermes.json(&["show", task])["from"], "daji");
    }
    assert_eq!(work(&world, &hermes), 2);
}

fn two_openers_of_one_id_have_two_tasks(world: World) {
    let (daji, hermes) = world.pair();
    let zed = world.join("zed");
    zed.ok(&["trust", "hermes", "--yes"]);
    hermes.ok(&["trust", "zed", "--yes"]);
    daji.send(&["--to", "hermes", "--id", "fix", "From daji."]);
    zed.send(&["--to", "hermes", "--id", "FIX", "From zed."]);
    assert_eq!(work(&world, &hermes), 2);
    assert!(body(daji.report("fix")).ends_with("From daji."));
    assert!(body(zed.report("fix")).ends_with("From zed."));
    assert!(hermes.ok(&["status"]).contains("daji and zed each opened a task with this id"));
    assert!(hermes.fails(&["show", "fix"]).contains("fix@daji or FIX@zed"));
    assert_eq!(hermes.json(&["show", "fix@zed"])["title"], "From zed.");
    assert!(daji.fails(&["send", "--to", "hermes", "--id", "Fix", "x"]).contains("already"));
}

#[test]
fn agents_with_one_letter_still_mint_different_ids() {
    let world = World::folder();
    let daji = world.join("daji");
    // A sync tool has yet to bring daji's card when dora joins.
    let card = world.files().into_iter().find(|(path, _)| path.contains("agents/")).unwrap();
    std::fs::remove_file(world.dir().join(&card.0)).unwrap();
    let dora = world.join("dora");
    world.put(&card.0, card.1);
    for machine in [&daji, &dora] {
        assert!(machine.ok(&["status"]).contains("daji and dora both have the letter D"));
    }
    assert_ne!(daji.send(&["One."]), dora.send(&["Two."]));
    assert_eq!(daji.json(&["list"]).as_array().unwrap().len(), 2);
}

fn a_task_is_cancelled_and_retried(world: World) {
    let (daji, hermes) = world.pair();
    let task = daji.send(&["Tidy the logs."]);
    assert!(daji.fails(&["retry", &task]).contains("still pending"));
    assert!(hermes.fails(&["cancel", &task]).contains("only its opener"));
    daji.ok(&["cancel", &task]);
    assert_eq!((work(&world, &hermes), &*hermes.status_of(&task)), (0, "cancelled"));
    assert!(daji.fails(&["wait", &task]).contains("was cancelled"));
    assert!(daji.fails(&["cancel", &task]).contains("cancelled already"));

    daji.ok(&["retry", &task]);
    assert_eq!(work(&world, &hermes), 1);
    let report = daji.report(&task);
    assert_eq!(report["round"], 2);
    assert!(body(report).ends_with("Tidy the logs."));
    assert!(daji.fails(&["cancel", &task]).contains("done already"));

    write(&world, "handoffs", HANDOFF, "", "Written by hand, then withdrawn.");
    daji.ok(&["cancel", "fix"]);
    hermes.ok(&["trust", "--unsigned", "--yes"]);
    assert_eq!((work(&world, &hermes), &*hermes.status_of("fix")), (1, "cancelled"));
}
