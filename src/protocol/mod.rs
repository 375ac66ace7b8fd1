//! The file format: names, headers, statuses and signatures. Nothing here does I/O.

mod attachment;
pub mod bundle;
mod card;
mod draft;
mod header;
mod ids;
mod key;
mod marker;
mod memory;
mod message;
mod name;
mod permission;
mod status;
mod terms;
mod text;
mod time;

pub use attachment::{Attachment, FULL_TEXT};
pub use card::{Card, Offer};
pub use draft::{Draft, Part, Sealed};
pub use header::Header;
pub use ids::{AgentName, Hash, Label, Round, TaskId};
pub use key::{PublicKey, SecretKey, is_signed};
pub use marker::Marker;
pub use memory::{Layer, Memory, MemoryName};
pub use message::{Message, title_of};
pub use name::{FileName, Kind, plain, untwinned};
pub use permission::{Grant, Request};
pub use status::Status;
pub use terms::{DEFAULT_ROLE, Fallback, TaskRef, Terms};
pub use text::{decode, normalise};
pub use time::Timestamp;

/// A message is smaller than this, measured as UTF-8 with LF line ends.
pub const SIZE_LIMIT: usize = 2048;

/// No encoding or line ending makes a message within [`SIZE_LIMIT`] larger than this on disk.
pub const RAW_SIZE_LIMIT: u64 = 16 * 1024;

/// Why a name or a file breaks the protocol, worded for the person who has to fix it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

macro_rules! invalid {
    ($($words:tt)*) => { $crate::protocol::Invalid(format!($($words)*)) };
}
use invalid;

impl Invalid {
    pub fn oversized(bytes: u64) -> Self {
        invalid!(
            "it is {bytes} bytes, and a file must be under 2,048; shorten it, or use `kbmail send \
             --file`, which attaches long text"
        )
    }
}
