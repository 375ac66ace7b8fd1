//! What a handoff asks for besides its text. Each later round carries the terms on.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::header::HeaderWriter;
use super::{AgentName, Header, Invalid, Label, TaskId};

/// The role of a task that names none.
pub const DEFAULT_ROLE: &str = "general";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Terms {
    /// How long the round may run, which is also its lease.
    pub time_limit: Option<Duration>,
    /// How many tasks led to this one, each sent from the run of the last.
    pub hops: u32,
    pub role: Option<Label>,
    pub workspace: Option<Label>,
    /// The tasks that have to be done first.
    pub after: Vec<TaskRef>,
    /// Who may take the task over if its agent does not answer.
    pub fallback: Option<Fallback>,
    /// Whether each of the report's claims has to be borne out by a link.
    pub evidence: bool,
}

impl Terms {
    /// The time limit of a handoff that states none, and the one that ours state by default.
    pub const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(2 * 3600);
    /// As many as a header has room for.
    pub const MAX_AFTER: usize = 32;

    pub fn role_name(&self) -> &str {
        self.role.as_ref().map_or(DEFAULT_ROLE, Label::as_str)
    }

    pub fn lease(&self) -> Duration {
        self.time_limit.unwrap_or(Self::DEFAULT_TIME_LIMIT)
    }

    pub(super) fn read(header: &Header) -> Result<Self, Invalid> {
        Ok(Self {
            time_limit: header.optional::<humantime::Duration>("time_limit")?.map(Into::into),
            // People may use the word for a note of their own, which is no reason to refuse.
            hops: header.optional("hops").unwrap_or_default().unwrap_or_default(),
            role: header.optional("role")?,
            workspace: header.optional("workspace")?,
            after: header.list("after")?,
            fallback: header.optional("fallback")?,
            evidence: header.optional("evidence").unwrap_or_default().unwrap_or_default(),
        })
    }

    pub(super) fn write(&self, header: HeaderWriter) -> HeaderWriter {
        header
            .optional("time_limit", self.time_limit.map(humantime::format_duration))
            .optional("hops", (self.hops > 0).then_some(self.hops))
            .optional("role", self.role.as_ref())
            .optional("workspace", self.workspace.as_ref())
            .list("after", &self.after)
            .optional("fallback", self.fallback.as_ref())
            .optional("evidence", self.evidence.then_some(true))
    }
}

/// Another task: `ID`, or `ID@OPENER` if it is not by the opener of the one that cites it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskRef {
    pub id: TaskId,
    pub opener: Option<AgentName>,
}

impl FromStr for TaskRef {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Ok(match text.rsplit_once('@') {
            Some((id, opener)) => Self { id: id.parse()?, opener: Some(opener.parse()?) },
            None => Self { id: text.parse()?, opener: None },
        })
    }
}

impl fmt::Display for TaskRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(f)?;
        self.opener.iter().try_for_each(|opener| write!(f, "@{opener}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub enum Fallback {
    /// Whoever offers the task's role and workspace.
    Any,
    Agent(AgentName),
}

impl Fallback {
    pub fn includes(&self, agent: &AgentName) -> bool {
        match self {
            Self::Any => true,
            Self::Agent(name) => name == agent,
        }
    }
}

impl FromStr for Fallback {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.parse().map(|name: AgentName| match name.as_str() {
            "any" => Self::Any,
            _ => Self::Agent(name),
        })
    }
}

impl TryFrom<String> for Fallback {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("any"),
            Self::Agent(name) => name.fmt(f),
        }
    }
}
