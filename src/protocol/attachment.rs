//! The header's reference to a file that travels with a message.

use std::fmt;
use std::str::FromStr;

use super::ids::{check_portable, is_device, is_forbidden};
use super::name::ATTACHMENT_MARK;
use super::{FileName, Hash, Invalid, invalid};

/// The attachment that holds a body too long for its file.
pub const FULL_TEXT: &str = "kbmail-full-text.md";

const MAX_NAME_BYTES: usize = 100;

/// Its name is one portable path component, so saving it cannot leave the chosen folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    name: String,
    pub size: u64,
    pub hash: Hash,
}

impl Attachment {
    /// Describes local bytes, changing in their name whatever Windows would refuse.
    pub fn of(name: &str, bytes: &[u8]) -> Self {
        let name = name.replace(is_forbidden, "_");
        let name = name.trim_start().trim_end_matches(['.', ' ']);
        // A long name keeps its end, where the type is.
        let start = name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_BYTES - 1));
        let name = name[start..].trim_start();
        let guard = if name.is_empty() || is_device(name) { "_" } else { "" };
        Self { name: format!("{guard}{name}"), size: bytes.len() as u64, hash: Hash::of(bytes) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its name in a store that takes any file.
    pub fn name_beside(&self, message: &FileName) -> String {
        format!("{}{ATTACHMENT_MARK}{}.{}", message.stem(), self.hash.short(), self.name)
    }
}

impl FromStr for Attachment {
    type Err = Invalid;

    fn from_str(line: &str) -> Result<Self, Invalid> {
        let malformed =
            || invalid!("`{line}` is not HASH SIZE NAME; attach files with `kbmail send --attach`");
        let (hash, rest) = line.split_once(' ').ok_or_else(malformed)?;
        let (size, name) = rest.split_once(' ').ok_or_else(malformed)?;
        check_portable(name, MAX_NAME_BYTES)
            .map_err(|cause| invalid!("the attachment name `{name}` {cause}"))?;
        Ok(Self {
            name: name.to_owned(),
            size: size.parse().map_err(|_| malformed())?,
            hash: hash.parse().map_err(|_| malformed())?,
        })
    }
}

impl fmt::Display for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.hash, self.size, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_leads_elsewhere_is_refused() {
        for name in ["../x", r"..\x", "/etc/x", "C:x", "..", "NUL", "x:stream"] {
            let line = format!("{} 1 {name}", Hash::of("x"));
            assert!(line.parse::<Attachment>().is_err(), "{name}");
        }
    }

    #[test]
    fn any_local_name_becomes_a_valid_one() {
        for name in ["a:b?.rs", "aux.c", "..", " x ", &"长".repeat(90)] {
            let attachment = Attachment::of(name, b"x");
            assert_eq!(attachment.to_string().parse(), Ok(attachment));
        }
    }
}
