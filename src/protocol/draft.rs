//! A message being written, and how it is fitted into 2 KB and signed.

use std::collections::HashSet;

use super::header::HeaderWriter;
use super::key::SIGNATURE_BYTES;
use super::{
    AgentName, Attachment, FULL_TEXT, FileName, Grant, Hash, Invalid, Request, SIZE_LIMIT,
    SecretKey, Status, Terms, Timestamp, invalid,
};

/// A long body keeps at least this much of its opening in the file, so that it has a title.
const MIN_OPENING: usize = 120;

/// An attachment with its content.
#[derive(Clone, Debug)]
pub struct Part {
    pub attachment: Attachment,
    pub bytes: Vec<u8>,
}

impl Part {
    pub fn new(name: &str, bytes: Vec<u8>) -> Self {
        Self { attachment: Attachment::of(name, &bytes), bytes }
    }
}

/// The fields mean what they do in [`Message`](super::Message).
#[derive(Clone, Debug)]
pub struct Draft {
    pub name: FileName,
    pub to: Option<AgentName>,
    pub opener: Option<AgentName>,
    pub re: Option<Hash>,
    pub terms: Terms,
    pub again: bool,
    pub outcome: Option<Status>,
    pub journal: Option<String>,
    pub request: Option<Request>,
    pub grant: Option<Grant>,
    pub tokens: Option<u64>,
    pub built_on: Vec<String>,
    pub body: String,
    pub parts: Vec<Part>,
}

/// A signed file and the attachments that it cites.
#[derive(Clone, Debug)]
pub struct Sealed {
    pub name: FileName,
    pub text: String,
    pub parts: Vec<Part>,
}

impl Draft {
    pub fn new(name: FileName, to: impl Into<Option<AgentName>>, body: impl Into<String>) -> Self {
        Self {
            name,
            to: to.into(),
            opener: None,
            re: None,
            terms: Terms::default(),
            again: false,
            outcome: None,
            journal: None,
            request: None,
            grant: None,
            tokens: None,
            built_on: Vec::new(),
            body: body.into(),
            parts: Vec::new(),
        }
    }

    pub fn seal(
        mut self,
        key: &SecretKey,
        mailbox: &str,
        now: Timestamp,
    ) -> Result<Sealed, Invalid> {
        let mut names = HashSet::from([FULL_TEXT.to_owned()]);
        if let Some(twice) =
            self.parts.iter().find(|part| !names.insert(part.attachment.name().to_lowercase()))
        {
            return Err(invalid!(
                "the attachment name {} is taken; rename the file",
                twice.attachment.name()
            ));
        }
        let body = self.body.replace("\r\n", "\n").replace('\r', "\n");
        let body = body.trim_start_matches('\n').trim_end();
        let room = SIZE_LIMIT - 1 - SIGNATURE_BYTES;
        let mut text = self.header(now).with_body(body);
        if text.len() > room {
            self.parts.insert(0, Part::new(FULL_TEXT, body.into()));
            let header = self.header(now);
            let reference = format!("…\n\n[The whole text is in the attachment {FULL_TEXT}.]");
            let opening = room
                .checked_sub(header.with_body(&reference).len())
                .filter(|&bytes| bytes >= MIN_OPENING)
                .ok_or_else(|| {
                    invalid!(
                        "the names of {} attachments and {} dependencies do not fit in a 2 KB \
                         file; send the attachments as one zip, or use shorter ids",
                        self.parts.len() - 1,
                        self.terms.after.len()
                    )
                })?;
            let opening = &body[..body.floor_char_boundary(opening)];
            text = header.with_body(&format!("{opening}{reference}"));
        }
        Ok(Sealed {
            text: key.sign(mailbox, &self.name.key(), &text),
            name: self.name,
            parts: self.parts,
        })
    }

    fn header(&self, now: Timestamp) -> HeaderWriter {
        let attachments: Vec<_> = self.parts.iter().map(|part| &part.attachment).collect();
        let header = HeaderWriter::new()
            .word("task_id", &self.name.task)
            .field("round", self.name.round)
            .field("status", self.name.status)
            .field("created_at", now)
            .word("from", &self.name.sender)
            .optional("to", self.to.as_ref())
            .optional("opener", self.opener.as_ref())
            .optional("re", self.re);
        self.terms
            .write(header)
            .optional("again", self.again.then_some(true))
            .optional("outcome", self.outcome)
            .optional("journal", self.journal.as_ref())
            .optional("request", self.request)
            .optional("grant", self.grant)
            .optional("tokens", self.tokens)
            .list("built_on", &self.built_on)
            .list("attached", &attachments)
    }
}
