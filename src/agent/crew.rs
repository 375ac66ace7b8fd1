//! Which of this machine's agents does a job.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::{CommandRunner, Runner};
use crate::home::Config;

/// The agents that a worker can start.
#[derive(Clone)]
pub struct Crew {
    /// From the command line. It takes the place of the config's default.
    pub chosen: Option<Arc<dyn Runner>>,
}

impl Crew {
    pub fn is_empty(&self, config: &Config) -> bool {
        self.chosen.is_none() && config.worker.exec.is_none() && config.runners.is_empty()
    }

    /// The named runner, or else the default, with a name for it.
    pub fn runner(
        &self,
        config: &Config,
        named: Option<&str>,
    ) -> Result<(String, Arc<dyn Runner>)> {
        let default = config.worker.runner.as_deref().filter(|_| self.chosen.is_none());
        match (named.or(default), &self.chosen, &config.worker.exec) {
            (Some(name), ..) => {
                let runner = config.runners.get(name).with_context(|| {
                    format!("config.toml has no [runners.{name}]; add it, or run `kbmail setup`")
                })?;
                Ok((name.to_owned(), super::runner(runner)?))
            }
            (None, Some(chosen), _) => Ok((String::new(), chosen.clone())),
            (None, None, exec) => {
                let exec = exec.as_ref().context(
                    "no runner is set for its role; set `runner` under [worker] in config.toml",
                )?;
                Ok((String::new(), Arc::new(CommandRunner::new(exec)?)))
            }
        }
    }
}
