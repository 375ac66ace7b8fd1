//! What an agent may do with the mailbox, defined once for the command line and for models' tools.
//!
//! Nothing here approves, denies or trusts: those stay with the person at the terminal.

mod board;
mod channel;
mod clerk;
mod files;
mod memory;
mod overview;
mod plan;
mod reading;
mod resume;
mod tools;
mod view;
mod writing;

use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use board::{Board, Card};
pub use channel::{CHANNEL_VARIABLE, Channel, Line};
pub use clerk::{Caller, Clerk, Run};
pub use files::{Words, read};
pub use memory::{Forget, Import, ListMemory, Memories, Remember, SearchMemory, ShowMemory};
pub use overview::Overview;
pub use plan::PostPlan;
pub use reading::{Inbox, List, Search, Show, Shown, Wait, Waited};
pub use resume::Resume;
pub use tools::{Call, Told, Tool};
pub use view::{AttachmentView, FileView, Mark, state_of};
pub use writing::{Archive, Cancel, Note, Posted, Reply, Retry, SendTask};

use self::reading::MarkRead;
use crate::mailbox::Mailbox;
use crate::model::{Kind, Parameter, Signature};

/// A request. To add one, implement this and give it a line in `tools.rs`.
pub trait Operation: Serialize + DeserializeOwned + Send + Sync + 'static {
    type Output: Serialize + DeserializeOwned + Send;
    const SIGNATURE: Signature;

    /// Reads the files that it names. This and `finish` run in the caller's process, so that a
    /// sandboxed agent cannot have the worker open what it could not open itself.
    fn prepare(&mut self) -> Result<()> {
        Ok(())
    }

    /// Runs where the mailbox is.
    fn perform(&self, clerk: &Clerk) -> impl Future<Output = Result<Self::Output>> + Send;

    /// Writes the files that it asked for.
    fn finish(&self, _: &mut Self::Output) {}

    /// The result for a model, in few tokens.
    fn tell(&self, output: Self::Output) -> Told;
}

/// Where operations are handed in.
pub enum Desk {
    Here(Clerk),
    /// Inside a run, where only the worker has the home and the key.
    Worker(Line),
}

impl Desk {
    pub fn new(mailbox: Arc<Mailbox>, caller: Caller) -> Self {
        Self::Here(Clerk { mailbox, caller })
    }

    pub async fn call<O: Operation>(&self, operation: &mut O) -> Result<O::Output> {
        operation.prepare()?;
        let mut output = match self {
            // A run shares the worker's index, which is for the worker to replace.
            Self::Here(clerk) if clerk.run().is_some() => operation.perform(clerk).await?,
            Self::Here(clerk) => {
                clerk.mailbox.with_sound_index(|| operation.perform(clerk)).await?
            }
            Self::Worker(line) => line.call(operation).await?,
        };
        operation.finish(&mut output);
        Ok(output)
    }

    /// To be called once the files have been handed over, never before.
    pub async fn mark_read(&self, files: impl IntoIterator<Item = Mark>) -> Result<()> {
        let files: Vec<_> = files.into_iter().collect();
        if files.is_empty() { Ok(()) } else { self.call(&mut MarkRead { files }).await }
    }
}
