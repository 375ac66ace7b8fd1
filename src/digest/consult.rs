//! Asks the local agent one question, outside any task.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::Desk;
use crate::agent::{
    Action, Decision, Job, Judgement, Leeway, Outcome, Policy, Supervisor, Workspace,
};
use crate::home::Role;

/// A digest should not be later than this for an agent's sake.
const TIME_LIMIT: Duration = Duration::from_secs(15 * 60);
const LOG: &str = "digest.log";

/// Nobody is there to ask, so what the policy would ask about is refused.
struct Unattended {
    policy: Policy,
    tokens: AtomicU64,
}

impl Supervisor for Unattended {
    fn check(&self, action: &Action) -> Decision {
        match self.policy.judge(action) {
            Judgement::Allow => Decision::Allow,
            Judgement::Ask => Decision::Deny("This is not allowed here. Go on without it.".into()),
            Judgement::Deny(cause) => Decision::Deny(cause),
        }
    }

    fn spent(&self, tokens: u64) {
        self.tokens.fetch_add(tokens, Ordering::Relaxed);
    }

    fn saw(&self, _: &Action) {}
    fn note(&self, _: &str) {}
    fn session_started(&self, _: &str) {}
}

impl Desk<'_> {
    pub(super) async fn consult(&self, role: Role, brief: String) -> Result<String> {
        let (home, config) = (self.mailbox.home(), &self.mailbox.view().config);
        if let Some(cause) = self.mailbox.standstill()? {
            bail!(cause);
        }
        let (_, runner) = self.crew.runner(config, role.runner.as_deref())?;
        fs_err::create_dir_all(home.logs_dir())?;
        fs_err::create_dir_all(home.work_dir())?;
        let scratch = tempfile::Builder::new().prefix("digest-").tempdir_in(home.work_dir())?;
        let workspace = Workspace::new(scratch.path().to_owned(), None);
        workspace.prepare(&[])?;
        let policy = Policy::new(config, home, &role, &workspace, Leeway::Rules)?;
        let supervisor = Arc::new(Unattended { policy, tokens: AtomicU64::new(0) });
        let limit = role.time_limit.min(TIME_LIMIT);
        let job = Job {
            task: crate::home::DIGEST.to_owned(),
            brief,
            session: None,
            variables: vec![("KBMAIL_ROLE", role.name.as_str().into())],
            role,
            workspace,
            supervisor: supervisor.clone(),
            home: home.clone(),
            config: config.clone(),
            log: home.logs_dir().join(LOG),
        };
        let outcome = tokio::time::timeout(limit, runner.run(&job)).await;
        self.mailbox.count_tokens(supervisor.tokens.load(Ordering::Relaxed))?;
        match outcome.ok().context("the agent passed its time limit")?? {
            Outcome::Answer(answer) => Ok(answer),
            Outcome::Failure(cause) | Outcome::Breach(cause) | Outcome::Unavailable(cause) => {
                bail!("{cause}; see logs/{LOG}")
            }
            Outcome::Halted => bail!("the agent stopped without an answer; see logs/{LOG}"),
        }
    }
}
