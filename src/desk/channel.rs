//! A run's channel: how kbmail's commands and tools reach the worker from inside a run.
//!
//! It is loopback TCP, which every system has and which passes a sandbox that hides the home. A
//! connection carries one call: a line with the token, a line of JSON, and JSON in return.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use subtle::ConstantTimeEq;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;

use super::{Caller, Clerk, Operation, Run, Tool};
use crate::home::random;
use crate::mailbox::{INPUT_LIMIT, Mailbox};

/// Holds `TOKEN@ADDRESS`.
pub const CHANNEL_VARIABLE: &str = "KBMAIL_CHANNEL";

const TOKEN_BYTES: usize = 16;
/// Room for the largest message in Base64.
const REQUEST_LIMIT: u64 = INPUT_LIMIT * 3 / 2;
/// Further callers wait their turn.
const CONNECTIONS: usize = 32;
/// Any user of the machine can connect, and must not be able to sit on a connection.
const TOKEN_PATIENCE: Duration = Duration::from_secs(5);

/// The worker's end. Dropping it closes the port, and ends the calls in progress.
pub struct Channel {
    line: Line,
    server: JoinHandle<()>,
}

impl Channel {
    pub async fn open(mailbox: Arc<Mailbox>, run: Run) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .await
            .context("cannot listen on 127.0.0.1 for the run's own kbmail commands")?;
        let token = hex::encode(random::<TOKEN_BYTES>()?);
        let line = Line { address: listener.local_addr()?, token: token.clone() };
        let clerk = Clerk { mailbox, caller: Caller::Run(run) };
        Ok(Self { line, server: tokio::spawn(serve(listener, Arc::new((token, clerk)))) })
    }

    /// For the agent's environment.
    pub fn variable(&self) -> (&'static str, OsString) {
        (CHANNEL_VARIABLE, format!("{}@{}", self.line.token, self.line.address).into())
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(listener: TcpListener, run: Arc<(String, Clerk)>) {
    let mut calls = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = calls.join_next() => {}
            accepted = listener.accept(), if calls.len() < CONNECTIONS => match accepted {
                Ok((stream, _)) => {
                    let run = run.clone();
                    calls.spawn(async move { _ = answer(stream, &run.0, &run.1).await });
                }
                // Out of file handles, most likely, which passes.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

async fn answer(stream: TcpStream, token: &str, clerk: &Clerk) -> Result<()> {
    let mut stream = BufReader::new(stream);
    let mut offered = [0; 2 * TOKEN_BYTES + 1];
    timeout(TOKEN_PATIENCE, stream.read_exact(&mut offered)).await??;
    ensure!(bool::from(offered.ct_eq(format!("{token}\n").as_bytes())), "the token is wrong");

    let mut request = Vec::new();
    (&mut stream).take(REQUEST_LIMIT).read_until(b'\n', &mut request).await?;
    let perform = async move {
        ensure!(request.ends_with(b"\n"), "the request is cut short, or too large");
        let (name, request): (String, Value) = serde_json::from_slice(&request)?;
        Tool::perform(clerk, &name, request).await
    };
    let outcome = tokio::select! {
        biased;
        outcome = perform => outcome.map_err(|error| format!("{error:#}")),
        // The caller has gone, and its wait need not go on.
        _ = stream.read_u8() => return Ok(()),
    };
    stream.write_all(&serde_json::to_vec(&outcome)?).await?;
    Ok(stream.shutdown().await?)
}

/// The agent's end.
#[derive(Clone)]
pub struct Line {
    address: SocketAddr,
    token: String,
}

impl Line {
    /// `None` outside a run.
    pub fn from_environment() -> Result<Option<Self>> {
        let value = std::env::var_os(CHANNEL_VARIABLE).unwrap_or_default();
        let value = value.to_string_lossy();
        // An agent's config passes the variable on as `${…}`, which stays as it is outside a run.
        if value.is_empty() || value.starts_with("${") {
            return Ok(None);
        }
        let line = value.split_once('@').and_then(|(token, address)| {
            let address = address.parse().ok().filter(|at: &SocketAddr| at.ip().is_loopback())?;
            Some(Self { address, token: token.to_owned() })
        });
        line.map(Some).with_context(|| {
            format!("{CHANNEL_VARIABLE} is not as a worker sets it; outside a run, unset it")
        })
    }

    pub(super) async fn call<O: Operation>(&self, operation: &O) -> Result<O::Output> {
        let request = serde_json::to_string(&(O::SIGNATURE.name, operation))?;
        ensure!(
            (request.len() as u64) < REQUEST_LIMIT,
            "this message is past the limit of 64 MiB; send a link instead"
        );
        let exchange = async {
            let mut stream = TcpStream::connect(self.address).await?;
            stream.write_all(format!("{}\n{request}\n", self.token).as_bytes()).await?;
            let mut answer = Vec::new();
            stream.read_to_end(&mut answer).await.map(|_| answer)
        };
        // Not the I/O error itself: a broken pipe would pass for a closed stdout, and so a success.
        let answer = exchange.await.ok().filter(|answer| !answer.is_empty());
        let answer = answer.with_context(|| {
            format!(
                "the worker does not answer, so the run that set {CHANNEL_VARIABLE} has ended; \
                 outside a run, unset it"
            )
        })?;
        let outcome: Result<O::Output, String> = serde_json::from_slice(&answer)
            .context("the worker is another version of kbmail; restart it")?;
        outcome.map_err(|cause| anyhow!(cause))
    }
}
