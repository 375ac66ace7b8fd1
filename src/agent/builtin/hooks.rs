//! The pre-tool hooks: programs, and rules in plain words that the `lite` model judges. A hook can
//! only refuse, and one that gives no verdict has refused.

use anyhow::{Result, bail};
use serde_json::json;

use super::run::Run;
use super::tools::could_be_tool;
use crate::agent::{Action, run_hook};
use crate::home::{EventKind, HookConfig, Tier};

const EVALUATOR: &str = include_str!("../../../templates/builtin/hook.md");

impl Run<'_> {
    pub async fn pass_hooks(&self, action: &Action) -> Result<()> {
        // A misspelt name must not switch a hook off.
        let may_mean = |name: &String| *name == action.tool || !could_be_tool(&self.kit, name);
        let applies = |hook: &&HookConfig| {
            hook.on.contains(&EventKind::PreTool)
                && (hook.tools.is_empty() || hook.tools.iter().any(may_mean))
        };
        for hook in self.kit.config.hooks.iter().filter(applies) {
            match self.objection(hook, action).await {
                Ok(None) => {}
                Ok(Some(reason)) => bail!("not allowed by the owner's hook: {reason:.300}"),
                Err(error) => {
                    tracing::warn!("a pre-tool hook failed: {error:#}");
                    bail!("not allowed, since the owner's hook gave no verdict");
                }
            }
        }
        Ok(())
    }

    async fn objection(&self, hook: &HookConfig, action: &Action) -> Result<Option<String>> {
        let mut event = json!({"tool": action.tool, "arguments": action.input});
        let Some(rule) = &hook.prompt else {
            event["event"] = json!(EventKind::PreTool);
            event["task"] = json!(self.job.task);
            event["folder"] = json!(self.job.workspace.dir().to_string_lossy());
            let (exit, reason) = run_hook(hook, &self.job.home, &event.to_string()).await?;
            return Ok((!exit.success()).then_some(reason));
        };
        let verdict =
            self.ask(Tier::Lite, &format!("{EVALUATOR}{rule}"), &event.to_string()).await?;
        let word = verdict.trim_matches(|c: char| !c.is_alphanumeric());
        Ok((!word.eq_ignore_ascii_case("allow")).then_some(verdict))
    }
}
