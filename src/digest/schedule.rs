//! When a schedule's periods fall, and whether this machine has one to serve.

use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, TimeDelta, Utc};
use croner::Cron;
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::home::{DIGEST, ScheduleConfig, Times, Zone};
use crate::mailbox::{Mailbox, View};
use crate::protocol::{AgentName, TaskId};

const EVERY_MORNING: &str = "0 8 * * *";
/// A record this far ahead was made while the clock was wrong, and would silence the schedule.
const IMPLAUSIBLE: TimeDelta = TimeDelta::days(2);

#[derive(Clone)]
pub struct Schedule {
    pub name: String,
    /// What it sends, unless it is the digest's.
    pub task: Option<ScheduleConfig>,
    /// The owner, and the standby if there is one.
    pub keepers: Vec<AgentName>,
    cron: Cron,
    zone: TimeZone,
    /// How long this machine leaves a period to the owner.
    patience: Duration,
}

#[derive(Serialize, Deserialize)]
struct Progress {
    /// With other times it is another schedule, whose past periods were not missed.
    times: String,
    /// No period up to here is left to serve.
    settled: DateTime<Utc>,
    /// A period that the standby is waiting on, and since when by its own clock.
    noticed: Option<(DateTime<Utc>, DateTime<Utc>)>,
}

pub enum Turn {
    /// The latest period. Those before it that were missed are passed over.
    Due(DateTime<Utc>),
    Wait(Duration),
}

pub fn local(time: DateTime<Utc>, zone: &TimeZone) -> ZonedDateTime {
    jiff::Timestamp::from_second(time.timestamp())
        .unwrap_or_default()
        .to_zoned_datetime(zone.clone())
}

impl Schedule {
    /// Those of which this agent is the owner or the standby.
    pub fn all(view: &View) -> Vec<Self> {
        let (config, digest) = (&view.config, &view.config.digest);
        let new = |name: &str,
                   times: Times,
                   zone: &Zone,
                   keepers: [&Option<AgentName>; 2],
                   grace| {
            let owner = keepers[0].as_ref().unwrap_or(&config.name);
            let keepers: Vec<_> =
                [owner].into_iter().chain(keepers[1]).map(|it| view.viewer.resolve(it)).collect();
            let place = keepers.iter().position(|keeper| *keeper == config.name)?;
            let patience = if place == 0 { Duration::ZERO } else { grace };
            Some(Self {
                name: name.to_owned(),
                task: None,
                keepers,
                cron: times.0?,
                zone: zone.get(),
                patience,
            })
        };
        let daily = (!digest.sources.is_empty()).then(|| {
            let times = digest.cron.clone().unwrap_or_else(|| Times(EVERY_MORNING.parse().ok()));
            new(DIGEST, times, &digest.time_zone, [&digest.owner, &digest.standby], digest.grace)
        });
        let tasks = config.schedules.iter().filter_map(|it| {
            let schedule = new(
                it.name.as_str(),
                it.cron.clone(),
                &it.time_zone,
                [&it.owner, &it.standby],
                it.grace,
            )?;
            Some(Self { task: Some(it.clone()), ..schedule })
        });
        daily.flatten().into_iter().chain(tasks).collect()
    }

    /// The same on every machine, so that each can see whether the period has been served.
    pub fn id(&self, period: DateTime<Utc>) -> Result<TaskId> {
        Ok(self.spell(period, &format!("%Y%m%d-{}-%H%M", self.name)).parse()?)
    }

    pub fn spell(&self, time: DateTime<Utc>, format: &str) -> String {
        local(time, &self.zone).strftime(format).to_string()
    }

    pub fn turn(&self, mailbox: &Mailbox) -> Result<Turn> {
        let clock = mailbox.clock();
        let (now, here) = (clock.now(), local(clock.now(), &self.zone));
        let utc = |time: ZonedDateTime| DateTime::from_timestamp_secs(time.timestamp().as_second());
        let known = mailbox.schedule_record::<Progress>(&self.name)?;
        let progress =
            match known.filter(|it| it.times == self.times() && it.settled < now + IMPLAUSIBLE) {
                Some(progress) => progress,
                None => self.save(
                    mailbox,
                    DateTime::from_timestamp_secs(mailbox.configured_at()?).unwrap_or(now),
                    None,
                )?,
            };
        let latest = self.cron.find_previous_occurrence(&here, true).ok().and_then(utc);
        let next = self.cron.find_next_occurrence(&here, false).ok().and_then(utc);
        let until_next = next.map_or(Duration::MAX, |next| clock.until(next));
        let Some(latest) = latest.filter(|&latest| latest > progress.settled) else {
            return Ok(Turn::Wait(until_next));
        };
        if self.patience.is_zero() {
            return Ok(Turn::Due(latest));
        }
        // Counted from when the period was noticed, since the owner may have woken just now too.
        let (period, since) = match progress.noticed {
            Some(noticed) if noticed.0 == latest || clock.since(noticed.1) < 2 * self.patience => {
                noticed
            }
            _ => {
                self.save(mailbox, progress.settled, Some((latest, now))).map(|_| (latest, now))?
            }
        };
        Ok(match self.patience.saturating_sub(clock.since(since)) {
            Duration::ZERO => Turn::Due(period),
            left => Turn::Wait(left),
        })
    }

    pub fn settle(&self, mailbox: &Mailbox, period: DateTime<Utc>) -> Result<()> {
        self.save(mailbox, period, None).map(drop)
    }

    fn save(
        &self,
        mailbox: &Mailbox,
        settled: DateTime<Utc>,
        noticed: Option<(DateTime<Utc>, DateTime<Utc>)>,
    ) -> Result<Progress> {
        let progress = Progress { times: self.times(), settled, noticed };
        mailbox.set_schedule_record(&self.name, &progress).map(|()| progress)
    }

    fn times(&self) -> String {
        format!("{} {}", self.cron.as_str(), self.zone.iana_name().unwrap_or_default())
    }
}
