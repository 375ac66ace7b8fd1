//! `archive_after`: a time, or `"never"`.

use std::time::Duration;

use serde::de::{Deserialize, Deserializer, Error};

pub const DEFAULT: Option<Duration> = Some(Duration::from_secs(7 * 24 * 3600));

pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    match &*String::deserialize(from)? {
        "never" => Ok(None),
        time => humantime::parse_duration(time)
            .map(Some)
            .map_err(|_| D::Error::custom(r#"give a time such as "7d", or "never""#)),
    }
}
