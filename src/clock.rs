//! The wall clock, passed in so that a test can run a day in a second.

use std::time::Duration;

use chrono::{DateTime, FixedOffset, Local, Utc};
use tokio::time::Instant;

#[derive(Clone, Copy, Debug)]
pub enum Clock {
    System,
    /// Follows tokio's timer, which a test can pause and advance.
    Simulated {
        origin: DateTime<FixedOffset>,
        started: Instant,
    },
}

impl Clock {
    pub fn starting_at(origin: DateTime<FixedOffset>) -> Self {
        Self::Simulated { origin, started: Instant::now() }
    }

    pub fn now(&self) -> DateTime<Utc> {
        match self {
            Self::System => Utc::now(),
            Self::Simulated { origin, started } => origin.to_utc() + started.elapsed(),
        }
    }

    pub fn local(&self) -> DateTime<FixedOffset> {
        self.localise(self.now())
    }

    pub fn localise(&self, time: DateTime<Utc>) -> DateTime<FixedOffset> {
        match self {
            Self::System => time.with_timezone(&Local).fixed_offset(),
            Self::Simulated { origin, .. } => time.with_timezone(origin.offset()),
        }
    }

    /// Zero for a time that has passed.
    pub fn until(&self, time: DateTime<Utc>) -> Duration {
        (time - self.now()).to_std().unwrap_or_default()
    }

    /// The distance to a time recorded earlier. If the clock has since been set back, that
    /// distance still counts as time passed, so that no wait outlasts the correction.
    pub fn since(&self, time: DateTime<Utc>) -> Duration {
        (self.now() - time).abs().to_std().unwrap_or_default()
    }
}
