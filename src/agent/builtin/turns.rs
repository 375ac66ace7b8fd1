//! The loop: ask the model, make its calls, and ask again until it answers.

use anyhow::{Result, bail};
use serde_json::Value;

use super::compaction::size;
use super::conversation::Conversation;
use super::run::Run;
use super::{Ended, HaltedDuring};
use crate::agent::{Outcome, verdict};
use crate::home::{Role, Tier, Tool};
use crate::model::{self, Reply};
use crate::protocol::DEFAULT_ROLE;

const INSTRUCTIONS: &str = include_str!("../../../templates/builtin/instructions.md");
const FOR_CALLER: &str = "Another agent gave you this task, and sees only your last message. Make \
                          that a short summary of the result.";
const NO_SEARCH: &str = "This machine has no web search, so you can only fetch addresses that you \
                         know. Say so in your report.";

pub struct Agent<'a> {
    pub run: &'a Run<'a>,
    pub role: Role,
    pub rank: Rank,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rank {
    Main,
    /// It cannot delegate in its turn.
    Sub,
}

impl<'a> Agent<'a> {
    pub fn main(run: &'a Run<'a>) -> Self {
        let mut role = run.job.role.clone();
        if role.name.as_str() == DEFAULT_ROLE && role.tier == Tier::Default {
            role.tier = Tier::Craft;
        }
        Self { run, role, rank: Rank::Main }
    }

    /// It gets what both roles have, and its actions are judged as its caller's.
    pub fn sub(&self, mut role: Role) -> Self {
        role.tools.retain(|tool| self.has(*tool));
        role.network &= self.role.network;
        Self { run: self.run, role, rank: Rank::Sub }
    }

    pub fn has(&self, tool: Tool) -> bool {
        self.role.tools.contains(&tool)
    }

    /// The main agent's role speaks through the brief.
    pub fn instructions(&self) -> String {
        let mut lines = vec![INSTRUCTIONS.trim_end()];
        if self.rank == Rank::Sub {
            lines.extend([FOR_CALLER, &self.role.instructions]);
        }
        if self.role.tools == [Tool::Web] && self.run.limits.search.is_none() {
            tracing::warn!(
                "the {} role cannot search; set `search` under [builtin]",
                self.role.name
            );
            lines.push(NO_SEARCH);
        }
        lines.join("\n")
    }

    pub async fn converse(&self, conversation: &mut Conversation) -> Result<String> {
        let (tools, mut window) = (self.listed(), self.run.limits.window);
        for _ in 0..=self.role.max_turns.get() {
            self.make_calls(conversation).await?;
            let reply = self.next(conversation, &tools, &mut window).await?;
            let answer = reply.tool_calls.is_empty().then(|| reply.content.clone());
            conversation.add(reply);
            if let Some(answer) = answer {
                return Ok(answer);
            }
        }
        bail!(Ended(verdict::out_of_turns()))
    }

    async fn make_calls(&self, conversation: &mut Conversation) -> Result<()> {
        let session = &self.run.session;
        while let Some(call) = conversation.pending().cloned() {
            let called = self.call(&call, &mut conversation.delegated).await;
            let is_halted = called.as_ref().is_err_and(|error| error.is::<HaltedDuring>());
            let called = called.or_else(|error| error.downcast::<HaltedDuring>().map(|it| it.0));
            let result = match called {
                Ok(result) if result.trim().is_empty() => "(nothing)".to_owned(),
                Ok(result) => result,
                Err(error) if error.is::<Ended>() => return Err(error),
                Err(error) => format!("Error: {error:#}"),
            };
            let result = session.cut(result, self.run.page())?;
            self.run.log(&format!("{} -> {result}", call.function.name));
            conversation.answer(result);
            // Left pending, the whole command would run again on every approval.
            if is_halted {
                conversation.await_ruling();
                bail!(Ended(Outcome::Halted));
            }
            // Another attempt would load the session, and must not find a granted call still to do.
            if self.rank == Rank::Main && self.run.job.session.is_some() {
                session.save(conversation)?;
            }
        }
        Ok(())
    }

    /// `window` shrinks if the server shows that it is smaller than the config says.
    async fn next(
        &self,
        conversation: &mut Conversation,
        tools: &[Value],
        window: &mut usize,
    ) -> Result<Reply> {
        let (run, mut has_shrunk) = (self.run, false);
        if !run.has_tokens_left() {
            bail!(failure("the run used up its tokens (`max_tokens` under [builtin])"));
        }
        loop {
            run.compact(conversation, window.saturating_sub(size(tools))).await?;
            let messages = &conversation.messages;
            let sent = || size(messages) + size(tools);
            match run.model.turn(self.role.tier, messages, tools, run.limits.timeout).await {
                Ok(turn) => {
                    run.spend(turn.tokens, || sent() + size(&turn.reply));
                    run.log(&format!(
                        "{}: {}",
                        self.role.name,
                        serde_json::to_string(&turn.reply)?
                    ));
                    // A call that was cut short is malformed, and the model is told so.
                    if turn.is_cut_short && turn.reply.tool_calls.is_empty() {
                        bail!(failure("the model's answer was cut short by its limit on output"));
                    }
                    return Ok(turn.reply);
                }
                Err(error) if error.is_too_long() && !has_shrunk => {
                    run.log(&error.to_string());
                    (*window, has_shrunk) = (sent() * 3 / 4, true);
                }
                Err(error) => {
                    tracing::warn!("{}: {error}", run.job.task);
                    run.log(&error.to_string());
                    bail!(Ended(outcome_of(&error)));
                }
            }
        }
    }
}

fn failure(cause: &str) -> Ended {
    Ended(Outcome::Failure(cause.into()))
}

fn outcome_of(error: &model::Error) -> Outcome {
    match error {
        _ if error.is_too_long() => Outcome::Failure(
            "the request is too long for the model even after compaction; lower `window` under \
             [builtin], or attach a long text as a file"
                .into(),
        ),
        model::Error::Refused { words, .. } => verdict::error(words),
        model::Error::Slow(_) => Outcome::Failure(error.to_string()),
        model::Error::Unreachable(_) => Outcome::Unavailable(
            "the agent's model cannot be reached; start it, or correct [model] base_url".into(),
        ),
    }
}
