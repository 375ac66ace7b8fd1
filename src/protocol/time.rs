//! `created_at`, as people write it.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, SecondsFormat, SubsecRound};

use super::{Invalid, invalid};

/// A time for people to read. Nothing is decided by it, so a missing zone does no harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timestamp {
    Zoned(DateTime<FixedOffset>),
    Unzoned(NaiveDateTime),
}

impl Timestamp {
    /// Seconds since 1970, for sorting. Every machine has to agree, so no zone means Beijing.
    pub fn seconds(self) -> i64 {
        match self {
            Self::Zoned(time) => time.timestamp(),
            Self::Unzoned(time) => time.and_utc().timestamp() - 8 * 3600,
        }
    }
}

impl From<DateTime<FixedOffset>> for Timestamp {
    fn from(time: DateTime<FixedOffset>) -> Self {
        Self::Zoned(time.trunc_subsecs(0))
    }
}

impl FromStr for Timestamp {
    type Err = Invalid;

    fn from_str(typed: &str) -> Result<Self, Invalid> {
        if let Ok(time) = DateTime::parse_from_rfc3339(typed) {
            return Ok(Self::Zoned(time));
        }
        parse_loosely(typed).ok_or_else(|| {
            invalid!(
                "`{typed}` is not a date that reads only one way; write it year first, as in \
                 2026-06-30 09:00"
            )
        })
    }
}

/// Reads a date that can mean only one day, then an optional time and zone.
fn parse_loosely(typed: &str) -> Option<Timestamp> {
    const DATES: [&str; 7] = [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y.%m.%d",
        "%Y 年 %m 月 %d 日",
        "%Y%m%d",
        "%B %d, %Y",
        "%d %B %Y",
    ];
    const TIMES: [&str; 9] = [
        "%I:%M:%S %p",
        "%I:%M %p",
        "%p %I:%M:%S",
        "%p %I:%M",
        "%H:%M:%S%.f",
        "%H:%M",
        "%H 时 %M 分 %S 秒",
        "%H 时 %M 分",
        "%H 点 %M 分",
    ];
    let typed = typed.replace('：', ":").replace("上午", "AM").replace("下午", "PM");
    let typed = match typed.split_whitespace().collect::<Vec<_>>()[..] {
        [day] if day.len() == 8 && day.bytes().all(|b| b.is_ascii_digit()) => {
            format!("{}-{}-{}", &day[..4], &day[4..6], &day[6..])
        }
        // As `date` prints it.
        [_, month, day, time, zone, year] if time.contains(':') && year.len() == 4 => {
            format!("{day} {month} {year} {time} {zone}")
        }
        _ => typed,
    };
    let read = |format: &&str| {
        let (date, rest) = NaiveDate::parse_and_remainder(&typed, format).ok()?;
        (1970..=9999).contains(&chrono::Datelike::year(&date)).then_some((date, rest))
    };
    let (date, rest) = DATES.iter().find_map(read).or_else(|| {
        match ["%m/%d/%Y", "%d/%m/%Y"].each_ref().map(read) {
            [Some(one), Some(other)] => (one == other).then_some(one),
            [one, other] => one.or(other),
        }
    })?;
    let rest = rest.trim_start_matches(['T', ' ', ',']);
    if rest.is_empty() {
        return Some(Timestamp::Unzoned(date.into()));
    }
    let (time, zone) = TIMES
        .iter()
        .find_map(|format| chrono::NaiveTime::parse_and_remainder(rest, format).ok())?;
    let time = date.and_time(time);
    let zone = zone.trim().trim_start_matches("UTC").trim_start_matches("GMT");
    let zone =
        if zone.len() == 2 { zone.replace('+', "+0").replace('-', "-0") } else { zone.to_owned() };
    // A zone's name, such as CST, stands for several offsets, so only a number is taken.
    let zoned = DateTime::parse_from_str(&format!("{time} {zone}"), "%F %T%.f %#z");
    Some(zoned.map_or(Timestamp::Unzoned(time), Timestamp::Zoned))
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Zoned(time) => f.write_str(&time.to_rfc3339_opts(SecondsFormat::Secs, false)),
            Self::Unzoned(time) => time.format("%Y-%m-%dT%H:%M:%S").fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_people_type() {
        for (typed, read) in [
            ("2026-06-30 09:00 +0800", "2026-06-30T09:00:00+08:00"),
            ("2026-06-30T09:00+08:00", "2026-06-30T09:00:00+08:00"),
            ("2026-06-30T01:00:00.5Z", "2026-06-30T01:00:00+00:00"),
            ("2026-06-30 09:00:00 CST", "2026-06-30T09:00:00"),
            ("2026/6/30 9:00", "2026-06-30T09:00:00"),
            ("2026年6月30日 下午3：05", "2026-06-30T15:05:00"),
            ("2026 年 6 月 30 日 9时30分", "2026-06-30T09:30:00"),
            ("June 30, 2026 9:00 PM", "2026-06-30T21:00:00"),
            ("Tue Jun 30 09:00:00 CST 2026", "2026-06-30T09:00:00"),
            ("6/30/2026 9:00 AM", "2026-06-30T09:00:00"),
            ("2026-06-30 09:00 UTC+8", "2026-06-30T09:00:00+08:00"),
            ("20260630", "2026-06-30T00:00:00"),
        ] {
            assert_eq!(typed.parse::<Timestamp>().expect(typed).to_string(), read);
        }
    }

    #[test]
    fn refuses_what_reads_two_ways_or_none() {
        for typed in ["06/07/2026", "06-07-26", "6.7.2026", "2026-02-30", "today"] {
            assert!(typed.parse::<Timestamp>().is_err(), "{typed}");
        }
    }
}
