//! The file that identifies a mailbox.

use super::header::HeaderWriter;
use super::{Hash, Header, Invalid, invalid};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marker {
    pub id: String,
    /// The files that were in the folder before it became a mailbox, sorted, in lower case.
    pub history: Vec<String>,
}

impl Marker {
    pub const NAME: &str = "kbmail.md";

    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let (header, body) = Header::split(text)?;
        let format: u32 = header.required("format")?;
        if format != FORMAT {
            return Err(invalid!(
                "the mailbox has format {format}, and this kbmail reads format {FORMAT}; upgrade \
                 kbmail"
            ));
        }
        let history = body.lines().filter_map(|line| line.strip_prefix("- "));
        Ok(Self { id: header.required("mailbox")?, history: history.map(str::to_owned).collect() })
    }

    /// What a home pins, so that nobody can later pass new mail off as history.
    pub fn history_hash(&self) -> Option<String> {
        (!self.history.is_empty()).then(|| Hash::of(self.history.join("\n")).to_string())
    }

    pub fn to_text(&self) -> String {
        let mut body =
            "This file identifies a kbmail mailbox. Do not edit or remove it.".to_owned();
        if !self.history.is_empty() {
            body += "\n\nThese files were here first. They are history, and never run:\n";
            body.extend(self.history.iter().map(|name| format!("\n- {name}")));
        }
        HeaderWriter::new().field("format", FORMAT).word("mailbox", &self.id).with_body(&body)
    }
}
