//! Where a directory's file operations run.

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::oneshot;

pub type Work = Box<dyn FnOnce() + Send>;

/// A simulation runs the operations itself, to fix their order and to crash between any two.
#[async_trait]
pub trait Disk: Send + Sync {
    async fn run(&self, work: Work) -> io::Result<()>;
}

/// Runs each off the async thread, so that one which hangs stalls nothing else.
pub struct Threads;

#[async_trait]
impl Disk for Threads {
    async fn run(&self, work: Work) -> io::Result<()> {
        Ok(tokio::task::spawn_blocking(work).await?)
    }
}

impl dyn Disk {
    pub(super) async fn patiently<T: Send + 'static>(
        &self,
        patience: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let (tell, outcome) = oneshot::channel();
        let ran = tokio::time::timeout(patience, self.run(Box::new(|| _ = tell.send(work()))));
        ran.await.map_err(|_| io::Error::other("the disk or share does not answer"))??;
        outcome.await.map_err(io::Error::other)
    }
}
