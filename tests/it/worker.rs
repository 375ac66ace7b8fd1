//! The worker with an agent that nobody watches: limits, retries, processes, secrets and clocks.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use kbmail::agent::{CommandRunner, quote};
use kbmail::clock::Clock;
use kbmail::home::Home;
use kbmail::mailbox::{Content, Effort, Mailbox, NewTask};
use kbmail::protocol::Terms;
use kbmail::worker::Worker;
use serde_json::json;

use crate::support::ima::{API_KEY, CLIENT_ID};
use crate::support::{KBMAIL, Machine, World, agent, eventually, on_both_stores};

on_both_stores!(
    a_running_agent_has_a_receipt_and_blocks_no_syncing,
    a_run_past_its_time_limit_is_repeated_and_then_fails,
    an_agent_that_fails_twice_gets_a_third_attempt,
    an_agent_that_always_fails_gives_one_report,
    cancelling_ends_the_agents_children,
    secrets_stay_where_they_are,
    a_ring_of_agents_stops_at_the_hop_limit,
    clocks_eight_hours_apart_change_nothing,
);

/// An agent that sends to itself, which is all that most of these tests need.
fn alone() -> (World, Machine) {
    let world = World::folder();
    let solo = world.join("solo");
    (world, solo)
}

/// The report's status and text.
fn outcome(machine: &Machine, task: &str) -> (String, String) {
    let report = machine.report(task);
    ["status", "body"].map(|key| report[key].as_str().unwrap().to_owned()).into()
}

fn one_attempt(steps: &[&str]) -> (String, String) {
    let (_world, solo) = alone();
    solo.configure("worker.attempts", "1");
    let task = solo.send(&["Go."]);
    solo.work(steps);
    outcome(&solo, &task)
}

fn logs(machine: &Machine) -> Vec<(String, String)> {
    let log = |(path, bytes): (String, Vec<u8>)| {
        Some((path.strip_prefix("logs/")?.to_owned(), String::from_utf8(bytes).unwrap()))
    };
    let mut logs: Vec<_> = machine.files().into_iter().filter_map(log).collect();
    logs.sort();
    logs
}

/// Two children that hold the agent's stdout, one of them outside its process group.
struct Children([String; 2]);

impl Children {
    fn of(world: &World) -> Self {
        Self(["child", "detached"].map(|name| world.path(name).display().to_string()))
    }

    fn and_then<'a>(&'a self, steps: &[&'a str]) -> Vec<&'a str> {
        [&["leave-child", &self.0[0], "leave-detached-child", &self.0[1]], steps].concat()
    }

    fn have_started(&self) {
        for path in &self.0 {
            eventually("a child starts", || fs::metadata(path).is_ok_and(|file| file.len() > 0));
        }
    }

    fn have_ended(&self) {
        self.have_started();
        // Only Linux and Windows can find a process that has left its group.
        let found = if cfg!(any(target_os = "linux", windows)) { 2 } else { 1 };
        for path in &self.0[..found] {
            eventually(&format!("{path} ends"), || {
                fs::File::open(path).unwrap().try_lock().is_ok()
            });
        }
    }
}

fn a_running_agent_has_a_receipt_and_blocks_no_syncing(world: World) {
    let (daji, hermes) = world.pair();
    let gate = world.path("gate").display().to_string();
    hermes.configure("worker.parallel", "1");
    let _worker = hermes.start(&["count", &world.counter(), "await", &gate, "say", "through"]);
    let first = daji.send(&["First."]);
    eventually("the receipt shows", || daji.status_of(&first) == "running");

    let second = daji.send(&["Second."]);
    daji.ok(&["ping", "hermes", "--timeout", "90"]);
    assert_eq!(hermes.status_of(&second), "pending");
    eventually("only the first has started", || world.runs() == [&*first]);

    fs::write(&gate, "").unwrap();
    assert_eq!([&first, &second].map(|task| outcome(&daji, task).0), ["done", "done"]);
}

fn a_run_past_its_time_limit_is_repeated_and_then_fails(world: World) {
    let (daji, hermes) = world.pair();
    hermes.configure("worker.attempts", "2");
    let task = daji.send(&["--time-limit", "0.2", "Go."]);
    hermes.work(&["hang"]);

    let (status, text) = outcome(&daji, &task);
    assert!(status == "failed" && text.contains("time limit of 200ms (attempt 2)"), "{text}");
    assert_eq!(world.paths("-failed.md"), [format!("shared/reports/{task}-02-hermes-failed.md")]);
}

#[test]
fn the_owners_time_limit_caps_the_senders_and_ends_the_children() {
    let (world, solo) = alone();
    let (task, children) = (solo.send(&["--time-limit", "9h", "Go."]), Children::of(&world));
    solo.configure("worker.attempts", "1");
    solo.configure("worker.time_limit", "'3s'");
    solo.work(&[&["say", "halfway"], &*children.and_then(&["hang"])].concat());

    assert!(outcome(&solo, &task).1.contains("time limit of 3s"));
    assert!(logs(&solo)[0].1.contains("halfway"));
    children.have_ended();
}

fn an_agent_that_fails_twice_gets_a_third_attempt(world: World) {
    let (daji, hermes) = world.pair();
    // The pause between attempts is at most a tenth of the time limit.
    let task = daji.send(&["--time-limit", "10", "Go."]);
    hermes.work(&["count", &world.counter(), "fail-first", "2", "echo"]);

    let (status, brief) = outcome(&daji, &task);
    assert!(status == "done" && brief.matches("may be a repeat").count() == 1, "{brief}");
    let receipts = world.paths(&format!("/{task}-01-hermes-running.md")).len();
    assert_eq!(
        (world.runs().len(), receipts, &daji.json(&["show", &task])["round"]),
        (3, 1, &json!(1))
    );
}

fn an_agent_that_always_fails_gives_one_report(world: World) {
    let (daji, hermes) = world.pair();
    let task = daji.send(&["--time-limit", "10", "Go."]);
    let steps = ["count", &world.counter(), "complain", "a private detail", "exit", "7"];
    hermes.work(&steps);
    hermes.work(&steps);

    let (status, text) = outcome(&daji, &task);
    assert!(status == "failed" && text.contains(": 7 (attempt 3)"), "{text}");
    assert!(!text.contains("private"));
    assert_eq!((world.runs().len(), world.paths("-failed.md").len()), (3, 1));
    assert_eq!(logs(&hermes)[0].1.matches("a private detail").count(), 3);
}

#[test]
fn success_without_output_is_a_failure() {
    let (status, text) = one_attempt(&["say", " "]);
    assert!(status == "failed" && text.contains("no output"), "{text}");
}

#[test]
fn a_flood_of_output_is_a_failure() {
    let (status, text) = one_attempt(&["flood", "hang"]);
    assert!(status == "failed" && text.contains("more than 4 MiB"), "{text}");
}

#[test]
fn a_flood_on_stderr_fills_neither_the_pipe_nor_the_log() {
    let (_world, solo) = alone();
    let task = solo.send(&["Go."]);
    solo.work(&["flood-log", "say", "fine"]);
    assert_eq!(outcome(&solo, &task).1, "fine");
    assert!(logs(&solo)[0].1.len() < 2 << 20);
}

#[test]
fn output_of_any_bytes_makes_a_report_that_verifies() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let outputs: [&[u8]; 3] =
        [b"a\0b\xff\x1b[0m\r", b"---\nstatus: failed\nsig: x\n---\n", b"```\nfenced\n```"];
    for output in outputs {
        let task = daji.send(&["Go."]);
        hermes.work(&["print", &world.save("output", output)]);
        assert_eq!(daji.status_of(&task), "done", "{output:?}");
    }
}

#[test]
fn an_agent_need_not_read_a_large_brief() {
    let (world, solo) = alone();
    let task = solo.send(&["--file", &world.save("task.md", "A long line.\n".repeat(20_000))]);
    let children = Children::of(&world);
    solo.work(&children.and_then(&["say", "unread"]));
    assert_eq!(outcome(&solo, &task).1, "unread");
    children.have_ended();
}

#[test]
fn success_ends_the_agents_children() {
    let (world, solo) = alone();
    let children = Children::of(&world);
    let _worker = solo.start(&children.and_then(&["say", "left them"]));
    assert_eq!(outcome(&solo, &solo.send(&["Go."])).1, "left them");
    children.have_ended();
}

fn cancelling_ends_the_agents_children(world: World) {
    let ((daji, hermes), children) = (world.pair(), Children::of(&world));
    let task = daji.send(&["Go."]);
    let mut worker = hermes.start(&children.and_then(&["hang"]));
    children.have_started();
    daji.ok(&["cancel", &task]);

    children.have_ended();
    assert_eq!((hermes.status_of(&task), worker.exit()), ("cancelled".into(), None));
    assert!(world.paths("").iter().all(|path| !path.starts_with("shared/reports/")));
}

#[test]
fn killing_the_worker_ends_the_agents_children() {
    let (world, solo) = alone();
    let children = Children::of(&world);
    solo.send(&["Go."]);
    let worker = solo.start(&children.and_then(&["hang"]));
    children.have_started();
    worker.kill();
    children.have_ended();
}

#[cfg(unix)]
#[test]
fn a_signal_stops_the_worker_cleanly_and_costs_no_attempt() {
    use rustix::process::Signal;
    for signal in [Signal::TERM, Signal::INT] {
        let (world, solo) = alone();
        solo.configure("worker.attempts", "1");
        let (task, children) = (solo.send(&["Go."]), Children::of(&world));
        let mut worker = solo.start(&children.and_then(&["hang"]));
        children.have_started();
        worker.signal(signal);

        eventually("the worker stops", || worker.exit().is_some());
        assert!(worker.exit().unwrap().success());
        children.have_ended();
        solo.work(&["echo"]);
        let (status, brief) = outcome(&solo, &task);
        assert!(status == "done" && brief.contains("may be a repeat"), "{brief}");
    }
}

#[test]
fn each_run_has_a_log() {
    let (_world, solo) = alone();
    let task = solo.send(&["Go."]);
    solo.work(&["complain", "thinking", "say", "first"]);
    solo.ok(&["reply", &task, "More."]);
    solo.work(&["say", "second"]);

    let [(name, first), (_, second)] = logs(&solo).try_into().unwrap();
    assert_eq!(name, format!("{task}-01-solo.log"));
    assert!(["attempt 1 started", "thinking", "first"].iter().all(|text| first.contains(text)));
    assert!(second.contains("second") && !second.contains("first"));
}

#[test]
fn a_home_has_one_worker() {
    let (_world, solo) = alone();
    let worker = solo.start(&[]);
    assert!(solo.fails(&["run", "--once"]).contains("already running"));
    assert_eq!(solo.json(&["status"])["worker"], true);
    worker.kill();
    solo.ok(&["run", "--once"]);
}

fn secrets_stay_where_they_are(world: World) {
    let (daji, mut hermes) = world.pair();
    hermes.set("IMA_OPENAPI_CLIENTID", Some(CLIENT_ID));
    hermes.set("IMA_OPENAPI_APIKEY", Some(API_KEY));
    let task = daji.send(&["Go."]);
    let key = fs::read_to_string(hermes.home.join("key")).unwrap();
    let seed = key.split_whitespace().max_by_key(|word| word.len()).unwrap();

    let mut seen = vec![hermes.work(&["env"]), outcome(&daji, &task).1];
    assert!(seen[1].contains(&format!("KBMAIL_TASK={task}")));
    seen.extend(["status", "doctor"].map(|command| format!("{:?}", hermes.run(&[command]))));
    if world.is_ima() {
        world.emulator().set_api_key("renewed");
        seen.push(hermes.fails(&["run", "--once"]));
    }
    fs::write(hermes.home.join("key"), format!("{}!", key.trim())).unwrap();
    seen.push(hermes.fails(&["list"]));

    let files = hermes.files().into_iter().filter(|(path, _)| path != "key").chain(world.files());
    seen.extend(files.map(|(_, bytes)| String::from_utf8_lossy(&bytes).into_owned()));
    for secret in [API_KEY, CLIENT_ID, seed] {
        assert_eq!(seen.iter().position(|text| text.contains(secret)), None, "{secret}");
    }
}

fn a_ring_of_agents_stops_at_the_hop_limit(world: World) {
    let (daji, hermes) = world.pair();
    let steps = ["count", &world.counter(), "run", KBMAIL, "send", "Pass it on."];
    daji.send(&["Pass it on."]);
    for machine in [&hermes, &daji].repeat(4) {
        machine.work(&steps);
    }
    assert_eq!(world.runs().len(), 5, "the first task, and four hops");
    assert!(world.text("-daji-rejected.md").contains("allows 4 hops"));
}

#[test]
fn an_agent_sends_from_the_home_that_its_worker_was_given() {
    let world = World::folder();
    let (daji, mut hermes) = world.pair();
    let task = daji.send(&["Go."]);
    hermes.set("KBMAIL_HOME", None);
    let command = agent(&["run", KBMAIL, "send", "Your turn."]);
    hermes.ok(&["--home", "kbmail", "run", "--once", "--exec", &command]);
    assert_eq!(daji.status_of(&outcome(&daji, &task).1), "pending");
}

#[test]
fn rounds_are_capped_on_both_sides() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    hermes.configure("worker.max_rounds", "1");
    daji.configure("worker.max_rounds", "2");
    let task = daji.send(&["Go."]);
    hermes.work(&["count", &world.counter(), "say", "one"]);
    daji.ok(&["reply", &task, "More."]);
    hermes.work(&["count", &world.counter(), "say", "two"]);

    assert_eq!((outcome(&daji, &task).0, world.runs().len()), ("rejected".into(), 1));
    assert!(daji.fails(&["reply", &task, "Yet more."]).contains("max_rounds"));
}

#[test]
fn tasks_past_the_daily_cap_wait_and_say_why() {
    let (world, solo) = alone();
    solo.configure("worker.runs_per_day", "2");
    let tasks = ["one", "two", "three"].map(|text| solo.send(&[text]));
    let steps = ["count", &world.counter(), "say", "done"];
    solo.work(&steps);
    let _worker = solo.start(&steps);
    let status = solo.ok(&["status"]);
    assert!(status.contains(&format!("{}: today's 2 runs are used up", tasks[2])), "{status}");
    assert_eq!(world.runs().len(), 2);

    solo.configure("worker.runs_per_day", "3");
    assert_eq!(outcome(&solo, &tasks[2]).0, "done");
}

#[test]
fn paths_in_the_command_are_relative_to_where_the_worker_started() {
    let (_world, solo) = alone();
    let program = format!("agent{}", std::env::consts::EXE_SUFFIX);
    let built = Path::new(KBMAIL).with_file_name("examples").join(format!("scripted-{program}"));
    // A program that this process had just written could be busy in another test's fork.
    #[cfg(unix)]
    std::os::unix::fs::symlink(built, solo.user.join(&program)).unwrap();
    #[cfg(windows)]
    fs::copy(built, solo.user.join(&program)).unwrap();
    for name in ["my script.txt", "word"] {
        fs::write(solo.user.join(name), "from the script\n").unwrap();
    }
    let (task, script) = (solo.send(&["Go."]), quote(Path::new("my script.txt")));
    let command = format!("./{program} print {script} arguments word --config={script}");
    solo.ok(&["run", "--once", "--exec", &command]);

    let text = outcome(&solo, &task).1;
    let config = text.strip_prefix("from the script\nword\n--config=").expect(&text);
    assert!(Path::new(config).is_file(), "{config}");
    assert!(solo.fails(&["run", "--exec", "./missing"]).contains("cannot find the program"));
}

#[test]
fn a_wait_that_runs_out_says_what_is_missing() {
    let world = World::folder();
    let (daji, _hermes) = world.pair();
    let task = daji.send(&["Go."]);
    assert!(daji.fails(&["wait", &task, "--timeout", "0.1"]).contains("has not picked it up"));
    assert!(daji.fails(&["wait", "--timeout", "0"]).contains("no mail"));
}

#[test]
fn mail_is_delivered_without_file_events() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    [&daji, &hermes].iter().for_each(|machine| machine.configure("mailbox.watch", "false"));
    let _worker = hermes.start(&["say", "found"]);
    // Once this is answered, the worker's first scan is over.
    daji.ok(&["ping", "hermes", "--timeout", "90"]);
    assert_eq!(outcome(&daji, &daji.send(&["Go."])).1, "found");
}

/// The machine's mailbox, on a clock that is this far off.
fn skewed(machine: &Machine, skew: TimeDelta) -> Arc<Mailbox> {
    let clock = Clock::starting_at(Clock::System.local() + skew);
    let home = Home::locate(Some(&machine.home)).unwrap();
    Arc::new(Mailbox::open(&home, &machine.environment(clock)).unwrap())
}

#[tokio::main(flavor = "current_thread")]
async fn clocks_eight_hours_apart_change_nothing(world: World) {
    let (daji, hermes) = world.pair();
    let (slow, fast) = (skewed(&daji, TimeDelta::zero()), skewed(&hermes, TimeDelta::hours(8)));
    let command = agent(&["count", &world.counter(), "say", "on time"]);
    let runner = Arc::new(CommandRunner::new(&command).unwrap());
    for (opener, assignee) in [(&slow, &fast), (&fast, &slow)] {
        let terms = Terms { time_limit: Some(Duration::from_secs(600)), ..Terms::default() };
        let task = NewTask { content: Content::text("Go."), terms, ..NewTask::default() };
        let id = opener.send(task).await.unwrap().0.task.to_string();
        let mut worker = Worker::new(assignee.clone(), Some(runner.clone())).await.unwrap();
        for round in 1..=2 {
            opener.flush().await.unwrap();
            assignee.sync(Effort::Thorough).await.unwrap();
            assert!(!assignee.state().unwrap().unfinished[0].overdue);
            worker.run_once().await.unwrap();
            opener.sync(Effort::Thorough).await.unwrap();
            let task = opener.find(&id).unwrap();
            assert_eq!((task.round.number(), task.status.as_str()), (round, "done"));
            match round {
                1 => opener.reply(&task, None, Content::text("More."), 0).unwrap(),
                _ => opener.archive(&task).unwrap(),
            };
        }
    }
    assert_eq!(world.runs().len(), 4);
}

#[test]
fn mail_behind_a_dead_worker_is_flagged() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    assert!(daji.run(&["send", "First."]).stderr.contains("not heard from yet"));
    hermes.work(&["say", "done"]);
    assert!(daji.ok(&["status"]).contains("last heard from"));
    assert!(daji.run(&["send", "Second."]).stderr.contains("last heard from"));

    let overdue = |minutes| {
        let state = skewed(&daji, TimeDelta::minutes(minutes)).state().unwrap();
        json!(state.unfinished.iter().map(|task| task.overdue).collect::<Vec<_>>())
    };
    assert_eq!([overdue(5), overdue(60)], [json!([false]), json!([true])]);
}
