//! Keeps a conversation inside the model's window: first old outputs go, and then a summary takes
//! the place of old turns.
//!
//! It frees much at once, since every change empties the server's cache of the prompt.

use anyhow::Result;
use serde::Serialize;

use super::conversation::{Conversation, FIXED};
use super::run::Run;
use super::session::{id_in, more};
use crate::context::{clipped, quoted, summary_instructions};
use crate::home::Tier;
use crate::model::{Message, ToolCall};
use crate::tokens;

/// An output of fewer tokens costs little more than the note that it has gone.
const WORTH_DROPPING: usize = 60;
const LONGEST_SUMMARY: usize = 2000;
/// How much of a call's arguments the summariser is shown.
const ARGUMENTS: usize = 100;
/// The least and the most that it is shown of an output that has gone.
const OPENING: (usize, usize) = (20, 400);
const DROPPED: &str = "[dropped; ";
const STEPS: &str = "For those steps and their outputs";
const SUMMARY: &str = "Not part of the request: a summary of your work on it so far";

/// In tokens, as it is sent.
pub fn size(value: &(impl Serialize + ?Sized)) -> usize {
    tokens::count(&serde_json::to_string(value).unwrap_or_default())
}

impl Run<'_> {
    /// `room` is for the messages and the model's answer.
    pub async fn compact(&self, conversation: &mut Conversation, room: usize) -> Result<()> {
        let (full, roomy) = (room * 3 / 4, room / 2);
        if size(&conversation.messages) <= full {
            return Ok(());
        }
        let latest = latest_turn(&conversation.messages);
        self.drop_outputs(&mut conversation.messages[..latest])?;
        if size(&conversation.messages) > roomy && latest > FIXED {
            self.summarise(conversation, latest, room).await?;
        }
        // One turn's calls can fill the window by themselves.
        let mut end = conversation.messages.len();
        while size(&conversation.messages) > full && end > FIXED {
            end -= 1;
            self.drop_outputs(&mut conversation.messages[end..=end])?;
        }
        Ok(())
    }

    fn drop_outputs(&self, messages: &mut [Message]) -> Result<()> {
        for message in messages {
            if let Message::Tool { content, .. } = message
                && tokens::count(content) > WORTH_DROPPING
            {
                *content = format!("{DROPPED}{}]", more(&self.session.keep(content)?, 0));
            }
        }
        Ok(())
    }

    /// Of the messages before `end`. The first request and the latest stay word for word.
    async fn summarise(
        &self,
        conversation: &mut Conversation,
        end: usize,
        room: usize,
    ) -> Result<()> {
        let gone: Vec<_> = conversation.messages.drain(FIXED..end).collect();
        let (length, earlier) = ((room / 8).min(LONGEST_SUMMARY), conversation.summary.take());
        let steps = self.retell(earlier, &gone, room / 2);
        // A summary cannot be trusted with the ids, and has no room for them all.
        conversation.steps.extend(gone.iter().map(|message| step(message) + "\n"));
        let index = more(&self.session.keep(&conversation.steps)?, 0);
        let request = quoted("The request", &clipped(&conversation.request, room / 8));
        let input = request + &quoted("What has happened since", &ends_of(&steps, room / 2));
        let summary = match self
            .ask(Tier::Default, &summary_instructions(length), input.trim_start())
            .await
        {
            Ok(summary) => clipped(&summary, length),
            Err(error) => {
                self.log(&format!("the steps stand in for a summary: {error:#}"));
                ends_of(&steps, length)
            }
        };
        let mut content = conversation.request.clone() + &quoted(SUMMARY, &summary);
        content += &format!("\n[{STEPS}: {index}]");
        let is_in_view = |message: &Message| match message {
            Message::User { content } => Some(content) == conversation.follow_up.as_ref(),
            _ => false,
        };
        if !conversation.messages[FIXED..].iter().any(is_in_view) {
            content.extend(conversation.follow_up.iter().map(|text| format!("\n\n{text}")));
        }
        conversation.messages[FIXED - 1] = Message::User { content };
        conversation.summary = Some(summary);
        Ok(())
    }

    /// The steps, with as much of each dropped output's opening as `room` allows. The facts are there.
    fn retell(&self, earlier: Option<String>, gone: &[Message], room: usize) -> String {
        let outputs = gone.iter().filter_map(dropped_id).count().max(1);
        let tell = |share: usize| {
            let lines = gone.iter().map(|message| {
                let Some(id) = dropped_id(message) else { return step(message) };
                let opening = clipped(&self.session.kept(id).unwrap_or_default(), share);
                format!("Result {id}: {}", opening.replace(['\r', '\n'], " "))
            });
            earlier.iter().cloned().chain(lines).collect::<Vec<_>>().join("\n")
        };
        // The parts of a text count for a little less than the whole.
        let spare = (room * 9 / 10).saturating_sub(tokens::count(&tell(1)));
        tell((spare / outputs).clamp(OPENING.0, OPENING.1))
    }
}

fn dropped_id(message: &Message) -> Option<&str> {
    let Message::Tool { content, .. } = message else { return None };
    id_in(content.strip_prefix(DROPPED)?)
}

/// A message as the summariser reads it.
fn step(message: &Message) -> String {
    match message {
        Message::System { content } | Message::User { content } => format!("The sender: {content}"),
        Message::Tool { content, .. } => format!("Result: {content}"),
        Message::Assistant(reply) => reply.tool_calls.iter().fold(
            format!("The agent: {}", reply.content),
            |text, ToolCall { function, .. }| {
                format!("{text} [{} {}]", function.name, clipped(&function.arguments, ARGUMENTS))
            },
        ),
    }
}

/// The opening and the latest lines of a text that is too long.
fn ends_of(text: &str, room: usize) -> String {
    if tokens::count(text) <= room {
        return text.to_owned();
    }
    let mut left = room * 2 / 3;
    let fits =
        |line: &&str| left.checked_sub(tokens::count(line) + 2).map(|rest| left = rest).is_some();
    let mut lines: Vec<_> = text.lines().rev().take_while(fits).collect();
    lines.reverse();
    format!("{}\n{}", clipped(text, room / 3), lines.join("\n"))
}

/// Where the model's latest message stands. What follows it, the model has yet to see.
fn latest_turn(messages: &[Message]) -> usize {
    let latest = messages.iter().rposition(|message| matches!(message, Message::Assistant(_)));
    latest.unwrap_or(FIXED)
}
