//! `setup`.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;

use super::screen::{Screen, busy};
use super::{Reported, open_mailbox};
use crate::home::Home;
use crate::setup::{Agent, Plan, Trial, try_prompt};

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
}

#[derive(Args)]
struct Installed {
    /// How to start the agent, where kbmail does not find it
    #[arg(long, value_name = "'PROGRAM ARGS'")]
    command: Option<String>,
}

pub async fn setup(home: &Home, args: Setup, screen: Screen) -> Result<()> {
    let (agent, Installed { command }) = match args.agent {
        Choice::Hermes(installed) => (Agent::Hermes, installed),
        Choice::Workbuddy(installed) => (Agent::Workbuddy, installed),
        Choice::Codebuddy(installed) => (Agent::Codebuddy, installed),
        Choice::Claude(installed) => (Agent::Claude, installed),
        Choice::Codex(installed) => (Agent::Codex, installed),
    };
    let plan = match args.undo {
        true => Plan::disconnect(home, agent)?,
        false => Plan::connect(home, agent, command)?,
    };
    if !args.dry_run {
        plan.apply()?;
    }
    screen.say(&describe(&plan, args.dry_run, args.undo))?;

    let mut missing = (plan.command.is_none() && !args.undo).then(|| agent.not_found());
    screen.say(&missing.iter().map(|cause| format!("No runner: {cause}.")).collect::<String>())?;
    let mut trial = None;
    if plan.command.is_some() && !args.dry_run && !args.no_trial {
        let tried = busy("Trying a prompt", try_prompt(open_mailbox(home)?, agent.name())).await?;
        screen.say(&verdict(agent, &tried))?;
        missing.clone_from(&tried.trouble);
        trial = Some(tried);
    }
    let result = json!({
        "agent": agent.name(),
        "command": plan.command,
        "changes": plan.changes,
        "applied": !args.dry_run,
        "trial": trial,
        "missing": missing,
        "advice": plan.advice,
    });
    screen.result(&result, || plan.advice.join("\n"))?;
    missing.map_or(Ok(()), |_| Err(Reported.into()))
}

fn describe(plan: &Plan, dry_run: bool, undo: bool) -> String {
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
    text.extend(plan.changes.is_empty().then_some("Nothing needs changing."));
    text
}

fn verdict(agent: Agent, trial: &Trial) -> String {
    let name = agent.name();
    let place = if trial.sandbox { "in the sandbox" } else { "without a sandbox" };
    match &trial.trouble {
        None => format!(
            "{name} answered a prompt, {place}. `kbmail run` or `kbmail service install` has it \
             take tasks."
        ),
        Some(cause) => format!(
            "{name} did not answer a prompt: {cause}.\n{}\nIts own words are in {}.",
            agent.login_advice(),
            trial.log.display()
        ),
    }
}
