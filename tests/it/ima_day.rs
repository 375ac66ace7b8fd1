//! Simulated days within IMA's reported quotas. `docs/ima.md` has the figures that these print.

use std::time::Duration;

use chrono::{DateTime, Days, Utc};
use kbmail::protocol::{Draft, FileName, Hash, Round, Status, TaskId};

use crate::simulation::{Node, Simulation, hour, job, minutes};
use crate::support::by_hand;
use crate::support::ima::{Matching, Moves, Options, Order, Probe, RepeatedAdd};

const LISTINGS: &str = "get_knowledge_list";
const DOWNLOADS: &str = "get_media_info";

/// One seed keeps the suite quick. `KBMAIL_TEST_SEEDS=20` pools that many days for each case.
fn seeds() -> std::ops::RangeInclusive<u64> {
    1..=std::env::var("KBMAIL_TEST_SEEDS").map_or(1, |seeds| seeds.parse().unwrap())
}

/// Delays pooled over the days, and the costs of the worst one.
#[derive(Debug, Default)]
struct Figures {
    delays: Vec<f64>,
    calls: u32,
    listings: u32,
    downloads: u32,
    refusals: u32,
}

impl Figures {
    fn percentile(&self, percent: usize) -> f64 {
        self.delays[(self.delays.len() * percent).div_ceil(100) - 1]
    }
}

fn seconds(from: DateTime<Utc>, to: DateTime<Utc>) -> f64 {
    (to - from).as_seconds_f64()
}

/// Sends tasks of 2 to 20 minutes at random times from 09:00 to 22:00.
async fn send_a_days_work(
    simulation: &Simulation,
    daji: &Node,
    seed: u64,
    answer_lengths: &[usize],
) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut times: Vec<_> = answer_lengths.iter().map(|_| hour(9.0 + 13.0 * rng.f64())).collect();
    times.sort();
    let mut tasks = Vec::new();
    for (time, &length) in times.into_iter().zip(answer_lengths) {
        simulation.until(time).await;
        tasks.push(
            daji.send(&job(Duration::from_secs(rng.u64(120..=1200)), "结果", length)).await.0,
        );
    }
    tasks
}

async fn days(case: &str, switch: impl Fn(&mut Options)) -> Figures {
    let mut figures = Figures::default();
    for seed in seeds() {
        let simulation = Simulation::new(Options { seed, ..Options::reported() });
        let (daji, hermes) = simulation.pair().await;
        simulation.emulator.configure(&switch);
        simulation.until(hour(0.0)).await;
        [&daji, &hermes].into_iter().for_each(Node::reset_counters);

        let tasks = send_a_days_work(&simulation, &daji, seed, &[1; 12]).await;
        simulation.until(hour(24.0)).await;
        figures.calls = figures.calls.max(daji.calls("")).max(hermes.calls(""));
        figures.listings = figures.listings.max(daji.calls(LISTINGS) + hermes.calls(LISTINGS));
        simulation
            .wait("every report", minutes(240), || {
                tasks.iter().all(|task| daji.outcome(task).is_some())
            })
            .await;
        figures.downloads = figures.downloads.max(daji.calls(DOWNLOADS) + hermes.calls(DOWNLOADS));
        figures.refusals = figures.refusals.max(simulation.emulator.refusals());

        assert_eq!(hermes.runs(), 12);
        for task in &tasks {
            let uploaded = |ending| simulation.uploads(&format!("{task}-01-{ending}.md"))[0];
            figures.delays.push(seconds(uploaded("daji-pending"), hermes.starts(task)[0]));
            figures.delays.push(seconds(uploaded("hermes-done"), daji.received(task).unwrap()));
        }
        assert_eq!(simulation.emulator.violations(), [""; 0]);
    }
    figures.delays.sort_by(f64::total_cmp);
    let Figures { calls, listings, downloads, refusals, .. } = figures;
    let (median, p95) = (figures.percentile(50), figures.percentile(95));
    println!(
        "| {case} | {median:.0} s | {p95:.0} s | {calls} | {listings} | {downloads} | {refusals} |"
    );
    figures
}

#[tokio::test(start_paused = true)]
async fn probes_deliver_in_seconds_and_listings_alone_still_deliver() {
    let probing = days("All probes work", |_| {}).await;
    assert!(probing.percentile(50) <= 30.0 && probing.percentile(95) <= 90.0, "{probing:?}");
    assert!(probing.calls <= 2000, "{probing:?}");
    assert_eq!((probing.downloads, probing.refusals), (24, 0));

    let listing = days("All three frozen: listing alone", |o| {
        (o.count, o.names, o.search) = (Probe::Frozen, Probe::Frozen, Probe::Frozen)
    })
    .await;
    assert_eq!((listing.downloads, listing.refusals), (24, 0));
    assert!(listing.percentile(50) >= 20.0 * probing.percentile(50), "{listing:?}");
}

#[tokio::test(start_paused = true)]
async fn probes_that_all_fail_or_lag_lose_nothing() {
    for (case, fault) in [
        ("All three answer 502", Probe::Failing),
        ("All three an hour behind", Probe::Lagging(minutes(60))),
    ] {
        let figures = days(case, |o| (o.count, o.names, o.search) = (fault, fault, fault)).await;
        assert_eq!((figures.downloads, figures.refusals), (24, 0));
    }
    // Only a refusal can tell of a cap.
    let cap = Probe::Capped(20);
    let figures =
        days("All three capped at 20 a day", |o| (o.count, o.names, o.search) = (cap, cap, cap))
            .await;
    assert!(figures.downloads == 24 && figures.listings <= 100, "{figures:?}");
}

async fn without(probe: &str, set: fn(&mut Options, Probe)) {
    let faults = [
        ("frozen", Probe::Frozen),
        ("30 minutes behind", Probe::Lagging(minutes(30))),
        ("capped at 20 a day", Probe::Capped(20)),
        ("answers 502", Probe::Failing),
    ];
    for (words, fault) in faults {
        let figures = days(&format!("{probe} {words}"), |options| set(options, fault)).await;
        assert!(figures.percentile(50) <= 60.0, "{figures:?}");
        assert_eq!(figures.downloads, 24);
        assert!(figures.refusals == 0 || fault == Probe::Capped(20), "{figures:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_count_can_be_done_without() {
    without("Count", |options, fault| options.count = fault).await;
}

#[tokio::test(start_paused = true)]
async fn the_name_check_can_be_done_without() {
    without("Name check", |options, fault| options.names = fault).await;
}

#[tokio::test(start_paused = true)]
async fn search_can_be_done_without() {
    without("Search", |options, fault| options.search = fault).await;
}

#[tokio::test(start_paused = true)]
async fn every_other_doubt_about_the_service_may_go_the_other_way() {
    let figures = days("Every other switch flipped", |options| {
        *options = Options {
            count_includes_folders: false,
            order: Order::ByTitle,
            root_lists_subfolder_files: true,
            search_matches: Matching::AnyWord,
            suffix_duplicates: true,
            repeated_add: RepeatedAdd::Refused,
            listing_changes_media_id: true,
            moves: Moves::Missing,
            legacy_envelope: true,
            reject_unknown_fields: true,
            throttle_status: 429,
            quota_reset_offset_hours: 9,
            ..options.clone()
        }
    })
    .await;
    assert!(figures.percentile(50) <= 60.0, "{figures:?}");
    assert_eq!((figures.downloads, figures.refusals), (24, 0));
}

#[tokio::test(start_paused = true)]
async fn a_hand_written_file_is_picked_up_within_three_minutes() {
    let mut slowest = Duration::ZERO;
    let cases = [(Probe::Fresh, false), (Probe::Frozen, false), (Probe::Fresh, true)];
    for (seed, (search, is_large)) in seeds().flat_map(|seed| cases.map(|case| (seed, case))) {
        let simulation =
            Simulation::new(Options { seed, search, order: Order::ByTitle, ..Options::reported() });
        let (mut daji, mut hermes) = simulation.pair().await;
        if is_large {
            daji.kill().await;
            hermes.reopen(kbmail::mailbox::discard_index).await;
            fill_with_history(&simulation, &daji, &hermes, 12);
            tokio::time::sleep(minutes(1)).await;
            hermes.start().await;
        }
        hermes.mailbox().accept_unsigned().unwrap();
        let mut rng = fastrand::Rng::with_seed(seed);
        for (at, task) in [(3.0, "night-job"), (9.0, "周报"), (14.0, "Fix login"), (20.0, "a1")] {
            simulation.until(hour(at + rng.f64())).await;
            let name = format!("{task}-01-workbuddy-pending.md");
            let text = by_hand(&name, "to: hermes\n", &job(minutes(2), "ok", 1));
            simulation.emulator.put_file(&format!("shared/handoffs/{name}"), text.as_bytes());
            slowest = slowest
                .max(simulation.wait(task, minutes(3), || !hermes.starts(task).is_empty()).await);
        }
        assert_eq!((daji.runs(), simulation.emulator.refusals()), (0, 0));
    }
    println!("Hand-written files: the slowest took {slowest:.0?}");
}

#[tokio::test(start_paused = true)]
async fn sixty_tasks_in_a_day_arrive_over_the_next_days() {
    let simulation = Simulation::new(Options { seed: 1, ..Options::reported() });
    let (daji, hermes) = simulation.pair().await;
    let tasks = send_a_days_work(&simulation, &daji, 1, &[1, 2000].repeat(30)).await;
    simulation.until(hour(23.0)).await;

    let status = hermes.status();
    assert!(
        status["ima"]["stuck"]
            .as_str()
            .unwrap()
            .contains("downloads is used up until 2026-07-01 00:00"),
        "{status:#}"
    );
    let unfinished = status["unfinished"].as_array().unwrap();
    assert_eq!(unfinished.len(), 60 - hermes.runs());
    assert!(
        unfinished
            .iter()
            .all(|task| task["cause"].as_str().unwrap().contains("until 2026-07-01 00:00")),
        "{status:#}"
    );

    // Each morning the owner reads what has come, long reports included, as far as quota allows.
    let (mut whole, mut day) = (std::collections::BTreeMap::new(), 0);
    while whole.len() < tasks.len() {
        day += 1;
        assert!(day < 10, "only {} reports arrived", whole.len());
        simulation.until(hour(f64::from(day) * 24.0 + 9.0)).await;
        for letter in daji.mailbox().inbox().unwrap() {
            let text = daji.mailbox().whole_text(&letter.entry().file).await;
            assert!(
                text.as_ref().err().is_none_or(|cause| cause.to_string().contains("used up until")),
                "{text:?}"
            );
            if let Ok(text) = text {
                whole.insert(letter.task.id.to_string(), text.chars().count() / 2);
                let hash = letter.entry().file.hash().unwrap().to_string();
                daji.mailbox().mark_read([(letter.task.id.key(), hash)]).unwrap();
            }
        }
    }
    assert_eq!(tasks.iter().map(|task| whole[task]).collect::<Vec<_>>(), [1, 2000].repeat(30));
    assert_eq!((hermes.runs(), simulation.emulator.refusals()), (60, 0));
    println!("60 tasks: the last long report was read on day {}", day + 1);
}

/// Fills the base with 2,000 finished tasks and 5 open ones, and gives the ids of those.
pub fn fill_with_history(
    simulation: &Simulation,
    daji: &Node,
    hermes: &Node,
    a_day: u32,
) -> Vec<String> {
    let (keys, mailbox) = (
        [daji, hermes].map(|node| node.home.key().unwrap()),
        daji.mailbox().view().config.mailbox.id.clone(),
    );
    let names = [daji, hermes].map(|node| node.mailbox().me().clone());
    let mut open = Vec::new();
    for number in 0..2005 {
        let age = (2004 - number) / a_day + 1;
        let date = hour(0.0) - Days::new(age.into());
        let task =
            TaskId::generated(date.date_naive(), "D", a_day - (2004 - number) % a_day).unwrap();
        let put = |by: usize, status, shelf, re| {
            let name = FileName {
                task: task.clone(),
                round: Round::FIRST,
                sender: names[by].clone(),
                status,
                note: None,
            };
            let draft =
                Draft { re, ..Draft::new(name, names[1 - by].clone(), job(minutes(2), "ok", 1)) };
            let sealed = draft.seal(&keys[by], &mailbox, date.into()).unwrap();
            simulation
                .emulator
                .put_file(&format!("shared/{shelf}/{}", sealed.name), sealed.text.as_bytes());
            Some(Hash::of(sealed.text))
        };
        let handoff = put(0, Status::Pending, "handoffs", None);
        if (2..=6).contains(&age) && (2004 - number) % a_day == 7 {
            open.push(task.to_string());
        } else {
            put(1, Status::Running, "tasks", handoff);
            put(1, Status::Done, "reports", handoff);
        }
    }
    open
}

async fn recover_from_a_wiped_index(order: Order, a_day: u32, followed_for: u32) {
    let simulation =
        Simulation::new(Options { seed: 1, order, moves: Moves::DoNothing, ..Options::reported() });
    let (mut daji, mut hermes) = simulation.pair().await;
    daji.kill().await;
    hermes.kill().await;
    let open = fill_with_history(&simulation, &daji, &hermes, a_day);
    assert_eq!(open.len(), 5);
    simulation.until(hour(9.0)).await;

    for node in [&mut hermes, &mut daji] {
        node.reopen(kbmail::mailbox::discard_index).await;
        node.reset_counters();
    }
    hermes.start().await;
    let took = simulation.wait("the open tasks start", minutes(30), || hermes.runs() >= 5).await;
    let (listings, downloads) = (hermes.calls(LISTINGS), hermes.calls(DOWNLOADS));
    println!(
        "Wiped index, {order:?}, {a_day} tasks a day: {listings} listings, {downloads} downloads, \
         {took:.0?}"
    );
    assert!(listings <= 20 && downloads <= 15);

    daji.start().await;
    tokio::time::sleep(minutes(10)).await;
    let (fresh, _) = daji.send(&job(minutes(2), "ok", 1)).await;
    simulation.wait("a new task's report", minutes(6), || daji.outcome(&fresh).is_some()).await;
    assert!(daji.calls(LISTINGS) <= 20 && daji.calls(DOWNLOADS) <= 15);

    let listed = || hermes.mailbox().list(Some(Status::Done), None).unwrap().len();
    for day in 1..=followed_for {
        simulation.until(hour(f64::from(day) * 24.0)).await;
        println!("  after day {day}: {} of 2006 tasks listed as done", listed());
    }
    assert!(
        followed_for == 0 || (listed() == 2006 && hermes.status()["ima"]["catching_up"] == false)
    );
    assert!(open.iter().all(|task| hermes.starts(task).len() == 1));
    assert_eq!((hermes.runs(), simulation.emulator.refusals()), (6, 0));
}

#[tokio::test(start_paused = true)]
async fn a_wiped_index_works_again_at_once_and_fills_in_over_days() {
    recover_from_a_wiped_index(Order::ByTitle, 12, 4).await;
}

#[tokio::test(start_paused = true)]
async fn a_wiped_index_recovers_with_the_newest_listed_first() {
    recover_from_a_wiped_index(Order::NewestFirst, 12, 4).await;
}

#[tokio::test(start_paused = true)]
async fn a_wiped_index_recovers_from_days_too_busy_for_a_search() {
    recover_from_a_wiped_index(Order::ByTitle, 290, 0).await;
}
