//! Schedules, with workers that wake at chosen times.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, FixedOffset, TimeDelta};
use kbmail::clock::Clock;
use kbmail::home::Home;
use kbmail::mailbox::Mailbox;
use kbmail::worker::Worker;

use crate::simulation::{Simulation, hour, minutes};
use crate::support::bots::Bots;
use crate::support::ima::Options;
use crate::support::model::{Reply, ScriptedModel};
use crate::support::site::{Site, rss};
use crate::support::{Machine, World, on_both_stores};

on_both_stores!(a_week_yields_seven_digests_with_no_repeats_and_nothing_invented);

/// In Beijing, in a week that begins on Monday 2 June.
fn at(day: i64, hour: i64, minute: i64) -> DateTime<FixedOffset> {
    DateTime::parse_from_rfc3339("2025-06-01T00:00:00+08:00").unwrap()
        + TimeDelta::minutes((day * 24 + hour) * 60 + minute)
}

/// Starts a worker whose clock shows `time`, and has it do all that is due.
fn wake(machine: &Machine, time: DateTime<FixedOffset>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let home = Home::locate(Some(&machine.home)).unwrap();
        let mailbox = Mailbox::open(&home, &machine.environment(Clock::starting_at(time))).unwrap();
        Worker::new(Arc::new(mailbox), None).await.unwrap().run_once().await.unwrap();
    });
}

fn handoffs(world: &World) -> Vec<String> {
    let paths = world.paths("-pending.md").into_iter();
    paths.map(|path| path.replace("shared/handoffs/", "").replace("-pending.md", "")).collect()
}

fn a_week_yields_seven_digests_with_no_repeats_and_nothing_invented(world: World) {
    let ((mut daji, mut hermes), site, bots) = (world.pair(), Site::start(), Bots::start());
    let answer = "This one matters most. [1]\nIt will cost 987 million. [1]\n\
                  More is at https://made-up.example/story [1]";
    let model = ScriptedModel::start(|_| Reply::Text(answer.into()));
    for machine in [&mut daji, &mut hermes] {
        model.serve(machine);
        machine.configure("model.key_env", "''");
        machine.configure("spokesperson", "'daji'");
        bots.serve(machine, "wecom");
        machine.add_config(&format!(
            "[digest]\ntime_zone = 'Asia/Shanghai'\nowner = 'hermes'\nstandby = 'daji'\n\
             [[digest.sources]]\nurl = '{}'\ngrade = 'official'\n\
             [[digest.sources]]\nurl = '{}'\nname = 'Blog'",
            site.url("/city"),
            site.url("/blog")
        ));
        wake(machine, at(0, 20, 0));
    }

    let (mut city, mut blog, mut titles) = (Vec::new(), Vec::new(), Vec::new());
    for day in 1..=7 {
        let dawn = at(day, 6, 0).to_utc();
        let (notice, post) = (format!("City opens bridge {day}"), format!("A walk in park {day}"));
        city.push(site.story(&notice, dawn));
        blog.push(site.story(&post, dawn));
        // The blog retells the city's news of today and of yesterday.
        blog.push(site.story(&format!("{notice} | Blog"), dawn));
        blog.extend(
            (day > 1).then(|| site.story(&format!("The city opens bridge {}", day - 1), dawn)),
        );
        titles.extend([notice, post]);
        site.put("/city", rss(&city));
        if (2..=4).contains(&day) {
            site.fail("/blog", 503)
        } else {
            site.put("/blog", rss(&blog))
        };
        if day == 6 {
            hermes.lose(|name| name.starts_with("index.db"));
        }
        let wakings = match day {
            // The owner sleeps in, and the standby takes over.
            3 => [(&daji, 8, 0), (&daji, 8, 31), (&hermes, 11, 0), (&daji, 11, 5)],
            // Both sleep in.
            5 => [(&daji, 11, 0), (&hermes, 11, 1), (&hermes, 11, 2), (&daji, 11, 40)],
            _ => [(&hermes, 8, 0), (&daji, 8, 0), (&hermes, 8, 20), (&daji, 8, 40)],
        };
        wakings
            .into_iter()
            .for_each(|(machine, hour, minute)| wake(machine, at(day, hour, minute)));
    }

    let author = |day| if day == 3 { "daji" } else { "hermes" };
    let expected = (1..=7).map(|day| format!("2025060{}-digest-0800-01-{}", day + 1, author(day)));
    assert_eq!(handoffs(&world), expected.collect::<Vec<_>>());
    let text =
        |day| world.text(&format!("digests/digest-2025060{}-0800-{}.md", day + 1, author(day)));
    let digests: Vec<_> = (1..=7).map(text).collect();
    for (day, digest) in (1..).zip(&digests) {
        assert_eq!(digest.contains("Late: "), day == 3 || day == 5, "{digest}");
        assert_eq!(digest.contains("Blog: **failed**"), (2..=4).contains(&day), "{digest}");
        assert!(digest.contains("This one matters most."), "{digest}");
    }
    let pushed = bots.messages("wecom").concat();
    assert_eq!(pushed.matches("Daily digest").count(), 7);
    for week in [digests.concat(), pushed] {
        let week = week.to_lowercase();
        for title in &titles {
            assert_eq!(week.matches(&title.to_lowercase()).count(), 1, "{title} in {week}");
        }
        assert!(!week.contains("million") && !week.contains("made-up"), "{week}");
    }
}

fn schedule(cron: &str, zone: &str) -> String {
    format!(
        "[[schedules]]\nname = 'check'\ncron = '{cron}'\ntime_zone = '{zone}'\ntext = '1 1 ok'\n"
    )
}

#[test]
fn a_period_fires_once_and_sleep_is_caught_up_once() {
    let world = World::folder();
    let (daji, _) = world.pair();
    daji.add_config(&schedule("0 9 * * *", "+08:00"));
    for time in [at(0, 10, 0), at(1, 8, 59), at(1, 9, 0), at(1, 9, 1)] {
        wake(&daji, time);
    }
    daji.lose(|name| name.starts_with("index.db"));
    wake(&daji, at(1, 9, 2));
    // Three days asleep, and then a clock that is set back.
    wake(&daji, at(4, 15, 0));
    wake(&daji, at(3, 15, 0));
    daji.lose(|name| name.contains(".db"));
    wake(&daji, at(4, 16, 0));
    assert_eq!(handoffs(&world), ["20250602-check-0900-01-daji", "20250605-check-0900-01-daji"]);
    assert!(!world.text("20250602-check-0900-01-daji-pending.md").contains("Late"));
    assert!(
        world.text("20250605-check-0900-01-daji-pending.md").contains("due at 2025-06-05 09:00")
    );
}

#[test]
fn a_change_of_the_clocks_neither_skips_nor_doubles_a_period() {
    for (cron, start) in
        [("30 2 * * *", "2025-03-09T05:00:00Z"), ("30 1 * * *", "2025-11-02T04:00:00Z")]
    {
        let world = World::folder();
        let (daji, _) = world.pair();
        daji.add_config(&schedule(cron, "America/New_York"));
        let start = DateTime::parse_from_rfc3339(start).unwrap();
        (0..8).for_each(|step| wake(&daji, start + TimeDelta::minutes(35 * step)));
        assert_eq!(handoffs(&world).len(), 1, "{cron}");
    }
}

#[test]
fn a_forged_file_does_not_pass_for_the_owners() {
    let world = World::folder();
    let (daji, _) = world.pair();
    daji.add_config(&(schedule("0 9 * * *", "+08:00") + "owner = 'hermes'\nstandby = 'daji'"));
    let name = "20250602-check-0900-01-hermes-pending.md";
    world.put(&format!("shared/handoffs/{name}"), crate::support::by_hand(name, "", "Not hermes"));
    [at(1, 8, 0), at(1, 9, 0), at(1, 9, 29)].into_iter().for_each(|time| wake(&daji, time));
    assert_eq!(world.paths("-daji-pending.md"), [""; 0]);
    wake(&daji, at(1, 9, 31));
    assert_eq!(world.paths("-daji-pending.md").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_running_worker_keeps_time() {
    let simulation = Simulation::new(Options::default());
    let (daji, hermes) = simulation.pair().await;
    let config = std::fs::read_to_string(daji.home.config_path()).unwrap();
    std::fs::write(daji.home.config_path(), config + &schedule("0 21,22 * * *", "+08:00")).unwrap();
    simulation.until(hour(-1.5)).await;
    assert_eq!(hermes.runs(), 2);
    for (time, due) in [("2100", hour(-3.0)), ("2200", hour(-2.0))] {
        let uploads = simulation.uploads(&format!("20260629-check-{time}-01-daji-pending.md"));
        let delay = (uploads[0] - due.to_utc()).to_std().unwrap_or(Duration::MAX);
        assert!(uploads.len() == 1 && delay < minutes(1), "{uploads:?}");
    }
}

#[test]
fn mistakes_in_a_schedule_are_named() {
    for (tables, cause) in [
        (schedule("8:00", "UTC"), "no cron line"),
        (schedule("0 8 * * *", "Beijing"), "not a time zone"),
        (schedule("0 8 * * *", "UTC").repeat(2), "is taken"),
    ] {
        let world = World::folder();
        let daji = world.join("daji");
        daji.add_config(&tables);
        assert!(daji.fails(&["status"]).contains(cause), "{cause}");
    }
}
