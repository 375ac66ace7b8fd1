//! One agent's messages, and where it stands in them.

use serde::{Deserialize, Serialize};

use crate::agent::{Occasion, Session};
use crate::context;
use crate::model::{Arguments, Message, Reply, ToolCall};
use crate::protocol::Grant;

/// The instructions and the first request, which stay whatever else goes.
pub const FIXED: usize = 2;
const HAS_RUN: &str = "Your last command has run, except for the kbmail calls in it that were not \
                       done. Do not repeat the rest of it.";

#[derive(Serialize, Deserialize)]
pub struct Conversation {
    pub messages: Vec<Message>,
    /// The first request, word for word. Its message gains the summary.
    pub request: String,
    /// The latest request, if there have been others.
    pub follow_up: Option<String>,
    /// Of the messages that have gone.
    pub summary: Option<String>,
    /// The sub-agent that the pending call started, if that is waiting for a person.
    pub delegated: Option<Box<Conversation>>,
    /// A line for each message that has gone, with the ids of the outputs.
    #[serde(default)]
    pub steps: String,
    /// A person was asked from inside the latest command, so no pending call stands for the request.
    #[serde(default)]
    awaits_ruling: bool,
    calls: u64,
}

impl Conversation {
    pub fn new(request: &str) -> Self {
        let request = request.trim().to_owned();
        let system = Message::System { content: String::new() };
        Self {
            messages: vec![system, Message::User { content: request.clone() }],
            request,
            follow_up: None,
            summary: None,
            delegated: None,
            steps: String::new(),
            awaits_ruling: false,
            calls: 0,
        }
    }

    /// They are written anew for each run, since the config may have changed.
    pub fn instruct(&mut self, content: String) {
        self.messages[0] = Message::System { content };
    }

    /// A call that a person has granted stays pending, and so is made without asking the model.
    pub fn resume(mut self, session: &Session) -> Self {
        if self.hear_ruling(session) {
            return self;
        }
        match (session.occasion, self.pending()) {
            (Occasion::Ruling(Grant::Denied), Some(_)) => self.deny(),
            (Occasion::Ruling(_) | Occasion::Interruption, Some(_)) => {}
            // The news would have the model repeat a call that has been made.
            (Occasion::Ruling(_) | Occasion::Interruption, None) => {
                let mut content = "Carry on with the task.".to_owned();
                context::mark_as_repeat(&mut content);
                self.messages.push(Message::User { content });
            }
            (Occasion::Mail, _) => {
                self.delegated = None;
                self.answer_all("Not done: nobody approved it.");
                self.follow_up = Some(session.news.clone());
                self.messages.push(Message::User { content: session.news.clone() });
            }
        }
        self
    }

    /// Ends the turn, since the model has to hear the ruling before it goes on.
    pub fn await_ruling(&mut self) {
        self.answer_all("Not done: the run stopped to ask a person about an earlier call.");
        self.awaits_ruling = true;
    }

    /// Passes a ruling to the agent that awaits one, and tells whether it did.
    fn hear_ruling(&mut self, session: &Session) -> bool {
        if let Some(delegated) = &mut self.delegated {
            return delegated.hear_ruling(session);
        }
        let is_heard = std::mem::take(&mut self.awaits_ruling)
            && matches!(session.occasion, Occasion::Ruling(_));
        if is_heard {
            let content = format!("{HAS_RUN}\n\n{}", session.news.trim());
            self.messages.push(Message::User { content });
        }
        is_heard
    }

    fn answer_all(&mut self, content: &str) {
        while self.pending().is_some() {
            self.answer(content.into());
        }
    }

    fn deny(&mut self) {
        match &mut self.delegated {
            Some(delegated) => delegated.deny(),
            None => self.answer("A person denied this. Do not try it another way.".into()),
        }
    }

    pub fn add(&mut self, mut reply: Reply) {
        for call in &mut reply.tool_calls {
            self.calls += 1;
            if call.id.is_empty() {
                call.id = format!("call{:05}", self.calls);
            }
        }
        self.messages.push(Message::Assistant(reply));
    }

    /// The first call of the latest turn that has no result yet.
    pub fn pending(&mut self) -> Option<&mut ToolCall> {
        let is_result = |message: &&Message| matches!(message, Message::Tool { .. });
        let answered = self.messages.iter().rev().take_while(is_result).count();
        match self.messages.iter_mut().nth_back(answered)? {
            Message::Assistant(reply) => reply.tool_calls.get_mut(answered),
            _ => None,
        }
    }

    /// Gives the pending call its result.
    pub fn answer(&mut self, content: String) {
        let Some(call) = self.pending() else { return };
        // Servers refuse a history with arguments that are no JSON object.
        if serde_json::from_str::<Arguments>(&call.function.arguments).is_err() {
            call.function.arguments = "{}".into();
        }
        let tool_call_id = call.id.clone();
        self.messages.push(Message::Tool { tool_call_id, content });
    }
}
