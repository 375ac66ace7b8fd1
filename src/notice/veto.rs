//! The pre-run hooks, each of which can stop a run.

use anyhow::Result;

use crate::agent::run_hook;
use crate::board::Task;
use crate::home::EventKind;
use crate::mailbox::Mailbox;

/// Why the task must not run, in words for its opener. A hook that gives no verdict has refused.
pub async fn veto(mailbox: &Mailbox, task: &Task) -> Result<Option<String>> {
    let view = mailbox.view();
    let hooks: Vec<_> =
        view.config.hooks.iter().filter(|hook| hook.on.contains(&EventKind::PreRun)).collect();
    let Some(handoff) = task.handoff().filter(|_| !hooks.is_empty()) else { return Ok(None) };
    // All that the agent will be asked, or a long text or a follow-up would slip past the hook.
    let mut asked = Vec::new();
    for handoff in task.handoffs() {
        asked.push(mailbox.whole_text(&handoff.file).await?);
    }
    let event = mailbox.task_event(task, handoff, EventKind::PreRun, &asked.join("\n\n"));
    let input = serde_json::to_string(&event)?;
    for hook in hooks {
        // Only stdout is meant for others. An error's detail may hold a path or a secret.
        let reason = match run_hook(hook, mailbox.home(), &input).await {
            Ok((exit, _)) if exit.success() => continue,
            Ok((exit, reason)) if reason.is_empty() => format!("it ended with {exit}"),
            Ok((_, reason)) => reason,
            Err(error) => {
                tracing::warn!("a pre-run hook failed: {error:#}");
                error.to_string()
            }
        };
        return Ok(Some(format!("Not run: {}'s pre-run hook stopped it: {reason}", mailbox.me())));
    }
    Ok(None)
}
