//! All of a message's attachments as one Markdown file, for a store that refuses most types.
//!
//! Text stays text, so a long report can be read in the IMA app. Anything else is Base64.

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};

use super::name::ATTACHMENT_MARK;
use super::{Attachment, FileName, Hash, Part};

const OPENING: &str = "<!-- kbmail ";

pub fn name(message: &FileName, attachments: &[Attachment]) -> String {
    let hashes: String = attachments.iter().map(|a| a.hash.to_string()).collect();
    format!("{}{ATTACHMENT_MARK}{}.md", message.stem(), Hash::of(hashes).short())
}

pub fn pack(parts: &[Part]) -> Vec<u8> {
    let section = |part: &Part| {
        let (form, content) = match str::from_utf8(&part.bytes) {
            Ok(text) if !text.contains('\0') => ("text", text.to_owned()),
            _ => ("base64", BASE64.encode(&part.bytes)),
        };
        format!("{OPENING}{form} {} {} -->\n{content}\n", content.len(), part.attachment.name())
    };
    parts.iter().map(section).collect::<String>().into_bytes()
}

/// The contents in order, for the caller to check against their hashes.
pub fn unpack(bundle: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut rest = str::from_utf8(bundle).ok()?;
    let mut contents = Vec::new();
    while !rest.is_empty() {
        let (line, after) = rest.split_once('\n')?;
        let mut words = line.strip_prefix(OPENING)?.split(' ');
        let (form, length) = (words.next()?, words.next()?.parse().ok()?);
        let (content, after) = after.split_at_checked(length)?;
        contents.push(match form {
            "text" => content.into(),
            _ => BASE64.decode(content).ok()?,
        });
        rest = after.strip_prefix('\n')?;
    }
    Some(contents)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contents_come_back_whatever_they_hold() {
        let contents = [&b"<!-- kbmail text 1 x -->\r\n"[..], b"", b"\xff\0PK", "中文".as_bytes()];
        let parts = contents.map(|bytes| Part::new("a b.bin", bytes.to_vec()));
        let bundle = pack(&parts);
        assert_eq!(unpack(&bundle).unwrap(), contents);
        assert_eq!(unpack(&bundle[..bundle.len() - 2]), None);
    }
}
