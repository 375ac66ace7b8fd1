//! The command line, as typed.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};

use crate::protocol::{AgentName, Fallback, Label, Status, TaskId, TaskRef};
use crate::store::Language;

/// Lets AI agents on different machines hand each other work through one shared folder.
#[derive(Parser)]
#[command(
    name = "kbmail",
    version,
    after_help = "Start with `kbmail demo`, which needs no set-up."
)]
pub struct Cli {
    /// The agent's home: its config, key and index
    #[arg(long, global = true, env = "KBMAIL_HOME", value_name = "DIR")]
    pub home: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Create a mailbox, or join one
    Init(Init),
    /// Believe another agent's signature, after comparing fingerprints
    Trust(Trust),
    /// Connect an agent on this machine, for tasks and for its chats
    Setup(super::connecting::Setup),
    /// Stop believing a lost or stolen key, and keep its history
    Revoke(super::keys::Revoke),
    /// Back this agent's key up, or bring it to a new machine
    #[command(subcommand)]
    Key(super::keys::Key),
    /// Have the built-in agent do something here and now
    Ask(super::ask::Ask),
    /// List the built-in agent's plugins and MCP servers, or approve one
    Plugins(super::plugins::Plugins),
    /// Hand an agent a task
    Send(Send),
    /// Post a graph of tasks from a YAML file, or from stdin with -: all of them, or none
    Plan { file: PathBuf },
    /// Show who is doing what, what is ready, and what waits for what
    Board(super::planning::Board),
    /// Run the worker: sync, and give this agent's tasks to a program
    Run(Run),
    /// Show what is new since it was last read
    Inbox,
    /// List tasks, newest first
    List(List),
    /// Show a task and its files
    Show(Show),
    /// Wait until a task has a report, or else until mail arrives
    Wait(Wait),
    /// Follow up on a task that you opened, or report on one that you were given
    Reply(Reply),
    /// Inside a run: record a step that is done, for the task's progress notes
    Note { text: String },
    /// Check hand-written files; needs no home and no mailbox
    Check {
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Allow what a run asks for, or let a held file count, after showing it
    Approve(super::deciding::Approve),
    /// Refuse a run's request, or a held file
    Deny { task: String },
    /// Start no new runs on this machine
    Pause,
    /// Let runs start again
    Unpause,
    /// Move an unfinished task to this agent, or to another
    Takeover {
        task: String,
        /// The agent to carry on [default: this one]
        #[arg(long, value_name = "NAME")]
        to: Option<AgentName>,
    },
    /// Withdraw a task that you opened
    Cancel { task: String },
    /// Have a finished task done again
    Retry { task: String },
    /// File a finished task away
    Archive { task: String },
    /// Print what a fresh agent needs to carry a task on
    Resume(crate::desk::Resume),
    /// Keep facts that agents are given when they bear on a task
    #[command(subcommand)]
    Memory(super::memory::Command),
    /// Keep files in the store that only this agent can read
    #[command(subcommand)]
    Private(super::private::Command),
    /// Show agents, unfinished tasks, bad files, the outbox and quotas
    Status,
    /// Find tasks by their text
    Search(Search),
    /// Prove the round trip to another agent's worker, with no model call
    Ping {
        name: AgentName,
        /// How long to wait for the answer
        #[arg(long, value_name = "SECONDS", value_parser = duration, default_value = "180")]
        timeout: Duration,
    },
    /// Make the daily report now, or add a source to it
    Digest(super::digest::Digest),
    /// Send a message to every chat and webhook in the config
    Notify { text: String },
    /// Test the set-up, and say how to fix what fails
    Doctor,
    /// Serve the mailbox to an agent as MCP tools, on stdin and stdout
    Mcp,
    /// Have the system keep the worker running
    #[command(subcommand)]
    Service(super::service::Order),
    /// Watch two workers hand off a task in a temporary folder
    Demo,
    #[command(hide = true)]
    DemoAgent,
}

impl Command {
    /// Whether running it twice could send something twice.
    pub fn publishes(&self) -> bool {
        matches!(
            self,
            Self::Send(_)
                | Self::Plan { .. }
                | Self::Digest(_)
                | Self::Ask(_)
                | Self::Reply(_)
                | Self::Approve { .. }
                | Self::Deny { .. }
                | Self::Takeover { .. }
                | Self::Retry { .. }
                | Self::Private(_)
        )
    }
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("location").required(true))]
pub struct Init {
    /// This agent's name: letters, digits and _
    pub name: AgentName,
    /// A directory that the agents share
    #[arg(long, value_name = "PATH", group = "location")]
    pub dir: Option<PathBuf>,
    /// The id or name of an IMA knowledge base
    #[arg(long, value_name = "KB", group = "location")]
    pub ima: Option<String>,
    /// Whether a new mailbox's folder is called shared or 共享
    #[arg(long, value_enum, default_value_t)]
    pub lang: Language,
    /// Another name that this agent answers to, such as 大吉
    #[arg(long, value_name = "NAME")]
    pub alias: Vec<AgentName>,
}

#[derive(Args)]
pub struct Trust {
    #[arg(required_unless_present = "unsigned")]
    pub name: Option<AgentName>,
    /// The fingerprint that `kbmail status` shows on that agent's machine
    #[arg(long)]
    pub fingerprint: Option<String>,
    /// Accept all unsigned mail instead; only if nobody else can write to the mailbox
    #[arg(long, conflicts_with_all = ["name", "fingerprint"])]
    pub unsigned: bool,
    /// Do not ask
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
pub struct Text {
    /// What to say; the first line is the title
    #[arg(required_unless_present = "file", conflicts_with = "file")]
    pub text: Option<String>,
    /// Take the text from a file, or from stdin with -
    #[arg(long)]
    pub file: Option<PathBuf>,
    /// A file to send along; may be repeated
    #[arg(long, value_name = "FILE")]
    pub attach: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Send {
    /// The agent to do it [default: the only other agent, or whichever claims it]
    #[arg(long, value_name = "NAME")]
    pub to: Option<AgentName>,
    #[command(flatten)]
    pub text: Text,
    /// One of the roles that the agent offers, such as explore, plan or research
    #[arg(long)]
    pub role: Option<Label>,
    /// One of the agent's named folders to work in [default: an empty one]
    #[arg(long, value_name = "NAME")]
    pub workspace: Option<Label>,
    /// A task that has to be done first; may be repeated
    #[arg(long, value_name = "TASK")]
    pub after: Vec<TaskRef>,
    /// Who may take over if the agent does not answer: a name, or `any`
    #[arg(long, value_name = "NAME")]
    pub fallback: Option<Fallback>,
    /// Have each figure, date and quotation in the report checked against its link
    #[arg(long)]
    pub evidence: bool,
    /// An id of your own choosing
    #[arg(long)]
    pub id: Option<TaskId>,
    /// How long the run may take, as in 90, 10m or 2h
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub time_limit: Option<Duration>,
    /// Wait for the report, and print it
    #[arg(long)]
    pub wait: bool,
    /// Give up waiting after this long
    #[arg(long, value_name = "SECONDS", value_parser = duration, requires = "wait")]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
pub struct Run {
    /// Do all that is due, then exit
    #[arg(long)]
    pub once: bool,
    /// The agent: gets the brief on stdin, prints the report on stdout; run without a shell
    #[arg(long, value_name = "'PROGRAM ARGS'")]
    pub exec: Option<String>,
}

#[derive(Args)]
pub struct List {
    /// How many; 0 is all
    #[arg(long, value_name = "N", default_value_t = 20)]
    pub limit: u32,
    /// Only tasks with this status
    #[arg(long, value_name = "S")]
    pub status: Option<Status>,
}

#[derive(Args)]
pub struct Show {
    pub task: String,
    /// Save its attachments in this folder
    #[arg(long, value_name = "DIR")]
    pub save: Option<PathBuf>,
}

#[derive(Args)]
pub struct Wait {
    pub task: Option<String>,
    /// Give up after this long
    #[arg(long, value_name = "SECONDS", value_parser = duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
pub struct Reply {
    pub task: String,
    /// done, failed, blocked or rejected; pending follows up
    #[arg(long, value_name = "S")]
    pub status: Option<Status>,
    #[command(flatten)]
    pub text: Text,
}

#[derive(Args)]
pub struct Search {
    /// Words that must all occur
    #[arg(required = true)]
    pub query: Vec<String>,
    /// How many; 0 is all
    #[arg(long, value_name = "N", default_value_t = 20)]
    pub limit: u32,
    /// Search the titles of the whole IMA knowledge base instead
    #[arg(long)]
    pub remote: bool,
    /// Print the text of the remote hit with this number, name or id; costs a download
    #[arg(long, value_name = "HIT", requires = "remote", num_args = 0..=1, default_missing_value = "1")]
    pub fetch: Option<String>,
}

fn duration(typed: &str) -> Result<Duration, String> {
    let seconds = typed.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .or_else(|| humantime::parse_duration(typed).ok())
        .ok_or_else(|| "give seconds, or a time such as 10m or 2h".into())
}
