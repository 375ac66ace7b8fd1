//! The command line: parse, call, print.

mod args;
mod ask;
mod check;
mod connecting;
mod deciding;
mod demo;
mod digest;
mod health;
mod keys;
mod memory;
mod notify;
mod planning;
mod plugins;
mod private;
mod reading;
mod run;
mod screen;
mod service;
mod setup;
mod writing;

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Parser;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

use self::args::{Cli, Command};
use self::screen::{LogWriter, Screen};
use crate::database::{is_corrupt, is_full};
use crate::desk::{self, Caller, Desk, Line};
use crate::home::Home;
use crate::mailbox::{self, Environment, Mailbox};

const OWNER_ONLY: &str = "this command is for the owner, and does not work inside a run; here you \
                          have send, plan, wait, show, reply, inbox, list, board, search, status, \
                          resume, memory and note";

/// A failure that the command has explained in its result.
#[derive(Debug, thiserror::Error)]
#[error("the command failed")]
struct Reported;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    start_log(matches!(cli.command, Command::Run(_)));
    let outcome = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Into::into)
        .and_then(|runtime| {
            let outcome = runtime.block_on(with_sound_index(cli));
            // A read from a dead share must not keep the process alive.
            runtime.shutdown_background();
            outcome
        });
    match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) =>
        {
            return ExitCode::SUCCESS;
        }
        Err(error) if error.is::<Reported>() => {}
        Err(error) => screen::note(&format!("error: {error:#}")),
    }
    ExitCode::FAILURE
}

/// Discards an index that turns out to be damaged, and starts again where that repeats nothing.
async fn with_sound_index(cli: Cli) -> Result<()> {
    let (home, may_repeat) = (cli.home.clone(), !cli.command.publishes());
    let locate = || Home::locate(home.as_deref());
    match dispatch(cli).await {
        Err(error) if is_full(&error) => Err(error.context(locate()?.no_room())),
        Err(error) if is_corrupt(&error) => {
            mailbox::check_journal(&locate()?)?;
            mailbox::discard_index(&locate()?);
            match may_repeat {
                true => dispatch(Cli::parse()).await,
                false => Err(error.context(
                    "the index was damaged, and is being rebuilt; see with `kbmail list` whether \
                     this has to be done again",
                )),
            }
        }
        outcome => outcome,
    }
}

/// A worker tells what it does and when. Other commands speak only of trouble.
fn start_log(is_worker: bool) {
    let log = tracing_subscriber::fmt().with_writer(|| LogWriter).with_target(false);
    let local_time: fn(&mut Writer) -> std::fmt::Result =
        |to| write!(to, "{}", chrono::Local::now().format("%F %T"));
    let levels = Targets::new()
        .with_default(if is_worker { Level::INFO } else { Level::WARN })
        // The first would tell of every connection, and the second quote a refused key.
        .with_target("rmcp", Level::WARN)
        .with_target("async_openai", LevelFilter::OFF);
    match is_worker {
        true => log.with_timer(local_time).finish().with(levels).init(),
        false => log.without_time().finish().with(levels).init(),
    }
}

async fn dispatch(cli: Cli) -> Result<()> {
    let screen = Screen { json: cli.json };
    // Inside a run there is no home, so a command works there only if it goes through the desk.
    let line = Line::from_environment()?;
    let home = || {
        ensure!(line.is_none(), OWNER_ONLY);
        Home::locate(cli.home.as_deref())
    };
    let open = || open_mailbox(&home()?);
    let desk = || match &line {
        Some(line) => Ok(Desk::Worker(line.clone())),
        None => open().map(|mailbox| Desk::new(mailbox, Caller::Owner)),
    };
    match cli.command {
        Command::Init(args) => setup::init(&home()?, args, screen).await,
        Command::Trust(args) => setup::trust(&*open()?, args, screen).await,
        Command::Setup(args) => connecting::setup(&home()?, args, screen).await,
        Command::Revoke(args) => keys::revoke(&*open()?, args, screen).await,
        Command::Key(command) => keys::key(&home()?, command, screen).await,
        Command::Ask(args) => ask::ask(open()?, args, screen).await,
        Command::Plugins(args) => plugins::plugins(&home()?, args, screen),
        Command::Send(args) => writing::send(&desk()?, args, screen).await,
        Command::Plan { file } => planning::plan(&desk()?, file, screen).await,
        Command::Board(args) => planning::board(&desk()?, args, screen).await,
        Command::Run(args) => run::run(open()?, args).await,
        Command::Inbox => reading::inbox(&desk()?, screen).await,
        Command::List(args) => reading::list(&desk()?, args, screen).await,
        Command::Show(args) => reading::show(&desk()?, args, screen).await,
        Command::Wait(args) => reading::wait(&desk()?, args, screen).await,
        Command::Reply(args) => writing::reply(&desk()?, args, screen).await,
        Command::Note { text } => writing::note_step(&desk()?, text, screen).await,
        Command::Check { files } => check::check(home().ok(), &files, screen),
        Command::Approve(args) => deciding::approve(&*open()?, args, screen).await,
        Command::Deny { task } => deciding::deny(&*open()?, &task, screen).await,
        Command::Takeover { task, to } => deciding::take_over(&*open()?, &task, to, screen).await,
        Command::Pause => deciding::pause(&*open()?, screen),
        Command::Unpause => deciding::unpause(&*open()?, screen),
        Command::Cancel { task } => writing::post(&desk()?, desk::Cancel { task }, screen).await,
        Command::Retry { task } => writing::post(&desk()?, desk::Retry { task }, screen).await,
        Command::Archive { task } => writing::archive(&desk()?, task, screen).await,
        Command::Status if line.is_some() => reading::overview(&desk()?, screen).await,
        Command::Status => health::status(&*open()?, screen).await,
        Command::Search(args) if args.remote => {
            reading::search_remote(&*open()?, args, screen).await
        }
        Command::Search(args) => reading::search(&desk()?, args, screen).await,
        Command::Resume(resume) => memory::told(&desk()?, resume, screen).await,
        Command::Memory(command) => memory::memory(&desk()?, command, screen).await,
        Command::Private(command) => private::private(&*open()?, command, screen).await,
        Command::Ping { name, timeout } => health::ping(&open()?, name, timeout, screen).await,
        Command::Digest(args) => digest::digest(&open()?, args, screen).await,
        Command::Notify { text } => notify::notify(&*open()?, &text, screen).await,
        Command::Doctor => health::doctor(&home()?, screen).await,
        Command::Mcp => serve(line, cli.home).await,
        Command::Service(order) => service::service(&home()?, order, screen).await,
        Command::Demo => {
            ensure!(line.is_none(), OWNER_ONLY);
            demo::demo(screen).await
        }
        Command::DemoAgent => demo::agent(),
    }
}

fn open_mailbox(home: &Home) -> Result<Arc<Mailbox>> {
    Ok(Arc::new(Mailbox::open(home, &Environment::real())?))
}

/// It starts even where `init` has yet to run, and each call then says what to do.
async fn serve(line: Option<Line>, home: Option<PathBuf>) -> Result<()> {
    crate::mcp::serve(move || match &line {
        Some(line) => Ok(Desk::Worker(line.clone())),
        None => Ok(Desk::new(open_mailbox(&Home::locate(home.as_deref())?)?, Caller::Chat)),
    })
    .await
}
