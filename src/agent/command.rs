//! The `--exec` runner: any program, with the brief on stdin and the report on stdout.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::tree::Tree;
use super::{Job, Outcome, Runner};
use crate::protocol::decode;
use crate::store::ima::CREDENTIAL_VARIABLES;

/// An agent that prints more has failed, since a report is never cut.
const OUTPUT_LIMIT: usize = 4 << 20;
const LOG_LIMIT: usize = 1 << 20;
/// How long the pipes get to empty once the program has ended.
const DRAIN: Duration = Duration::from_secs(2);

pub struct CommandRunner {
    program: PathBuf,
    arguments: Vec<OsString>,
}

impl CommandRunner {
    /// Runs happen in the task's own folder, so the program, and any argument that names a file
    /// here, is turned into an absolute path now.
    pub fn new(command: &str) -> Result<Self> {
        let words = split(command)?;
        let (program, arguments) = words
            .split_first()
            .context("the command to run is empty; give one, as in --exec 'python3 agent.py'")?;
        let program = which::which(program).ok().with_context(|| {
            format!("cannot find the program `{program}`; give its full path, or put it on PATH")
        })?;
        Ok(Self {
            program: std::path::absolute(program)?,
            arguments: arguments.iter().map(|argument| anchored(argument)).collect(),
        })
    }
}

/// A bare word stays as it is, even if a file has that name: it may be a subcommand.
fn anchored(argument: &str) -> OsString {
    let value_at = argument.find('=').filter(|_| argument.starts_with('-')).map_or(0, |at| at + 1);
    let (option, value) = argument.split_at(value_at);
    let names_file = value.contains(['/', '\\']) && Path::new(value).exists()
        || value.contains('.') && Path::new(value).is_file();
    match std::path::absolute(value) {
        Ok(path) if names_file => [option.as_ref(), path.as_os_str()].into_iter().collect(),
        _ => argument.into(),
    }
}

#[cfg(unix)]
fn split(command: &str) -> Result<Vec<String>> {
    shell_words::split(command).context("the command to run has a quote that is never closed")
}

/// By Windows' own rules, under which a backslash is part of a path.
#[cfg(windows)]
fn split(command: &str) -> Result<Vec<String>> {
    Ok(winsplit::split(command))
}

/// A path as one word of a command.
pub fn quote(path: &Path) -> String {
    #[cfg(unix)]
    return shell_words::quote(&path.to_string_lossy()).into_owned();
    #[cfg(windows)]
    return format!("\"{}\"", path.display());
}

#[async_trait]
impl Runner for CommandRunner {
    async fn run(&self, job: &Job) -> Result<Outcome> {
        let log = fs_err::OpenOptions::new().create(true).append(true).open(&job.log)?;
        let mut command = tokio::process::Command::new(&self.program);
        command.args(&self.arguments).current_dir(job.workspace.dir());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.envs(job.variables.clone()).env("PYTHONUTF8", "1");
        for variable in CREDENTIAL_VARIABLES.as_flattened() {
            command.env_remove(variable);
        }
        let (mut tree, (mut stdin, stdout, stderr)) = match Tree::spawn(command) {
            Ok(spawned) => spawned,
            Err(error) => {
                return Ok(Outcome::Failure(format!("the agent could not be started: {error}")));
            }
        };

        let mut output = Vec::new();
        let exit = {
            // An agent need not read its brief, and the pipe closes either way.
            let feed = async move { _ = stdin.write_all(job.brief.as_bytes()).await };
            let collect = drain(stdout, |chunk| {
                // Logged as it comes, since a run that is stopped gets no further.
                _ = (&log).write_all(chunk);
                output.extend(chunk);
                output.len() <= OUTPUT_LIMIT
            });
            let mut room = LOG_LIMIT;
            let keep_log = drain(stderr, |chunk| {
                _ = (&log).write_all(&chunk[..chunk.len().min(room)]);
                room = room.saturating_sub(chunk.len());
                true
            });
            let mut pipes = std::pin::pin!(async {
                tokio::try_join!(
                    async {
                        feed.await;
                        Ok(())
                    },
                    collect,
                    keep_log
                )
            });
            tokio::select! {
                exit = tree.wait() => {
                    // What it left behind would hold the pipes open.
                    drop(tree);
                    _ = tokio::time::timeout(DRAIN, pipes).await;
                    Some(exit?)
                }
                piped = &mut pipes => match piped {
                    Ok(_) => Some(tree.wait().await?),
                    Err(Overflow) => None,
                },
            }
        };

        Ok(match exit.filter(|_| output.len() <= OUTPUT_LIMIT) {
            None => Outcome::Failure(
                "the agent printed more than 4 MiB; large results belong in files".into(),
            ),
            Some(exit) if !exit.success() => {
                Outcome::Failure(format!("the agent ended with {exit}"))
            }
            Some(_) => match decode(&output) {
                answer if answer.trim().is_empty() => {
                    Outcome::Failure("the agent ended with no output".into())
                }
                answer => Outcome::Answer(answer),
            },
        })
    }
}

struct Overflow;

/// Reads to the end, for as long as `take` has room.
async fn drain(
    mut pipe: impl AsyncRead + Unpin,
    mut take: impl FnMut(&[u8]) -> bool,
) -> Result<(), Overflow> {
    let mut buffer = vec![0; 16 << 10];
    while let Ok(read @ 1..) = pipe.read(&mut buffer).await {
        if !take(&buffer[..read]) {
            return Err(Overflow);
        }
    }
    Ok(())
}
