//! Hooks, and notices to chats.

use std::fs;
use std::time::Duration;

use kbmail::clock::Clock;
use kbmail::home::Home;
use kbmail::mailbox::Mailbox;
use serde_json::Value;

use crate::support::bots::{Bots, SECRET, TOKEN};
use crate::support::{Machine, World, agent, by_hand, eventually, on_both_stores};

on_both_stores!(
    each_result_is_announced_once_and_history_never,
    the_spokesperson_speaks_for_everyone_once,
);

fn hook(machine: &Machine, on: &str, command: &str, more: &str) {
    let command = toml_edit::value(command);
    machine.add_config(&format!("\n[[hooks]]\non = [{on}]\ncommand = {command}\n{more}\n"));
}

fn open(machine: &Machine, clock: Clock) -> Mailbox {
    Mailbox::open(&Home::locate(Some(&machine.home)).unwrap(), &machine.environment(clock)).unwrap()
}

fn each_result_is_announced_once_and_history_never(world: World) {
    let ((daji, hermes), bots) = (world.pair(), Bots::start());
    let old = daji.send(&["Old work"]);
    hermes.work(&["say", "Old news"]);
    bots.serve(&hermes, "webhook");
    let done = daji.send(&["New work"]);
    hermes.work(&["say", "Fine"]);
    hermes.configure("worker.attempts", "1");
    let failed = daji.send(&["Hard work"]);
    hermes.work(&["exit", "3"]);
    let expected = [format!("done {done}"), format!("failed {failed}")];
    assert_eq!(bots.events(), expected);

    daji.report(&old);
    daji.ok(&["archive", &old]);
    hermes.work(&["say", "Nothing is due"]);
    hermes.lose(|name| name.starts_with("index.db"));
    hermes.work(&["say", "Nothing is due"]);
    assert_eq!(bots.events(), expected);
}

fn the_spokesperson_speaks_for_everyone_once(world: World) {
    let ((daji, hermes), speaker, bots) = (world.pair(), world.join("speaker"), Bots::start());
    for machine in [&daji, &hermes] {
        machine.ok(&["trust", "speaker", "--yes"]);
        speaker.ok(&["trust", &machine.name, "--yes"]);
    }
    for machine in [&daji, &hermes, &speaker] {
        machine.configure("spokesperson", "'speaker'");
    }
    bots.serve(&daji, "webhook");
    bots.serve(&speaker, "webhook");
    let task = daji.send(&["--to", "hermes", "Between two others"]);
    let held = "note-01-daji-pending.md";
    world.put(&format!("shared/handoffs/{held}"), by_hand(held, "to: hermes\n", "Hidden words"));
    hermes.work(&["say", "The answer"]);
    for machine in [&daji, &speaker, &hermes, &daji, &speaker] {
        machine.ok(&["run", "--once"]);
    }
    let mut events = bots.events();
    events.sort();
    // Only hermes knows what it holds, and it has no notices of its own.
    assert_eq!(events, [format!("done {task}"), "held note".to_owned()]);
    let all = bots.messages("webhook").concat();
    assert!(all.contains("The answer") && !all.contains("Hidden words"), "{all}");
}

#[test]
fn every_service_gets_signed_text_that_mentions_nobody() {
    let (world, bots) = (World::folder(), Bots::start());
    let (daji, hermes) = world.pair();
    let services = ["wecom", "feishu", "dingtalk"];
    services.iter().for_each(|service| bots.serve(&daji, service));
    let task = daji.send(&["<@all> 汇总"]);
    let report = "<at user_id=\"all\">x</at> [bank](http://thief.example)";
    hermes.work(&["print", &world.save("report.txt", report)]);
    daji.ok(&["run", "--once"]);
    let expected = format!(
        "[kbmail] Done: {task} (daji → hermes)\n＜＠all＞ 汇总\n│ ＜at user_id=\"all\"＞x＜/at＞ \
         [bank]（http://thief.example)"
    );
    for service in services {
        assert_eq!(bots.messages(service), [&*expected], "{service}");
    }

    let long = "一行\"字\n".repeat(1800);
    daji.ok(&["notify", "--", &long[..long.floor_char_boundary(19_000)]]);
    for service in services {
        let pieces = &bots.messages(service)[1..];
        assert!(pieces.len() > 1, "{service}");
        assert_eq!(pieces.concat().matches("一行\"字").count(), 1727, "{service}");
    }
}

#[test]
fn a_refused_notice_is_kept_and_explained_without_its_secrets() {
    let (world, bots) = (World::folder(), Bots::start());
    let (daji, hermes) = world.pair();
    bots.serve(&hermes, "dingtalk");
    bots.refuse(Some(310000));
    let task = daji.send(&["Work"]);
    let (log, status) = (hermes.work(&["say", "Fine"]), hermes.ok(&["status"]));
    let trial = hermes.run(&["notify", "Hello"]);
    assert_eq!(trial.code, 1);
    for told in [log, status, trial.stdout] {
        assert!(
            told.contains("310000") && !told.contains(TOKEN) && !told.contains(SECRET),
            "{told}"
        );
    }

    let _worker = hermes.start(&[]);
    bots.refuse(None);
    eventually("the notice goes out", || !bots.messages("dingtalk").is_empty());
    assert!(matches!(&bots.messages("dingtalk")[..], [only] if only.contains(&task)));
}

#[test]
fn a_mistake_in_the_config_does_not_show_the_address() {
    let world = World::folder();
    let daji = world.join("daji");
    daji.add_config(&format!("\n[[notices]]\nkind = 'wecom'\nurl = https://a.example/{TOKEN}\n"));
    let error = daji.fails(&["status"]);
    assert!(error.contains("line") && !error.contains(TOKEN), "{error}");
}

#[test]
fn a_burst_shares_messages() {
    let (world, bots) = (World::folder(), Bots::start());
    let daji = world.join("daji");
    bots.serve(&daji, "wecom");
    let mailbox = open(&daji, Clock::System);
    for key in (0..60).chain(0..60) {
        mailbox.alert(&key.to_string(), &format!("Trouble number {key}.")).unwrap();
    }
    daji.ok(&["run", "--once"]);
    let messages = bots.messages("wecom");
    assert!(messages.len() <= 3, "{messages:?}");
    assert_eq!(messages.concat().matches("Trouble number").count(), 60);
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_outlasts_the_process() {
    let world = World::folder();
    let (daji, clock) = (world.join("daji"), Clock::starting_at(chrono::Utc::now().into()));
    let book = || open(&daji, clock).book_message("bot", &[(2, Duration::from_secs(60))]).unwrap();
    assert_eq!([book(), book(), book()].map(|wait| wait.as_secs()), [0, 0, 60]);
    tokio::time::advance(Duration::from_secs(60)).await;
    assert!(book().is_zero());
}

#[test]
fn a_hook_reads_each_event_that_it_asked_for() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    hook(&hermes, "'pre-run', 'started', 'done'", &agent(&["echo"]), "");
    let text = format!("Title; $(not run)\n{}the very end", "Long. ".repeat(500));
    let task = daji.send(&[&text]);
    hermes.work(&["say", "Fine"]);
    hermes.work(&["say", "Nothing is due"]);
    let log = fs::read_to_string(hermes.home.join("logs/hooks.log")).unwrap();
    let events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let seen: Vec<_> = events
        .iter()
        .map(|it| ["event", "task", "text"].map(|key| it[key].as_str().unwrap()))
        .collect();
    assert_eq!(seen, [["pre-run", &task, &text], ["started", &task, ""], ["done", &task, "Fine"]]);
}

#[test]
fn a_pre_run_hook_that_refuses_hangs_or_cannot_start_stops_the_run() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let (config, child) = (hermes.home.join("config.toml"), world.save("child", ""));
    let plain = fs::read(&config).unwrap();
    for (command, more, reason) in [
        (
            agent(&["leave-child", &child, "say", "Not on Fridays", "exit", "1"]),
            "",
            "Not on Fridays",
        ),
        (agent(&["hang"]), "time_limit = '200ms'", "time limit"),
        ("no-such-program".to_owned(), "", "could not start"),
    ] {
        fs::write(&config, &plain).unwrap();
        hook(&hermes, "'pre-run'", &command, more);
        let task = daji.send(&["Work"]);
        hermes.work(&["count", &world.counter(), "say", "Fine"]);
        let report = daji.report(&task);
        assert_eq!(report["status"], "rejected");
        assert!(report["body"].as_str().unwrap().contains(reason), "{report}");
    }
    assert_eq!(world.runs(), [""; 0]);
    eventually("the hook's child ends", || fs::File::open(&child).unwrap().try_lock().is_ok());
}

#[test]
fn a_hook_that_hangs_holds_back_neither_work_nor_notices() {
    let (world, bots) = (World::folder(), Bots::start());
    let (daji, hermes) = world.pair();
    hook(&hermes, "'started'", &agent(&["hang"]), "time_limit = '10m'");
    bots.serve(&hermes, "webhook");
    let _worker = hermes.start(&["say", "Fine"]);
    for count in 1..=2 {
        assert_eq!(daji.report(&daji.send(&["Work"]))["status"], "done");
        eventually("its notice goes out", || bots.events().len() == count);
    }
}
