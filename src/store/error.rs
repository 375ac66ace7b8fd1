//! What can go wrong in a store, sorted by what the caller does about it.

use chrono::{DateTime, FixedOffset};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The store as a whole is out of reach, and may come back by itself.
    #[error("{0}")]
    Offline(String),
    /// It answered, with a fault that may pass.
    #[error("{0}")]
    Unavailable(String),
    #[error(
        "IMA's daily quota of {what} is used up until {}; kbmail carries on by itself then",
        until.format("%F %R")
    )]
    Quota { what: &'static str, until: DateTime<FixedOffset> },
    /// Nothing will work until the owner acts.
    #[error("{0}")]
    NeedsOwner(String),
    /// The store will never take this request.
    #[error("{0}")]
    Refused(String),
    /// This file cannot be read or written now. Others can.
    #[error("{0}")]
    File(String),
    #[error("it is {0} bytes, which is too large")]
    TooLarge(u64),
    /// Our own records failed us.
    #[error("{0:#}")]
    Local(#[from] anyhow::Error),
}
