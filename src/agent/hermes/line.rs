//! The worker's end of the gate plugin's line.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::stream::{FuturesUnordered, StreamExt};
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::protocol::Hash;

const MESSAGE_LIMIT: u64 = 32 << 20;
const PATIENCE: Duration = Duration::from_secs(60);
const CONNECTIONS: usize = 16;

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum Event {
    /// The hooks are in place, and one has been seen to refuse a call.
    Ready,
    /// Takes `true`, or the words of a refusal.
    Call {
        tool: String,
        input: Value,
        folder: PathBuf,
    },
    /// The model is about to be asked. Takes the tools to offer it.
    Offer {
        tools: Vec<String>,
    },
    /// The model has replied, with text or tool calls or both.
    Reply {
        tokens: u64,
        speaks: bool,
        calls: bool,
    },
    Error {
        words: String,
    },
    Answer {
        text: String,
    },
    End {
        completed: bool,
    },
}

#[derive(Deserialize)]
struct Message {
    secret: String,
    #[serde(flatten)]
    event: Event,
}

pub struct Line {
    listener: TcpListener,
    /// Other users of the machine can reach the port too.
    secret: String,
}

impl Line {
    pub const VARIABLE: &str = "KBMAIL_GATE";

    pub async fn open() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await;
        let listener = listener.context("cannot listen on loopback for the gate plugin")?;
        Ok(Self { listener, secret: hex::encode(crate::home::random::<16>()?) })
    }

    /// The value of [`Self::VARIABLE`].
    pub fn address(&self) -> Result<String> {
        Ok(format!("{}:{}", self.listener.local_addr()?.port(), self.secret))
    }

    pub async fn serve(&self, answer: impl Fn(Event) -> Value) -> Infallible {
        let mut open = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept(), if open.len() < CONNECTIONS => {
                    let exchange = accepted.map(|(stream, _)| self.exchange(stream, &answer));
                    open.extend(exchange.map(|exchange| tokio::time::timeout(PATIENCE, exchange)));
                }
                Some(_) = open.next() => {}
            }
        }
    }

    /// The plugin takes a connection that closes unanswered for a refusal.
    async fn exchange(&self, mut stream: TcpStream, answer: impl Fn(Event) -> Value) -> Option<()> {
        let mut line = Vec::new();
        BufReader::new((&mut stream).take(MESSAGE_LIMIT))
            .read_until(b'\n', &mut line)
            .await
            .ok()?;
        let message: Message = serde_json::from_slice(&line).ok()?;
        // Comparing hashes takes no longer for a guess that is nearly right.
        (Hash::of(&message.secret) == Hash::of(&self.secret)).then_some(())?;
        stream.write_all(answer(message.event).to_string().as_bytes()).await.ok()
    }
}
