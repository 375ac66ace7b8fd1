//! A running agent: its pipes, and their copy in the run's log.

use std::io::Write;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdout, Command};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

use crate::agent::Sandbox;
use crate::agent::tree::Tree;

const LINE_LIMIT: usize = 16 << 20;
const TRANSCRIPT_LIMIT: usize = 8 << 20;
const STDERR_LIMIT: usize = 1 << 20;
/// How much of the end of stderr is kept to explain a failure.
const LAST_WORDS: usize = 2 << 10;
/// How long the pipes get to empty once the program has ended.
const DRAIN: Duration = Duration::from_secs(2);
/// How long an agent gets to save its session and leave.
pub const GRACE: Duration = Duration::from_secs(20);

pub struct Process {
    life: Life,
    input: Option<mpsc::UnboundedSender<Vec<u8>>>,
    output: ChildStdout,
    /// Output that is not yet a whole line.
    partial: Vec<u8>,
    transcript: Log,
    last_words: Arc<Mutex<Vec<u8>>>,
    /// They serve stdin and stderr, so that neither can fill up while we wait on stdout.
    pumps: JoinSet<()>,
    /// Dropped last, since the scratch folder goes with it.
    _sandbox: Option<Sandbox>,
}

enum Life {
    Running(Box<Tree>),
    Ended { exit: Option<ExitStatus>, drained_by: Instant },
}

impl Process {
    pub fn start(mut command: Command, log: &Path, sandbox: Option<Sandbox>) -> Result<Self> {
        let transcript = Log::open(log, TRANSCRIPT_LIMIT)?;
        let mut complaints = Log::open(log, STDERR_LIMIT)?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let spawned = match &sandbox {
            Some(sandbox) => sandbox.spawn(command),
            None => Tree::spawn(command),
        };
        let (tree, (mut stdin, output, mut stderr)) =
            spawned.context("the agent could not be started")?;

        let mut pumps = JoinSet::new();
        let (input, mut queue) = mpsc::unbounded_channel::<Vec<u8>>();
        pumps.spawn(async move {
            // An agent need not read its input.
            while let Some(bytes) = queue.recv().await
                && stdin.write_all(&bytes).await.is_ok()
            {
                _ = stdin.flush().await;
            }
        });
        let last_words = Arc::new(Mutex::new(Vec::new()));
        let kept = Arc::clone(&last_words);
        pumps.spawn(async move {
            while let Some(chunk) = chunk(&mut stderr).await {
                complaints.add(&chunk);
                let mut kept = kept.lock();
                kept.extend(chunk);
                let excess = kept.len().saturating_sub(LAST_WORDS);
                kept.drain(..excess);
            }
        });
        let (life, input) = (Life::Running(Box::new(tree)), Some(input));
        Ok(Self {
            life,
            input,
            output,
            partial: Vec::new(),
            transcript,
            last_words,
            pumps,
            _sandbox: sandbox,
        })
    }

    /// Writes all the input that there will be.
    pub fn feed(&mut self, text: &str) {
        if let Some(input) = self.input.take() {
            _ = input.send(text.into());
        }
    }

    /// Writes one line of JSON.
    pub fn send(&mut self, message: &Value) {
        let line = format!("{message}\n");
        self.transcript.add(format!("> {line}").as_bytes());
        if let Some(input) = &self.input {
            _ = input.send(line.into());
        }
    }

    /// The next piece of output, until it ends. Nothing is lost if the future is dropped.
    pub async fn read(&mut self) -> Option<Vec<u8>> {
        let read = loop {
            match &mut self.life {
                Life::Running(tree) => tokio::select! {
                    read = chunk(&mut self.output) => break read,
                    exit = tree.wait() => self.life = Life::ended(exit.ok()),
                },
                Life::Ended { drained_by, .. } => {
                    break timeout_at(*drained_by, chunk(&mut self.output)).await.ok()?;
                }
            }
        };
        // Logged as it comes, since a run that is stopped gets no further.
        read.inspect(|chunk| self.transcript.add(chunk))
    }

    /// The next line that is a JSON object. Banners and other stray lines reach only the log.
    pub async fn receive(&mut self) -> Result<Option<Value>> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.partial[searched..].iter().position(|&byte| byte == b'\n') {
                let line: Vec<_> = self.partial.drain(..=searched + end).collect();
                if let Ok(message @ Value::Object(_)) = serde_json::from_slice(&line) {
                    return Ok(Some(message));
                }
                searched = 0;
                continue;
            }
            searched = self.partial.len();
            ensure!(searched <= LINE_LIMIT, "the agent printed a line of more than 16 MiB");
            match self.read().await {
                Some(chunk) => self.partial.extend(chunk),
                None if self.partial.is_empty() => return Ok(None),
                None => self.partial.push(b'\n'),
            }
        }
    }

    /// Closes its input, and waits for it to end.
    pub async fn exit(&mut self) -> Result<ExitStatus> {
        self.input = None;
        while self.read().await.is_some() {}
        if let Life::Running(tree) = &mut self.life {
            self.life = Life::ended(tree.wait().await.ok());
        }
        _ = timeout(DRAIN, async { while self.pumps.join_next().await.is_some() {} }).await;
        match self.life {
            Life::Ended { exit: Some(exit), .. } => Ok(exit),
            _ => anyhow::bail!("the system did not say how the agent ended"),
        }
    }

    /// Lets it save its session and end by itself, if it does so soon.
    pub async fn dismiss(&mut self) -> Option<ExitStatus> {
        timeout(GRACE, self.exit()).await.ok()?.ok()
    }

    /// The end of its stderr, which may hold a secret.
    pub fn last_words(&self) -> String {
        String::from_utf8_lossy(&self.last_words.lock()).into_owned()
    }
}

impl Life {
    /// Taking the tree's place ends what the program left behind, which would hold the pipes open.
    fn ended(exit: Option<ExitStatus>) -> Self {
        Self::Ended { exit, drained_by: Instant::now() + DRAIN }
    }
}

async fn chunk(pipe: &mut (impl AsyncRead + Unpin)) -> Option<Vec<u8>> {
    let mut buffer = Vec::with_capacity(16 << 10);
    matches!(pipe.read_buf(&mut buffer).await, Ok(1..)).then_some(buffer)
}

/// One writer's share of the run's log.
pub struct Log {
    file: fs_err::File,
    room: usize,
}

impl Log {
    pub fn open(path: &Path, room: usize) -> Result<Self> {
        Ok(Self { file: fs_err::OpenOptions::new().create(true).append(true).open(path)?, room })
    }

    pub fn add(&mut self, bytes: &[u8]) {
        let fitting = bytes.len().min(self.room);
        _ = self.file.write_all(&bytes[..fitting]);
        self.room -= fitting;
        if fitting > 0 && self.room == 0 {
            _ = self.file.write_all(b"\n[the rest is not logged]\n");
        }
    }
}
