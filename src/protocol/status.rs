//! What a file says about its task.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use super::{Invalid, invalid};

/// Where one round has several reports, the one declared first here counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Done,
    Blocked,
    Failed,
    Rejected,
    Pong,
    Running,
    Pending,
    Open,
    Ping,
    Cancelled,
    Archived,
    Approved,
    Denied,
}

/// The word we write, then the Chinese words that people use for it.
const WORDS: [(Status, &[&str]); 13] = [
    (Status::Done, &["done", "完成", "已完成"]),
    (Status::Blocked, &["blocked", "阻塞", "受阻"]),
    (Status::Failed, &["failed", "失败"]),
    (Status::Rejected, &["rejected", "拒绝", "已拒绝"]),
    (Status::Pong, &["pong"]),
    (Status::Running, &["running", "进行中", "处理中"]),
    (Status::Pending, &["pending", "待处理", "待办"]),
    (Status::Open, &["open"]),
    (Status::Ping, &["ping"]),
    (Status::Cancelled, &["cancelled", "canceled", "取消", "已取消"]),
    (Status::Archived, &["archived", "归档", "已归档"]),
    (Status::Approved, &["approved"]),
    (Status::Denied, &["denied"]),
];

impl Status {
    /// The reports that can answer a handoff.
    pub const REPORTS: [Self; 4] = [Self::Done, Self::Blocked, Self::Failed, Self::Rejected];

    pub fn as_str(self) -> &'static str {
        WORDS[self as usize].1[0]
    }

    /// Whether a file with this status opens a round.
    pub fn is_handoff(self) -> bool {
        matches!(self, Self::Pending | Self::Open | Self::Ping)
    }

    /// Whether a file with this status ends a round.
    pub fn is_report(self) -> bool {
        self == Self::Pong || Self::REPORTS.contains(&self)
    }

    /// Whether the assignee writes it, about a handoff.
    pub fn is_reply(self) -> bool {
        self == Self::Running || self.is_report()
    }

    /// Whether the opener writes it, to end the task.
    pub fn is_closing(self) -> bool {
        matches!(self, Self::Cancelled | Self::Archived)
    }

    /// Whether it records an owner's decision on a held file.
    pub fn is_ruling(self) -> bool {
        matches!(self, Self::Approved | Self::Denied)
    }
}

impl FromStr for Status {
    type Err = Invalid;

    fn from_str(word: &str) -> Result<Self, Invalid> {
        WORDS
            .iter()
            .find(|(_, words)| words.iter().any(|known| known.eq_ignore_ascii_case(word)))
            .map(|&(status, _)| status)
            .ok_or_else(|| {
                invalid!(
                    "`{word}` is not a status; use pending, running, done, failed, blocked, \
                     rejected, cancelled or archived"
                )
            })
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_status_reads_back_from_its_word() {
        for (status, _) in WORDS {
            assert_eq!(status.as_str().parse(), Ok(status));
        }
    }
}
