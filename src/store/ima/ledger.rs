//! What this home has spent of IMA's quotas, shared by all of its processes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::Settings;
use crate::clock::Clock;
use crate::database::{Commit, Database, Records};
use crate::store::{Error, Result};

/// Nobody knows for sure when quotas reset, so a refused one is tried again after this long, and
/// then at longer and longer intervals.
const RETRY: TimeDelta = TimeDelta::hours(1);
const LEARNED_FOR: TimeDelta = TimeDelta::days(7);
const THROTTLE: Duration = Duration::from_secs(61);
/// An account is throttled at about 50 calls a minute, so each of two machines keeps below half.
const BURST: usize = 24;
const PACES_A_MINUTE: u32 = 51;
const DAY: i64 = 24 * 3600;
const BEIJING: i64 = 8 * 3600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Quota {
    /// Every call, whatever else it counts as.
    Calls,
    Listings,
    Downloads,
    Searches,
    Counts,
    NameChecks,
    Writes,
}

impl Quota {
    pub fn words(self) -> &'static str {
        match self {
            Self::Calls => "calls",
            Self::Listings => "listings",
            Self::Downloads => "downloads",
            Self::Searches => "searches",
            Self::Counts => "base look-ups",
            Self::NameChecks => "name checks",
            Self::Writes => "writes",
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Book {
    /// Days since 1970, in Beijing.
    day: i64,
    accounts: BTreeMap<Quota, Account>,
    next_call: DateTime<Utc>,
    /// When the calls of the last minute were made.
    turns: Vec<DateTime<Utc>>,
    /// Digests of the keys that IMA rejected.
    rejected: Vec<String>,
    /// Why no call may be made until the owner has acted.
    stopped: Option<String>,
    /// Failures in a row that only the owner or IMA can mend: how many, when and why.
    failures: BTreeMap<Quota, (u32, DateTime<Utc>, String)>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Account {
    spent: u32,
    refusals: i32,
    /// The lower limit that a refusal taught, and when.
    learned: Option<(u32, DateTime<Utc>)>,
    /// When to find out whether the learned limit still holds.
    retry_at: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Usage {
    pub quota: Quota,
    pub spent: u32,
    pub limit: u32,
    pub left: u32,
    /// Whether the limit comes from a refusal, and not from the config.
    pub learned: bool,
}

pub struct Ledger {
    pub(super) database: Arc<Database>,
    pub(super) clock: Clock,
    pub(super) settings: Settings,
    pub(super) pace: Duration,
}

impl Ledger {
    /// Books one call, and gives how long to wait for its turn.
    pub(super) fn spend(&self, quota: Quota) -> Result<Duration> {
        self.change(|book| {
            if let Some(reason) = &book.stopped {
                return Err(Error::NeedsOwner(reason.clone()));
            }
            if let Some((3.., at, cause)) = book.failures.get(&quota)
                && self.clock.now() - *at < RETRY
            {
                return Err(Error::Unavailable(cause.clone()));
            }
            for charged in [Quota::Calls, quota] {
                let reserved = charged == Quota::Calls && quota != Quota::Writes;
                self.admit(charged, book.accounts.entry(charged).or_default(), reserved)?;
            }
            for charged in [Quota::Calls, quota] {
                book.accounts.entry(charged).or_default().spent += 1;
            }
            let after_burst = book
                .turns
                .iter()
                .rev()
                .nth(BURST - 1)
                .map(|&turn| turn + self.pace * PACES_A_MINUTE);
            let wait = self.clock.until(book.next_call.max(after_burst.unwrap_or_default()));
            // No honest turn is that far off; the clock must have been set back.
            let wait =
                if wait > THROTTLE + self.pace * PACES_A_MINUTE { Duration::ZERO } else { wait };
            let turn = self.clock.now() + wait;
            book.turns
                .retain(|&earlier| earlier <= turn && earlier + self.pace * PACES_A_MINUTE > turn);
            book.turns.push(turn);
            book.next_call = turn + self.pace;
            Ok(wait)
        })?
    }

    /// Fails as a call of this kind would for lack of quota.
    pub fn check(&self, quota: Quota) -> Result<()> {
        self.change(|book| self.admit(quota, book.accounts.entry(quota).or_default(), false))?
    }

    fn admit(&self, quota: Quota, account: &mut Account, reserved: bool) -> Result<()> {
        let usable = |limit: u32| if reserved { limit - reserve(limit) } else { limit };
        let now = self.clock.now();
        if account.spent >= usable(self.configured(quota)) {
            return Err(self.exhausted(quota, self.reset()));
        }
        match account.learned {
            Some((limit, _)) if account.retry_at.is_none() && account.spent >= limit => {
                account.retry_at = Some(now + RETRY)
            }
            Some((limit, _)) if account.retry_at.is_none() && account.spent >= usable(limit) => {
                return Err(self.exhausted(quota, self.reset()));
            }
            _ => {}
        }
        match account.retry_at {
            Some(retry_at) if retry_at > now => {
                Err(self.exhausted(quota, retry_at.min(self.reset())))
            }
            _ => Ok(()),
        }
    }

    /// A call that gets through after a refusal shows that the limit has lifted.
    pub(super) fn succeeded(&self, quota: Quota) -> Result<()> {
        self.change(|book| {
            book.failures.remove(&quota);
            for charged in [Quota::Calls, quota] {
                let account = book.accounts.entry(charged).or_default();
                if account.retry_at.take().is_some() {
                    account.learned = None;
                }
            }
        })
    }

    /// Gives back what a failed call took, so that an outage does not use up the day's downloads.
    pub(super) fn refund(&self, quota: Quota) -> Result<()> {
        self.change(|book| {
            let account = book.accounts.entry(quota).or_default();
            account.spent = account.spent.saturating_sub(1);
        })
    }

    pub(super) fn refused(&self, quota: Quota) -> Result<Error> {
        let now = self.clock.now();
        self.change(|book| {
            let account = book.accounts.entry(quota).or_default();
            account.spent = account.spent.saturating_sub(1);
            // The owner's other tools may have had the rest, so one bad day teaches only so much.
            let floor = self.configured(quota).min(self.settings.calls) / 5;
            account.learned = Some((account.spent.max(floor), now));
            account.refusals += 1;
            let retry_at = *account.retry_at.insert(now + RETRY * account.refusals);
            self.exhausted(quota, retry_at.min(self.reset()))
        })
    }

    /// After a few such failures, calls of this kind are tried only hourly.
    pub(super) fn failed(&self, quota: Quota, cause: &str) -> Result<()> {
        self.change(|book| {
            let count = book.failures.get(&quota).map_or(1, |(count, ..)| count + 1);
            book.failures.insert(quota, (count, self.clock.now(), cause.to_owned()));
        })
    }

    pub(super) fn throttled(&self) -> Result<()> {
        self.change(|book| book.next_call = self.clock.now() + THROTTLE)
    }

    pub(super) fn reject_key(&self, digest: String) -> Result<()> {
        self.change(|book| book.rejected.push(digest))
    }

    pub(super) fn rejected_keys(&self) -> Result<Vec<String>> {
        Ok(self.book(&self.database.read())?.rejected)
    }

    pub(super) fn stop(&self, reason: &str) -> Result<()> {
        self.change(|book| book.stopped = Some(reason.to_owned()))
    }

    /// Forgets what stopped the calls, since the owner may have put it right.
    pub fn resume(&self) -> Result<()> {
        self.change(|book| (book.rejected, book.stopped, book.failures) = Default::default())
    }

    pub fn usage(&self, quota: Quota) -> Result<Usage> {
        let account =
            self.book(&self.database.read())?.accounts.get(&quota).copied().unwrap_or_default();
        let configured = self.configured(quota);
        let limit = account.learned.map_or(configured, |(limit, _)| limit.min(configured));
        let paused = account.retry_at.is_some_and(|retry_at| retry_at > self.clock.now());
        let left = if paused { 0 } else { limit.saturating_sub(account.spent) };
        Ok(Usage { quota, spent: account.spent, limit, left, learned: limit < configured })
    }

    /// The calls left for anything but sending.
    pub fn spare_calls(&self) -> Result<u32> {
        let usage = self.usage(Quota::Calls)?;
        Ok(usage.left.saturating_sub(reserve(usage.limit)))
    }

    /// The next midnight in Beijing.
    pub fn reset(&self) -> DateTime<Utc> {
        DateTime::UNIX_EPOCH + TimeDelta::seconds((self.today() + 1) * DAY - BEIJING)
    }

    fn today(&self) -> i64 {
        (self.clock.now().timestamp() + BEIJING).div_euclid(DAY)
    }

    fn configured(&self, quota: Quota) -> u32 {
        match quota {
            Quota::Listings => self.settings.listings,
            Quota::Downloads => self.settings.downloads,
            Quota::Searches => self.settings.searches,
            Quota::Calls => self.settings.calls,
            _ => u32::MAX,
        }
    }

    fn exhausted(&self, quota: Quota, until: DateTime<Utc>) -> Error {
        Error::Quota { what: quota.words(), until: self.clock.localise(until) }
    }

    fn book(&self, db: &rusqlite::Connection) -> anyhow::Result<Book> {
        let mut book: Book = db.record("ledger")?.unwrap_or_default();
        if book.day != self.today() {
            book.day = self.today();
            for (&quota, account) in &mut book.accounts {
                // Probes are rationed to stay below a limit on all calls, so none would ever test it.
                let growth = if quota == Quota::Calls { 2 } else { 1 };
                let learned =
                    account.learned.filter(|&(_, at)| self.clock.now() - at < LEARNED_FOR);
                let learned = learned.map(|(limit, at)| (limit.saturating_mul(growth), at));
                *account = Account { learned, ..Account::default() };
            }
        }
        Ok(book)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Book) -> T) -> Result<T> {
        Ok(self.database.write(Commit::Lazy, |db| {
            let mut book = self.book(db)?;
            let result = change(&mut book);
            db.set_record("ledger", &book)?;
            Ok(result)
        })?)
    }
}

/// The part of the day's calls that only sending may use.
fn reserve(limit: u32) -> u32 {
    limit / 10
}
