//! `service run`: starts the worker as it would have started in the installing shell.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::sleep;

use super::record::Record;
use crate::home::Home;

const RESTART_DELAY: Duration = Duration::from_secs(10);
const RECORD_CHECK: Duration = Duration::from_secs(1);
/// A longer log is set aside when the worker next starts.
const LOG_LIMIT: u64 = 8 << 20;

pub fn log_path(home: &Home) -> PathBuf {
    home.logs_dir().join("service.log")
}

pub async fn launch(home: &Home) -> Result<()> {
    let record =
        Record::load(home)?.context("there is no service; run `kbmail service install`")?;
    #[cfg(unix)]
    if record.scheduler == super::Scheduler::Systemd {
        let error = std::os::unix::process::CommandExt::exec(&mut worker(home, &record));
        return Err(error).with_context(|| format!("cannot start {}", record.program.display()));
    }
    // Task Scheduler keeps no log, and does not restart a program that ends with an error.
    let mut current = Some(record);
    while let Some(record) = &current {
        tokio::select! {
            ran = run_once(home, record) => ran?,
            () = change_of(home, record) => {}
        }
        current = Record::load(home).unwrap_or(current);
    }
    Ok(())
}

fn worker(home: &Home, record: &Record) -> Command {
    let mut command = Command::new(&record.program);
    command.arg("--home").arg(home.dir()).arg("run").envs(&record.variables).stdin(Stdio::null());
    command.current_dir(if record.dir.is_dir() { &record.dir } else { home.dir() });
    command
}

/// Dropping it ends the worker.
async fn run_once(home: &Home, record: &Record) -> Result<()> {
    let path = log_path(home);
    fs_err::create_dir_all(home.logs_dir())?;
    if path.metadata().is_ok_and(|log| log.len() > LOG_LIMIT) {
        _ = std::fs::rename(&path, path.with_extension("old.log"));
    }
    let mut log = fs_err::OpenOptions::new().create(true).append(true).open(path)?;
    let mut command = tokio::process::Command::from(worker(home, record));
    command.stdout(Stdio::null()).stderr(log.file().try_clone()?).kill_on_drop(true);
    _ = match command.status().await {
        Ok(exit) => writeln!(log, "the worker ended with {exit}, and will be started again"),
        Err(error) => writeln!(log, "cannot start {}: {error}", record.program.display()),
    };
    sleep(RESTART_DELAY).await;
    Ok(())
}

/// Resolves when the service is removed, or installed with other settings.
async fn change_of(home: &Home, record: &Record) {
    while !Record::load(home).is_ok_and(|now| now.as_ref() != Some(record)) {
        sleep(RECORD_CHECK).await;
    }
}
