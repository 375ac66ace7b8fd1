//! `notify`.

use anyhow::Result;

use super::Reported;
use super::screen::{Screen, busy};
use crate::mailbox::Mailbox;
use crate::notice;

pub async fn notify(mailbox: &Mailbox, text: &str, screen: Screen) -> Result<()> {
    let trials = busy("Sending", notice::notify(mailbox, text)).await?;
    screen.result(&trials, || {
        let lines = trials.iter().map(|trial| match &trial.error {
            None => format!("{}: sent\n", trial.notice),
            Some(error) => format!("{}: not sent: {error}\n", trial.notice),
        });
        lines.collect()
    })?;
    if trials.iter().all(|trial| trial.error.is_none()) { Ok(()) } else { Err(Reported.into()) }
}
