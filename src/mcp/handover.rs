//! Marks mail as read when its answer has been written to a client that is still there.
//!
//! A tool's handler cannot know that: its answer is dropped if the call was cancelled, and a chat
//! may close in the middle of a wait. So the marking is done in the transport.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, RequestId, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{Stdin, Stdout};
use tokio::sync::{RwLock, SetOnce};

use crate::desk::{Desk, Mark};

#[derive(Default)]
pub struct Handover {
    promised: Mutex<HashMap<RequestId, (Desk, Vec<Mark>)>>,
    /// Shared by the answers that are being written and marked.
    under_way: RwLock<()>,
    left: SetOnce<()>,
}

impl Handover {
    pub fn stdio(self: &Arc<Self>) -> Stdio {
        let pipes = AsyncRwTransport::new_server(tokio::io::stdin(), tokio::io::stdout());
        Stdio { pipes, handover: self.clone() }
    }

    /// The answer to this request holds this mail.
    pub fn promise(&self, request: RequestId, desk: Desk, mail: Vec<Mark>) {
        if !mail.is_empty() {
            self.promised.lock().insert(request, (desk, mail));
        }
    }

    /// Waits until all that the client has been given is marked, or a quick one would get it twice.
    pub async fn settle(&self) {
        drop(self.under_way.write().await);
    }

    pub async fn client_left(&self) {
        self.left.wait().await;
    }
}

pub struct Stdio {
    pipes: AsyncRwTransport<RoleServer, Stdin, Stdout>,
    handover: Arc<Handover>,
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let handover = self.handover.clone();
        let promised = match &message {
            JsonRpcMessage::Response(answer) => handover.promised.lock().remove(&answer.id),
            _ => None,
        };
        let write = self.pipes.send(message);
        async move {
            let _under_way = handover.under_way.read().await;
            // Asked before writing, since a client may leave the moment that it has its answer.
            let promised = promised.filter(|_| !handover.left.initialized());
            write.await?;
            if let Some((desk, mail)) = promised
                && let Err(error) = desk.mark_read(mail).await
            {
                tracing::warn!("this mail will be shown again: {error:#}");
            }
            Ok(())
        }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let message = self.pipes.receive().await;
        if message.is_none() {
            _ = self.handover.left.set(());
        }
        message
    }

    async fn close(&mut self) -> io::Result<()> {
        self.pipes.close().await
    }
}
