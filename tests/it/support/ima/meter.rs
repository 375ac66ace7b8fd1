//! The throttle, the daily quotas, and the counters that tests read.

use std::collections::{BTreeMap, VecDeque};

use chrono::{DateTime, TimeDelta, Utc};

use super::reply::{ACTION_LIMIT, DAILY_LIMIT, THROTTLED};
use super::{Options, Probe};

#[derive(Default)]
pub struct Counters {
    pub by_action: BTreeMap<&'static str, u32>,
    pub api_calls: u32,
    pub refusals: u32,
    pub violations: Vec<String>,
}

impl Counters {
    pub fn of(&self, action: &str) -> u32 {
        self.by_action.get(action).copied().unwrap_or(0)
    }
}

/// What the account has spent. It runs with no limit set too, since a test may set one later.
#[derive(Default)]
pub struct Meter {
    last_minute: VecDeque<DateTime<Utc>>,
    day: i64,
    calls_today: u32,
    today_by_action: BTreeMap<&'static str, u32>,
}

impl Meter {
    /// Charges one call, or gives the code that refuses it.
    pub fn charge(
        &mut self,
        action: &'static str,
        now: DateTime<Utc>,
        options: &Options,
    ) -> Result<(), i64> {
        self.advance(now, options);
        if reached(self.last_minute.len() as u32, options.calls_per_minute) {
            return Err(THROTTLED);
        }
        self.last_minute.push_back(now);

        if reached(self.calls_today, options.calls_per_day) {
            return Err(DAILY_LIMIT);
        }
        self.calls_today += 1;

        let quota = match action {
            "get_knowledge_list" => options.listings_per_day,
            "get_media_info" => options.downloads_per_day,
            "search_knowledge" => options.searches_per_day,
            _ => None,
        };
        let cap = match probe(action, options) {
            Probe::Capped(cap) => Some(cap),
            _ => None,
        };
        let spent = self.today_by_action.entry(action).or_default();
        if reached(*spent, quota) || reached(*spent, cap) {
            return Err(ACTION_LIMIT);
        }
        *spent += 1;
        Ok(())
    }

    fn advance(&mut self, now: DateTime<Utc>, options: &Options) {
        let minute_ago = now - TimeDelta::minutes(1);
        let expired = self.last_minute.partition_point(|&at| at <= minute_ago);
        self.last_minute.drain(..expired);

        let local = now.timestamp() + i64::from(options.quota_reset_offset_hours) * 3600;
        let day = local.div_euclid(24 * 3600);
        if day != self.day {
            self.day = day;
            self.calls_today = 0;
            self.today_by_action.clear();
        }
    }
}

pub fn probe(action: &str, options: &Options) -> Probe {
    match action {
        "search_knowledge_base" => options.count,
        "check_repeated_names" => options.names,
        "search_knowledge" => options.search,
        _ => Probe::Fresh,
    }
}

fn reached(spent: u32, limit: Option<u32>) -> bool {
    limit.is_some_and(|limit| spent >= limit)
}
