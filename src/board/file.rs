//! What is known about one file, and what it counts for.

use std::fmt;

use crate::protocol::{FileName, Hash, Message};

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub name: FileName,
    /// `None` while only the name has been seen.
    pub body: Option<Body>,
    pub arrival: Arrival,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Body {
    pub message: Message,
    pub proof: Proof,
}

/// What the signature shows, strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proof {
    /// Signed by the key that this machine trusts for the sender.
    Signed,
    /// Signed by an earlier key of the sender's, before that was revoked.
    Retired,
    Unsigned,
    /// Signed, in the name of a sender for whom this machine trusts no key.
    UnknownKey,
    /// Signed by an earlier key of the sender's, which a thief may have had by then.
    Revoked,
    /// Signed, but not by the sender's trusted key, or not for this text, name and mailbox.
    Forged,
}

/// How a file came to be known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arrival {
    /// It was in the folder before the mailbox was.
    History,
    /// Found while catching up, in a partial listing: other files of its task may be unseen.
    Partial,
    /// Found while catching up, along with the rest of its task.
    Backlog,
    Fresh,
}

impl File {
    pub fn message(&self) -> Option<&Message> {
        self.body.as_ref().map(|body| &body.message)
    }

    pub fn hash(&self) -> Option<Hash> {
        self.message().map(|message| message.hash)
    }

    /// The hash of the file that this one answers or follows.
    pub fn re(&self) -> Option<Hash> {
        self.message()?.re
    }

    pub fn proof(&self) -> Option<Proof> {
        self.body.as_ref().map(|body| body.proof)
    }

    pub fn is_signed(&self) -> bool {
        matches!(self.proof(), Some(Proof::Signed | Proof::Retired))
    }

    /// Whether it is signed by a key that has not been revoked since.
    pub fn is_in_force(&self) -> bool {
        self.proof() == Some(Proof::Signed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Counts,
    /// Genuine, but overtaken: kept and shown, and decides nothing.
    Late,
    Unread,
    /// It would count if the owner approved it.
    Held(Hold),
    Denied,
    History,
    /// Genuine, but what it answers has not arrived, or its writer had no say in the matter.
    Stray,
    Forged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Unsigned,
    UnknownKey,
    Revoked,
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Counts => "counts",
            Self::Late => "late",
            Self::Unread => "unread",
            Self::Held(_) => "held",
            Self::Denied => "denied",
            Self::History => "history",
            Self::Stray => "stray",
            Self::Forged => "forged",
        })
    }
}
