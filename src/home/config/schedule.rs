//! `[[schedules]]`: tasks that recur.

use std::collections::HashSet;
use std::time::Duration;

use croner::Cron;
use jiff::tz::TimeZone;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::protocol::{AgentName, Label};

/// The name of the digest's own schedule.
pub const DIGEST: &str = "digest";

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScheduleConfig {
    /// Goes into its tasks' ids.
    pub name: Label,
    pub cron: Times,
    #[serde(default)]
    pub time_zone: Zone,
    /// Whose worker sends it. Without one, this agent's.
    pub owner: Option<AgentName>,
    /// Whose worker sends it if the owner's has not after `grace`.
    pub standby: Option<AgentName>,
    #[serde(default = "usual_grace", with = "humantime_serde")]
    pub grace: Duration,
    pub text: String,
    pub to: Option<AgentName>,
    pub role: Option<Label>,
    pub workspace: Option<Label>,
    #[serde(default)]
    pub evidence: bool,
}

/// Two schedules with one name would take each other's periods for served.
pub(super) fn distinct<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Vec<ScheduleConfig>, D::Error> {
    let schedules = Vec::<ScheduleConfig>::deserialize(from)?;
    let mut names = HashSet::from([DIGEST]);
    match schedules.iter().find(|schedule| !names.insert(schedule.name.as_str())) {
        Some(twin) => Err(D::Error::custom(format!(
            "the schedule name `{}` is taken; choose another",
            twin.name
        ))),
        None => Ok(schedules),
    }
}

pub(super) fn usual_grace() -> Duration {
    Duration::from_secs(30 * 60)
}

/// A cron line, or `off`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Times(pub Option<Cron>);

impl TryFrom<String> for Times {
    type Error = String;

    fn try_from(line: String) -> Result<Self, String> {
        let advice = "give minute, hour, day, month and weekday, as in \"0 8 * * *\", or \"off\"";
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["off"] => Ok(Self(None)),
            // A sixth field would be seconds, and a period is no shorter than a minute.
            [_] | [_, _, _, _, _] => match line.trim().parse() {
                Ok(cron) => Ok(Self(Some(cron))),
                Err(cause) => Err(format!("`{line}` is no cron line ({cause}); {advice}")),
            },
            _ => Err(format!("`{line}` is no cron line; {advice}")),
        }
    }
}

/// A time zone. By default it is the machine's, which is looked up only when it is needed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Zone(Option<TimeZone>);

impl Zone {
    pub fn get(&self) -> TimeZone {
        self.0.clone().unwrap_or_else(TimeZone::system)
    }
}

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let zone = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name.trim());
        zone.map(|zone| Self(Some(zone))).map_err(|_| {
            format!("`{name}` is not a time zone; give one such as Asia/Shanghai, UTC or +08:00")
        })
    }
}
