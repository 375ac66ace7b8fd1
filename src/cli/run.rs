//! `run`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::args::Run;
use crate::agent::{CommandRunner, Runner, own_program};
use crate::database::is_corrupt;
use crate::mailbox::{Environment, Mailbox, check_journal, discard_index};
use crate::worker::Worker;

/// So that a failing disk is not kept busy with one rebuild after another.
const BEFORE_REBUILD: Duration = Duration::from_secs(1);

pub async fn run(mut mailbox: Arc<Mailbox>, args: Run) -> Result<()> {
    // Now, before an upgrade can replace it.
    _ = own_program();
    let mut stop = std::pin::pin!(stop_signal()?);
    let runner = args.exec.as_deref().map(CommandRunner::new).transpose()?;
    let runner = runner.map(|runner| Arc::new(runner) as Arc<dyn Runner>);
    loop {
        let (home, me) = (mailbox.home().clone(), mailbox.me().clone());
        let mut worker = Worker::new(mailbox, runner.clone()).await?;
        let _listening = (!args.once).then(|| home.worker_bell().listen(worker.waker()));
        match worker.check_crew()? {
            true => tracing::info!("{me} is taking tasks"),
            false => tracing::info!(
                "{me} is syncing only; run `kbmail setup`, or give --exec, to have tasks run"
            ),
        }
        let work = async { if args.once { worker.run_once().await } else { worker.run().await } };
        let outcome = tokio::select! {
            outcome = work => outcome,
            () = &mut stop => {
                tracing::info!("stopping");
                return worker.stop().await;
            }
        };
        let (is_displaced, is_damaged) =
            (worker.is_displaced(), outcome.as_ref().is_err_and(is_corrupt));
        let stopped = worker.stop().await;
        if args.once || !(is_displaced || is_damaged) {
            return outcome.and(stopped);
        }
        if is_displaced {
            tracing::warn!("files were removed from {}; starting afresh", home.dir().display());
        } else {
            check_journal(&home)?;
            tracing::warn!("the index was damaged, and is being rebuilt");
            discard_index(&home);
            tokio::time::sleep(BEFORE_REBUILD).await;
        }
        mailbox = Arc::new(Mailbox::open(&home, &Environment::real())?);
    }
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
