//! `run`.

use std::sync::Arc;

use anyhow::Result;

use super::args::Run;
use crate::agent::{CommandRunner, Runner};
use crate::mailbox::Mailbox;
use crate::worker::Worker;

pub async fn run(mailbox: Arc<Mailbox>, args: Run) -> Result<()> {
    let stop = stop_signal()?;
    let command = args.exec.or_else(|| mailbox.view().config.worker.exec.clone());
    let runner = command.as_deref().map(CommandRunner::new).transpose()?;
    let mut worker =
        Worker::new(mailbox.clone(), runner.map(|runner| Arc::new(runner) as Arc<dyn Runner>))
            .await?;
    let _listening = (!args.once).then(|| mailbox.home().worker_bell().listen(worker.waker()));
    match command {
        Some(_) => tracing::info!("{} is taking tasks", mailbox.me()),
        None => tracing::info!("{} is syncing only; give --exec to have tasks run", mailbox.me()),
    }
    let outcome = tokio::select! {
        outcome = async { if args.once { worker.run_once().await } else { worker.run().await } } => outcome,
        () = stop => {
            tracing::info!("stopping");
            Ok(())
        }
    };
    outcome.and(worker.stop().await)
}

/// Listens from now on, and resolves when the user or the system asks us to stop.
#[cfg(unix)]
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}

#[cfg(windows)]
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};
    let (mut interrupt, mut stop, mut close) = (ctrl_c()?, ctrl_break()?, ctrl_close()?);
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = stop.recv() => {}, _ = close.recv() => {} }
    })
}
