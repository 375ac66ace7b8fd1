//! Connects an agent on this machine: as the worker's runner, and with the tools and the skill for
//! its chats. Every change is worked out before the first is made.

mod agents;
mod builtin;
mod document;
mod file;
mod program;
mod skill;
mod trial;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

pub use agents::Agent;
pub use builtin::BUILTIN;
pub use file::Change;
pub use trial::Trial;

use self::agents::Places;
use self::document::Document;
use crate::agent::{self, MailServer, Program};
use crate::home::{Config, Home, RunnerConfig};
use crate::mailbox::Mailbox;
use crate::protocol::decode;
use crate::store::ima::CREDENTIAL_VARIABLES;

#[derive(Default)]
pub struct Plan {
    /// Only those that are still to be made.
    pub changes: Vec<Change>,
    /// How the runner starts the agent, if it was found.
    pub command: Option<String>,
    /// What the owner has to know or do.
    advice: Vec<String>,
    /// Says which runner it displaces.
    succession: Option<String>,
}

impl Plan {
    /// `command` is the owner's word for where the agent is.
    pub fn connect(home: &Home, agent: Agent, command: Option<String>) -> Result<Self> {
        let (config, name) = (home.config()?, agent.name());
        let places = Places::of(agent, &config)?;
        let mut plan =
            Self { command: find_command(agent, &config, &places, command)?, ..Self::default() };
        // WorkBuddy's chats can use the mailbox even where its command line is not to be had.
        ensure!(plan.command.is_some() || places.dir.is_dir(), agent.not_found());

        if let Some(command) = plan.command.clone() {
            plan.add(own_config(home, format!("the runner `{name}`"), |document| {
                document.set(&["worker", "runner"], json!(name))?;
                document.set(&["runners", name, "kind"], json!(name))?;
                document.set(&["runners", name, "command"], json!(command))?;
                // A worker that runs as a service may not have this terminal's variables.
                places.moved_by.iter().try_for_each(|variable| {
                    document.set(&["runners", name, "env", variable], json!(text(&places.dir)?))
                })
            })?)?;
            plan.succession = takes_over(&config, name);
        }

        let server = agent.server(&text(agent::own_program()?)?, &text(home.dir())?);
        let register = |document: &mut Document| {
            // Key by key, since the owner may have added some.
            let entry = [agent.servers_key(), MailServer::NAME];
            server.iter().try_for_each(|(keys, value)| {
                document.set(&[&entry, *keys].concat(), value.clone())
            })
        };
        plan.add(servers(&places, register)?)?;
        plan.put_skill(places.skill)?;
        plan.advice.extend(credential_advice(&config));
        plan.advice.extend(agent.advice().iter().map(ToString::to_string));
        Ok(plan)
    }

    pub fn disconnect(home: &Home, agent: Agent) -> Result<Self> {
        let (config, name, mut plan) = (home.config()?, agent.name(), Self::default());
        let places = Places::of(agent, &config)?;
        let mut is_anothers = false;
        plan.add(servers(&places, |document| {
            let entry = [agent.servers_key(), MailServer::NAME];
            let arguments = document.get(&entry)["args"].as_array();
            is_anothers = arguments.is_some_and(|arguments| {
                arguments.contains(&json!("--home")) && !arguments.contains(&json!(home.dir()))
            });
            if is_anothers { Ok(()) } else { document.remove(&entry) }
        })?)?;
        match is_anothers {
            true => plan.advice.push("The MCP server is another home's, and stays.".into()),
            false => plan.remove_skill(places.skill)?,
        }

        // Last, since it may be all that says where the agent's folder is.
        plan.remove_runner(home, &config, name)?;
        Ok(plan)
    }

    fn remove_runner(&mut self, home: &Home, config: &Config, name: &str) -> Result<()> {
        let mut others = config.runners.keys().filter(|other| *other != name);
        let successor = others.next().filter(|_| others.next().is_none());
        self.add(own_config(home, format!("the runner `{name}`"), |document| {
            match (config.worker.runner.as_deref() == Some(name), successor) {
                (true, Some(other)) => document.set(&["worker", "runner"], json!(other))?,
                (true, None) => document.remove(&["worker", "runner"])?,
                (false, _) => {}
            }
            document.remove(&["runners", name])
        })?)?;
        let roles = config.roles().into_values().filter(|it| it.runner.as_deref() == Some(name));
        self.advice.extend(roles.map(|role| {
            format!("[roles.{}] still names {name}; give it another runner.", role.name)
        }));
        Ok(())
    }

    pub fn apply(&self) -> Result<()> {
        self.changes.iter().try_for_each(Change::apply)
    }

    /// Changes kbmail's own config only if the runner answers, since one that does not would take
    /// tasks from the runner or the chats that can do them.
    pub async fn apply_on_trial(&mut self, mailbox: Arc<Mailbox>, runner: &str) -> Result<Trial> {
        let path = mailbox.home().config_path();
        let own = self.changes.iter().position(|change| change.file == path);
        let own = own.map(|at| self.changes.remove(at));
        let config = match own.as_ref().and_then(Change::intended) {
            Some(bytes) => toml::from_str(&decode(bytes))?,
            None => mailbox.view().config.clone(),
        };
        self.apply()?;
        let trial = trial::try_prompt(mailbox, config, runner).await?;
        match own {
            Some(change) if trial.trouble.is_none() => {
                change.apply()?;
                self.changes.insert(0, change);
            }
            Some(_) => {
                self.succession = None;
                self.advice.insert(0, format!(
                    "The worker's runner is as it was. Run this again once {runner} answers, or \
                     with --no-trial to give it tasks anyway."
                ));
            }
            None => {}
        }
        Ok(trial)
    }

    pub fn advice(&self) -> Vec<&str> {
        self.succession.iter().chain(&self.advice).map(String::as_str).collect()
    }

    fn add(&mut self, change: Change) -> Result<()> {
        if change.is_needed() {
            change.check()?;
            self.changes.push(change);
        }
        Ok(())
    }
}

fn takes_over(config: &Config, name: &str) -> Option<String> {
    let former = config.worker.runner.as_ref().filter(|former| *former != name)?;
    Some(format!("Tasks go to {name} instead of {former}; `runner` under [worker] chooses."))
}

/// A command that the config has already is kept for as long as its program is there.
fn find_command(
    agent: Agent,
    config: &Config,
    places: &Places,
    given: Option<String>,
) -> Result<Option<String>> {
    let fresh = RunnerConfig { kind: agent.kind(), ..RunnerConfig::default() };
    let runner = config.runners.get(agent.name()).cloned().unwrap_or(fresh);
    ensure!(
        runner.kind == agent.kind(),
        "[runners.{}] in config.toml is of another kind; rename it, and run this again",
        agent.name()
    );
    if let Some(given) = given {
        return Ok(Some(Program::find(&given, runner.env)?.spelt_out()));
    }
    let kept = runner.command.clone().filter(|_| agent::runner(&runner).is_ok());
    Ok(kept.or_else(|| program::find(agent, places)))
}

fn own_config(
    home: &Home,
    what: String,
    edit: impl FnOnce(&mut Document) -> Result<()>,
) -> Result<Change> {
    Change::settings(home.config_path(), what, |bytes| Ok(decode(bytes)), edit)
}

fn servers(places: &Places, edit: impl FnOnce(&mut Document) -> Result<()>) -> Result<Change> {
    Change::settings(places.servers.clone(), "the MCP server".into(), file::utf8, edit).map_err(
        |error| anyhow::anyhow!("{error:#}. Nothing was changed; correct it, and run this again"),
    )
}

fn text(path: &Path) -> Result<String> {
    let text = path.to_str().map(str::to_owned);
    text.with_context(|| format!("{} is not Unicode, so no config can name it", path.display()))
}

/// The credentials themselves are never copied into an agent's config.
fn credential_advice(config: &Config) -> Option<String> {
    let is_set = |name: &&str| std::env::var_os(name).is_some();
    (config.mailbox.ima.is_some() && CREDENTIAL_VARIABLES.as_flattened().iter().any(is_set)).then(
        || {
            "A chat may not pass on the variables that hold IMA's credentials. Keep them in \
         ~/.config/ima/client_id and ~/.config/ima/api_key as well."
                .to_owned()
        },
    )
}

/// One setting of the server's entry: the keys below the entry, and the value.
type Setting = (&'static [&'static str], Value);
