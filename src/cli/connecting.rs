//! `setup`.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;

use super::screen::{Screen, busy};
use super::{Reported, open_mailbox};
use crate::home::Home;
use crate::setup::{Agent, BUILTIN, Plan, Trial};

#[derive(Args)]
pub struct Setup {
    #[command(subcommand)]
    agent: Choice,
    /// Show what would change, and change nothing
    #[arg(long, global = true)]
    dry_run: bool,
    /// Take out what setup put in
    #[arg(long, global = true)]
    undo: bool,
    /// Do not try a prompt
    #[arg(long, global = true)]
    no_trial: bool,
}

#[derive(Subcommand)]
enum Choice {
    /// Hermes Agent
    Hermes(Installed),
    /// The WorkBuddy app, and the command line that comes with it
    Workbuddy(Installed),
    /// CodeBuddy Code
    Codebuddy(Installed),
    /// Claude Code
    Claude(Installed),
    /// Codex
    Codex(Installed),
    /// kbmail's own agent, which needs only a model
    Builtin(Endpoint),
}

#[derive(Args)]
struct Installed {
    /// How to start the agent, where kbmail does not find it
    #[arg(long, value_name = "'PROGRAM ARGS'")]
    command: Option<String>,
}

#[derive(Args)]
struct Endpoint {
    /// An OpenAI-compatible address, such as https://api.deepseek.com/v1
    #[arg(long, value_name = "URL", required_unless_present = "undo")]
    base_url: Option<String>,
    /// The model's name there
    #[arg(long, value_name = "NAME", required_unless_present = "undo")]
    model: Option<String>,
    /// The variable that holds the key [default: OPENAI_API_KEY]
    #[arg(long, value_name = "VAR")]
    key_env: Option<String>,
}

pub async fn setup(home: &Home, args: Setup, screen: Screen) -> Result<()> {
    let connect = |agent, installed: &Installed| {
        let plan = match args.undo {
            true => Plan::disconnect(home, agent)?,
            false => Plan::connect(home, agent, installed.command.clone())?,
        };
        anyhow::Ok((Some(agent), plan))
    };
    let (agent, mut plan) = match &args.agent {
        Choice::Hermes(installed) => connect(Agent::Hermes, installed)?,
        Choice::Workbuddy(installed) => connect(Agent::Workbuddy, installed)?,
        Choice::Codebuddy(installed) => connect(Agent::Codebuddy, installed)?,
        Choice::Claude(installed) => connect(Agent::Claude, installed)?,
        Choice::Codex(installed) => connect(Agent::Codex, installed)?,
        Choice::Builtin(Endpoint { base_url: Some(url), model: Some(model), key_env })
            if !args.undo =>
        {
            (None, Plan::use_builtin(home, url, model, key_env.as_deref())?)
        }
        Choice::Builtin(_) => (None, Plan::drop_builtin(home)?),
    };
    let (name, lacking) =
        (agent.map_or(BUILTIN, Agent::name), agent.filter(|_| plan.command.is_none()));
    let mut trial = None;
    if lacking.is_none() && !args.undo && !args.dry_run && !args.no_trial {
        let trying = plan.apply_on_trial(open_mailbox(home)?, name);
        trial = Some(busy("Trying a prompt", trying).await?);
    } else if !args.dry_run {
        plan.apply()?;
    }
    let has_failed = trial.as_ref().is_some_and(|trial| trial.trouble.is_some());
    screen.say(&describe(&plan, args.dry_run, args.undo, has_failed))?;

    let mut missing = lacking.filter(|_| !args.undo).map(Agent::not_found);
    screen.say(&missing.iter().map(|cause| format!("No runner: {cause}.")).collect::<String>())?;
    if let Some(trial) = &trial {
        screen.say(&verdict(agent, trial))?;
        missing.clone_from(&trial.trouble);
    }
    let result = json!({
        "agent": name,
        "command": plan.command,
        "changes": plan.changes,
        "applied": !args.dry_run,
        "trial": trial,
        "missing": missing,
        "advice": plan.advice(),
    });
    screen.result(&result, || plan.advice().join("\n"))?;
    missing.map_or(Ok(()), |_| Err(Reported.into()))
}

fn describe(plan: &Plan, dry_run: bool, undo: bool, has_failed: bool) -> String {
    let verb = match (dry_run, undo) {
        (true, true) => "Would remove",
        (true, false) => "Would write",
        (false, true) => "Removed",
        (false, false) => "Wrote",
    };
    let link = if undo { "from" } else { "to" };
    let mut text: String = plan.command.iter().map(|it| format!("Found {it}\n")).collect();
    for change in &plan.changes {
        text += &format!("{verb} {} {link} {}\n", change.what, change.file.display());
        if dry_run {
            text.extend(change.sets.iter().map(|line| format!("  {line}\n")));
        }
    }
    text.extend((plan.changes.is_empty() && !has_failed).then_some("Nothing needs changing."));
    text
}

/// `None` is the built-in agent.
fn verdict(agent: Option<Agent>, trial: &Trial) -> String {
    let name = agent.map_or(BUILTIN, Agent::name);
    let place = if trial.sandbox { "in the sandbox" } else { "without a sandbox" };
    match &trial.trouble {
        None => format!(
            "{name} answered a prompt, {place}. `kbmail run` or `kbmail service install` has it \
             take tasks."
        ),
        Some(cause) => format!(
            "{name} did not answer a prompt: {cause}.\n{}\nIts own words are in {}.",
            agent.map_or("Check the address, the model's name and the key.".into(), |it| it
                .login_advice()
                .to_string()),
            trial.log.display()
        ),
    }
}
