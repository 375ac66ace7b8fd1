//! `delegate`: a role as a tool. It has a conversation of its own, and only its answer comes back.

use anyhow::{Context, Result, anyhow};

use super::{Agent, Conversation, Input, some_of};
use crate::agent::builtin::Ended;
use crate::agent::{Effect, Outcome};
use crate::home::Role;
use crate::model::{Kind, Parameter, Signature};

pub static DELEGATE: Signature = Signature::reading(
    "delegate",
    "Give a sub-agent a task, and get its summary. Roles: ",
    &[Parameter::required("role", Kind::Text, ""), Parameter::required("task", Kind::Text, "")],
);

impl Agent<'_> {
    /// Those that would be left with something to work with.
    pub(super) fn roles(&self) -> impl Iterator<Item = Role> {
        let roles = self.run.kit.config.roles().into_values();
        roles.filter(|role| role.tools.is_empty() || role.tools.iter().any(|tool| self.has(*tool)))
    }

    pub(super) fn about_roles(&self) -> String {
        some_of(self.roles().map(|role| role.name.to_string()), 40)
    }

    pub(super) async fn delegate(
        &self,
        input: Input,
        delegated: &mut Option<Box<Conversation>>,
    ) -> Result<String> {
        let (name, halted) = (input.text("role").to_lowercase(), delegated.take());
        let role = self.roles().find(|role| role.name.as_str() == name);
        let role = role.with_context(|| format!("the roles are {}", self.about_roles()))?;
        let mut conversation = match halted {
            Some(conversation) => conversation,
            None => {
                self.run.admit(&input.action(Effect::Nothing)).await?;
                Box::new(Conversation::new(input.text("task")))
            }
        };
        let (limit, sub) = (role.time_limit, self.sub(role));
        conversation.instruct(sub.instructions());
        let answer = tokio::time::timeout(limit, Box::pin(sub.converse(&mut conversation))).await;
        answer.context("the sub-agent passed its role's time limit")?.map_err(|error| {
            match error.downcast_ref() {
                // Its caller may find another way.
                Some(Ended(Outcome::Failure(cause))) => return anyhow!("{cause}"),
                Some(_) => *delegated = Some(conversation),
                None => {}
            }
            error
        })
    }
}
