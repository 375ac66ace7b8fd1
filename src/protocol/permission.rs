//! The header words with which a run asks for permission, and a person answers.

use strum::{Display, EnumString};

/// Marks a `blocked` report as a request, and says how the run that made it is confined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Request {
    Sandboxed,
    Unconfined,
}

/// Marks a handoff as a person's answer to the request that it cites.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Grant {
    /// That very action, one time.
    Once,
    /// That action, and free work in the workspace for the rest of the task.
    Task,
    Denied,
}
