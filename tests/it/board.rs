//! The board: a pure function of the set of files, which no doubtful file can sway.

use std::collections::BTreeMap;
use std::fs;

use kbmail::board::{Arrival, Body, Due, File, Hold, Proof, Standing, Task, Viewer, resolve};
use kbmail::clock::Clock;
use kbmail::home::Home;
use kbmail::mailbox::{Effort, Environment, Mailbox};
use kbmail::protocol::{AgentName, Draft, FileName, Hash, Message, SecretKey, Status};
use kbmail::store::ima::Access;
use kbmail::store::{Area, Shelf};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::support::World;

const AGENTS: [&str; 3] = ["daji", "hermes", "zed"];

fn agent(name: &str) -> AgentName {
    name.parse().unwrap()
}

fn viewer(me: &str) -> Viewer {
    let key = SecretKey::from_seed([1; 32]).public();
    Viewer {
        me: agent(me),
        trusted: AGENTS.map(|name| (agent(name), key)).into(),
        cards: Vec::new(),
        delay: std::time::Duration::ZERO,
        accept_unsigned: false,
        approvers: Vec::new(),
        journal: "journal".into(),
    }
}

/// The files of the task id `T`, in the order written.
#[derive(Clone, Debug, Default)]
struct Story(Vec<File>);

impl Story {
    /// Adds a signed file with a name such as `01-daji-pending`, and gives its position.
    fn add(&mut self, name: &str, to: &str, re: Option<usize>) -> usize {
        let message = Message {
            hash: Hash::of(self.0.len().to_string()),
            to: to.parse().ok(),
            re: re.and_then(|at| self.0[at].hash()),
            journal: Some("journal".into()),
            body: format!("Text {}", self.0.len()),
            ..Message::default()
        };
        self.0.push(File {
            name: format!("T-{name}.md").parse().unwrap(),
            body: Some(Body { message, proof: Proof::Signed }),
            arrival: Arrival::Fresh,
        });
        self.0.len() - 1
    }

    fn opened() -> Self {
        let mut story = Self::default();
        story.add("01-daji-pending", "hermes", None);
        story
    }

    fn rerun(&mut self, round: u16, opener: &str, of: usize) -> usize {
        let at = self.add(&format!("{round}-hermes-pending"), "hermes", Some(of));
        let message = &mut self.body(at).message;
        (message.again, message.opener) = (true, Some(agent(opener)));
        at
    }

    fn by_hand(&mut self, name: &str, to: &str) -> usize {
        let at = self.add(name, to, None);
        self.body(at).proof = Proof::Unsigned;
        at
    }

    fn body(&mut self, at: usize) -> &mut Body {
        self.0[at].body.as_mut().unwrap()
    }

    /// The task that daji opened, as `me` sees it.
    fn task(&self, me: &str) -> Task {
        let tasks = resolve(self.0.clone(), &viewer(me));
        tasks.into_iter().find(|task| task.opener == agent("daji")).unwrap()
    }

    /// Its round and status, and whether hermes has to run it.
    fn state(&self) -> (u16, Status, bool) {
        let task = self.task("hermes");
        (task.round.number(), task.status, task.due(&agent("hermes")) == Some(Due::Run))
    }

    fn standing(&self, at: usize) -> Standing {
        let entries = self.task("hermes").entries;
        entries.iter().find(|entry| entry.file.hash() == self.0[at].hash()).unwrap().standing
    }
}

/// Each step builds on any earlier handoff, not only the last, which makes ties and late reports.
fn stories() -> impl Strategy<Value = Story> {
    let step = (0..12, any::<Index>(), select(&Status::REPORTS[..]), 0..12);
    prop::collection::vec(step, 0..14).prop_map(|steps| {
        let (mut story, mut handoffs) = (Story::opened(), vec![(0, "daji")]);
        let mut unread = Vec::new();
        for (kind, pick, report, fate) in steps {
            let (of, opener) = *pick.get(&handoffs);
            let (round, last) = (story.0[of].name.round.number(), story.0.len() - 1);
            let (next, opener) = (round + 1, if kind == 0 { "zed" } else { opener });
            let at = match kind {
                0 => story.add("1-zed-pending", "hermes", None),
                1 => story.add(&format!("{next}-{opener}-pending"), "hermes", Some(of)),
                2 => story.add(&format!("{next}-{opener}-pending"), "hermes", Some(last)),
                3 => story.rerun(next, opener, of),
                4 | 5 => story.add(&format!("{round}-hermes-running"), opener, Some(of)),
                6 | 7 => story.add(&format!("{round}-hermes-{report}"), opener, Some(of)),
                8 => story.add(&format!("{round}-{opener}-cancelled"), "hermes", None),
                9 => story.add(&format!("{round}-{opener}-archived"), "hermes", None),
                10 => story.by_hand(&format!("{next}-hermes-{report}"), ""),
                _ => {
                    let name = format!("{}-hermes-approved", story.0[last].name.round);
                    story.add(&name, opener, Some(last));
                    continue;
                }
            };
            handoffs.extend((kind <= 3).then_some((at, opener)));
            match fate {
                0 => story.body(at).proof = Proof::Unsigned,
                1 => story.body(at).proof = Proof::Forged,
                2 | 3 => unread.push(at),
                _ => {}
            }
        }
        unread.into_iter().for_each(|at| story.0[at].body = None);
        story
    })
}

/// The story, with files that anyone could have written: any name, any header.
fn meddled(story: Story) -> impl Strategy<Value = Story> {
    let someone = || select(&["daji", "hermes", "zed", "zorro"][..]);
    let statuses = &["pending", "running", "done", "rejected", "cancelled", "archived", "approved"];
    let file = (
        (1..5, someone(), select(&statuses[..])),
        (prop::option::of(someone()), prop::option::of(someone()), any::<Option<Index>>()),
        (any::<bool>(), select(&[Proof::Forged, Proof::Unsigned, Proof::UnknownKey][..])),
    );
    prop::collection::vec(file, 1..6).prop_map(move |files| {
        let mut story = story.clone();
        for ((round, sender, status), (to, opener, re), (again, proof)) in files {
            let re = re.map(|re| re.index(story.0.len()));
            let at = story.add(&format!("{round}-{sender}-{status}"), to.unwrap_or_default(), re);
            let body = story.body(at);
            (body.proof, body.message.again, body.message.opener) =
                (proof, again, opener.map(agent));
        }
        story
    })
}

fn runner(cases: u32) -> TestRunner {
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    TestRunner::new_with_rng(config, TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]))
}

#[test]
fn order_and_repeats_change_nothing() {
    let arrivals = stories().prop_flat_map(meddled).prop_flat_map(|Story(files)| {
        let repeats = prop::sample::subsequence(files.clone(), 0..=files.len());
        let all = files.clone();
        let shuffled = repeats.prop_map(move |repeats| [repeats, all.clone()].concat());
        (Just(files), shuffled.prop_shuffle(), select(&AGENTS[..]), any::<bool>())
    });
    let outcome = runner(500).run(&arrivals, |(files, shuffled, me, accept_unsigned)| {
        let viewer = Viewer { accept_unsigned, ..viewer(me) };
        prop_assert_eq!(resolve(files, &viewer), resolve(shuffled, &viewer));
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn forged_and_held_files_change_no_real_task() {
    let real = |story: &Story, me: &str| -> BTreeMap<_, _> {
        let tasks = resolve(story.0.clone(), &viewer(me)).into_iter();
        let facts = |task: &Task| {
            let report = task.report().map(|report| report.file.hash());
            (task.round, task.status, task.archived, task.due(&agent(me)), report)
        };
        tasks
            .filter(|task| task.handoff().is_some())
            .map(|task| (task.opener.clone(), facts(&task)))
            .collect()
    };
    let pairs = stories().prop_flat_map(|story| (Just(story.clone()), meddled(story)));
    let outcome = runner(1000).run(&pairs, |(story, meddled)| {
        for me in ["daji", "hermes"] {
            prop_assert!(!real(&story, me).is_empty());
            prop_assert_eq!(real(&story, me), real(&meddled, me));
            // A held report may have the next number set aside for it, and no more.
            let next = |story: &Story| -> Vec<_> {
                let tasks = resolve(story.0.clone(), &viewer(me))
                    .into_iter()
                    .filter(|task| task.handoff().is_some());
                tasks.map(|task| task.next_round().unwrap().number()).collect()
            };
            prop_assert!(
                next(&story)
                    .into_iter()
                    .zip(next(&meddled))
                    .all(|(was, is)| is == was || is == was + 1)
            );
        }
        Ok(())
    });
    outcome.unwrap();
}

/// The story as files, signed for real. What it has as unread has not arrived.
fn written(story: &Story, id: &str, keys: &[SecretKey], mailbox: &str) -> Vec<(String, String)> {
    let (mut hashes, mut files) = (BTreeMap::new(), Vec::new());
    for (at, file) in story.0.iter().enumerate() {
        let Some(Body { message, proof }) = file.body.clone() else { continue };
        let name = FileName { task: id.parse().unwrap(), ..file.name.clone() };
        let signer = AGENTS.iter().position(|known| *known == name.sender.as_str());
        let stranger = SecretKey::from_seed([9; 32]);
        let key = signer.filter(|_| proof == Proof::Signed).map_or(&stranger, |at| &keys[at]);
        let draft = Draft {
            re: message.re.and_then(|re| hashes.get(&re).copied()),
            opener: message.opener,
            again: message.again,
            ..Draft::new(name.clone(), message.to.unwrap_or(agent("daji")), message.body)
        };
        let text = draft.seal(key, mailbox, "2026-06-30".parse().unwrap()).unwrap().text;
        let is_kept = |line: &&str| proof != Proof::Unsigned || !line.starts_with("sig: ");
        let text: String = text.split_inclusive('\n').filter(is_kept).collect();
        hashes.insert(message.hash, Hash::of(&text));
        let twin = format!("{}~{at:08x}.md", name.stem());
        files.push((Shelf::from(Area::of(name.status)).path_of(&twin), text));
    }
    files
}

#[tokio::test]
async fn the_index_draws_one_board_in_any_order_of_arrival() {
    let world = World::folder();
    let machines = AGENTS.map(|name| world.join(name));
    for other in ["daji", "zed"] {
        machines[1].ok(&["trust", other, "--yes"]);
    }
    let homes = machines.each_ref().map(|machine| Home::locate(Some(&machine.home)).unwrap());
    let keys = homes.each_ref().map(|home| home.key().unwrap());
    let id = homes[1].config().unwrap().mailbox.id;
    let (mut runner, mut files) = (runner(1), Vec::new());
    for number in 0..8 {
        let story = stories().prop_flat_map(meddled).new_tree(&mut runner).unwrap().current();
        files.extend(written(&story, &format!("T{number}"), &keys, &id));
    }
    let ima = Access { address: "http://127.0.0.1:9".into(), ..Access::from_environment() };
    let environment = Environment {
        clock: Clock::System,
        ima,
        disk: std::sync::Arc::new(kbmail::store::folder::Threads),
    };

    let mut boards = Vec::new();
    for (seed, batch) in [(1, files.len()), (2, 3), (3, 11)] {
        fastrand::Rng::with_seed(seed).shuffle(&mut files);
        machines[1].lose(|name| name.starts_with("index.db"));
        let mailbox = Mailbox::open(&homes[1], &environment).unwrap();
        for batch in files.chunks(batch) {
            batch.iter().for_each(|(path, text)| world.put(&format!("shared/{path}"), text));
            mailbox.sync(Effort::Thorough).await.unwrap();
        }
        let due: Vec<_> = mailbox.due(Due::Run, 0, 100).unwrap();
        boards.push(serde_json::json!([mailbox.list(None, None).unwrap(), due]));
        for (path, _) in &files {
            fs::remove_file(world.dir().join("shared").join(path)).unwrap();
        }
    }
    assert!(boards[0][0].as_array().unwrap().len() >= 8);
    assert_eq!((&boards[1], &boards[2]), (&boards[0], &boards[0]));
}

#[test]
fn the_opener_wins_a_tie_with_a_rerun() {
    let mut story = Story::opened();
    let rerun = story.rerun(2, "daji", 0);
    let second_rerun = story.rerun(3, "daji", rerun);
    let report = story.add("03-hermes-done", "daji", Some(second_rerun));
    assert_eq!(story.state(), (3, Status::Done, false));
    story.add("02-daji-pending", "hermes", Some(0));
    assert_eq!(story.state(), (2, Status::Pending, true));
    assert_eq!([rerun, second_rerun, report].map(|at| story.standing(at)), [Standing::Late; 3]);
}

#[test]
fn a_report_that_was_overtaken_is_kept_as_late() {
    let mut story = Story::opened();
    let rerun = story.rerun(2, "daji", 0);
    let late = story.add("01-hermes-done", "daji", Some(0));
    assert_eq!((story.state(), story.standing(late)), ((2, Status::Pending, true), Standing::Late));
    story.add("02-hermes-failed", "daji", Some(rerun));
    assert_eq!(story.state(), (2, Status::Failed, false));
}

#[test]
fn a_cancellation_holds_until_the_opener_speaks_again() {
    let mut story = Story::opened();
    story.add("01-daji-cancelled", "hermes", None);
    let rerun = story.rerun(2, "daji", 0);
    let report = story.add("02-hermes-done", "daji", Some(rerun));
    assert_eq!(story.state(), (2, Status::Cancelled, false));
    assert_eq!(story.standing(report), Standing::Late);
    story.add("03-daji-pending", "hermes", Some(rerun));
    assert_eq!(story.state(), (3, Status::Pending, true));
}

#[test]
fn a_question_is_not_made_late_by_the_cancellation_that_answers_it() {
    let mut story = Story::opened();
    let question = story.add("01-hermes-blocked", "daji", Some(0));
    story.add("01-daji-cancelled", "hermes", Some(question));
    assert_eq!(story.state(), (1, Status::Cancelled, false));
    assert_eq!(story.standing(question), Standing::Counts);
}

#[test]
fn a_hand_written_report_may_be_numbered_one_higher() {
    for (round, status, next) in
        [(1, Status::Done, 2), (2, Status::Done, 3), (3, Status::Pending, 2)]
    {
        let mut story = Story::opened();
        let report = story.by_hand(&format!("{round}-hermes-done"), "");
        assert_eq!(story.standing(report), Standing::Held(Hold::Unsigned));
        story.add(&format!("{round}-daji-approved"), "daji", Some(report));
        let task = story.task("daji");
        assert_eq!((task.round.number(), task.status), (1, status));
        assert_eq!(task.next_round().unwrap().number(), next);
    }
}

#[test]
fn only_those_entitled_have_a_say() {
    for (name, to) in [
        ("01-zed-done", "daji"),
        ("01-zed-running", "daji"),
        ("01-daji-done", "daji"),
        ("01-zed-cancelled", "hermes"),
        ("01-hermes-cancelled", "daji"),
        ("01-hermes-archived", "daji"),
    ] {
        let mut story = Story::opened();
        let at = story.add(name, to, Some(0));
        assert_eq!(story.state(), (1, Status::Pending, true), "{name}");
        assert_eq!(story.standing(at), Standing::Stray, "{name}");
    }
    let mut story = Story::opened();
    let leap = story.rerun(3, "daji", 0);
    assert_eq!((story.state().0, story.standing(leap)), (1, Standing::Stray));
}

#[test]
fn only_the_assignees_own_approval_starts_a_handoff() {
    let mut story = Story::default();
    story.by_hand("01-daji-pending", "hermes");
    story.add("01-daji-approved", "daji", Some(0));
    let old = story.add("01-hermes-approved", "daji", Some(0));
    story.body(old).message.journal = Some("lost".into());
    assert_eq!(story.state(), (1, Status::Pending, false));
    story.add("01-hermes-approved", "daji", Some(0));
    assert_eq!(story.state(), (1, Status::Pending, true));
}

#[test]
fn a_denied_handoff_uses_up_no_rounds() {
    let mut story = Story::opened();
    let junk = story.by_hand("999-daji-pending", "hermes");
    story.add("999-hermes-rejected", "daji", Some(junk));
    assert_eq!(story.state(), (1, Status::Pending, true));
    assert_eq!(story.task("daji").next_round().unwrap().number(), 2);
}

#[test]
fn an_unread_report_holds_back_each_task_that_it_may_answer() {
    let mut story = Story::opened();
    let other = story.add("01-zed-pending", "hermes", None);
    story.add("01-hermes-done", "zed", Some(other));
    assert_eq!(story.state(), (1, Status::Pending, true));
    let unread = story.add("01-hermes-done", "daji", Some(0));
    story.0[unread].body = None;
    let (task, me) = (story.task("hermes"), agent("hermes"));
    assert_eq!((task.due(&me), task.wanted(&me).unwrap().0), (None, &story.0[unread].name));
}
