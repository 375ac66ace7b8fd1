//! A message as read: its header checked against its name.

use std::fmt::Display;

use super::{
    AgentName, Attachment, FULL_TEXT, FileName, Grant, Hash, Header, Invalid, Request, Round,
    SIZE_LIMIT, Status, TaskId, Terms, Timestamp, invalid,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub hash: Hash,
    /// Missing only in history.
    pub created_at: Option<Timestamp>,
    /// The header's spelling of the sender, which may be an alias.
    pub from: Option<AgentName>,
    pub to: Option<AgentName>,
    /// Whose task this belongs to, where neither `from` nor `to` tells.
    pub opener: Option<AgentName>,
    /// The hash of the file that this one answers or follows.
    pub re: Option<Hash>,
    pub terms: Terms,
    /// Set on a handoff that asks for the previous round's work once more.
    pub again: bool,
    /// In an archive record: how the task ended.
    pub outcome: Option<Status>,
    /// In an approval: the journal of the home that gave it.
    pub journal: Option<String>,
    pub request: Option<Request>,
    pub grant: Option<Grant>,
    /// In a report: how many tokens the agent's model used in the round.
    pub tokens: Option<u64>,
    /// In a report: the short hashes of the dependencies' reports that the agent was given.
    pub built_on: Vec<String>,
    pub attachments: Vec<Attachment>,
    pub body: String,
}

impl Message {
    /// Reads normalised text, and gives every problem with it at once.
    pub fn parse(name: &FileName, text: &str) -> Result<Self, Vec<Invalid>> {
        let mut problems = Problems::default();
        if text.len() >= SIZE_LIMIT {
            problems.0.push(Invalid::oversized(text.len() as u64));
        }
        let Some((header, body)) = problems.take(Header::split(text)) else {
            return Err(problems.0);
        };
        let task: Option<TaskId> = problems.take(header.required("task_id"));
        problems.compare("task_id", task, &name.task);
        let round: Option<Round> = problems.take(header.required("round"));
        problems.compare("round", round, &name.round);
        let status: Option<Status> = problems.take(header.required("status"));
        problems.compare("status", status, &name.status);
        let needs_text = matches!(name.status, Status::Pending | Status::Open)
            || Status::REPORTS.contains(&name.status);
        if needs_text && body.trim().is_empty() {
            problems
                .0
                .push(invalid!("it has no text below the header; add the task or its result"));
        }
        let created_at = problems.take(header.required("created_at"));
        let message = Self {
            hash: Hash::of(text),
            created_at,
            from: problems.take(header.optional("from")).flatten(),
            to: problems.take(header.optional("to")).flatten(),
            opener: problems.take(header.optional("opener")).flatten(),
            terms: problems.take(Terms::read(&header)).unwrap_or_default(),
            // People use words like these for notes of their own, which are no reason to refuse.
            re: header.optional("re").unwrap_or_default(),

            again: header.optional("again").unwrap_or_default().unwrap_or_default(),
            outcome: header.optional("outcome").unwrap_or_default(),
            journal: header.optional("journal").unwrap_or_default(),
            request: header.optional("request").unwrap_or_default(),
            grant: header.optional("grant").unwrap_or_default(),
            tokens: header.optional("tokens").unwrap_or_default(),
            built_on: header.list("built_on").unwrap_or_default(),
            attachments: problems.take(header.list("attached")).unwrap_or_default(),
            body: body.trim_start_matches('\n').trim_end().to_owned(),
        };
        if problems.0.is_empty() { Ok(message) } else { Err(problems.0) }
    }

    /// Reads a file from before the mailbox, which never had to follow the rules.
    pub fn parse_history(name: &FileName, text: &str) -> Self {
        Self::parse(name, text).unwrap_or_else(|_| {
            let body = Header::split(text).map_or(text, |(_, body)| body);
            Self { hash: Hash::of(text), body: body.trim().to_owned(), ..Self::default() }
        })
    }

    /// Checks `from` against the name's sender. Either may be an alias.
    pub fn check_sender(
        &self,
        name: &FileName,
        is_same_agent: impl Fn(&AgentName, &AgentName) -> bool,
    ) -> Result<(), Invalid> {
        match &self.from {
            Some(from) if *from != name.sender && !is_same_agent(from, &name.sender) => {
                Err(disagreement("from", from, &name.sender))
            }
            _ => Ok(()),
        }
    }

    /// The attachment that holds the whole body, where the file has only its opening.
    pub fn full_text(&self) -> Option<&Attachment> {
        self.attachments.first().filter(|attachment| attachment.name() == FULL_TEXT)
    }

    /// The attachments that the sender chose.
    pub fn files(&self) -> &[Attachment] {
        &self.attachments[usize::from(self.full_text().is_some())..]
    }
}

/// A body's first line, without its heading marks, at a length that suits a table.
pub fn title_of(body: &str) -> &str {
    // A document that was sent whole may have a code fence and a header of its own.
    let fenced = body.trim_start().strip_prefix("```").and_then(|rest| rest.split_once('\n'));
    let body = fenced.map_or(body, |(_, inside)| inside);
    let body = Header::split(body).map_or(body, |(_, rest)| rest);
    let line = body.trim_start().lines().next().unwrap_or_default();
    let heading = line.trim_start_matches('#');
    let title =
        if heading.starts_with(|c: char| c.is_ascii_digit()) { line } else { heading }.trim();
    title.char_indices().nth(200).map_or(title, |(end, _)| &title[..end])
}

fn disagreement(key: &str, header: impl Display, name: impl Display) -> Invalid {
    invalid!("the header's `{key}` is {header}, but the file's name says {name}; make them agree")
}

#[derive(Default)]
struct Problems(Vec<Invalid>);

impl Problems {
    fn take<T>(&mut self, result: Result<T, Invalid>) -> Option<T> {
        result.map_err(|problem| self.0.push(problem)).ok()
    }

    fn compare<T: PartialEq + Display>(&mut self, key: &str, header: Option<T>, name: &T) {
        let differing = header.filter(|header| header != name);
        self.0.extend(differing.map(|header| disagreement(key, header, name)));
    }
}
