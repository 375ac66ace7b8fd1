//! Answers a run's questions, and keeps what the worker needs to know of it.

use crate::agent::{Action, Decision, Judgement, Policy, Supervisor};

pub struct Watch(pub Policy);

impl Supervisor for Watch {
    fn check(&self, action: &Action) -> Decision {
        match self.0.judge(action) {
            Judgement::Allow => Decision::Allow,
            Judgement::Ask => Decision::Halt,
            Judgement::Deny(cause) => Decision::Deny(cause),
        }
    }
    fn saw(&self, _: &Action) {}
    fn session_started(&self, _: &str) {}
    fn spent(&self, _: u64) {}
}
