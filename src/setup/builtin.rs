//! kbmail's own agent, which needs only a model.

use anyhow::Result;
use serde_json::json;

use super::{Plan, own_config};
use crate::home::Home;
use crate::model::Model;

pub const BUILTIN: &str = "builtin";

impl Plan {
    /// Without `key_env`, the variable that the config names already, or else the usual one.
    pub fn use_builtin(
        home: &Home,
        base_url: &str,
        model: &str,
        key_env: Option<&str>,
    ) -> Result<Self> {
        let (config, mut plan) = (home.config()?, Self::default());
        plan.add(own_config(
            home,
            format!("the model, and the runner `{BUILTIN}`"),
            |document| {
                document.set(&["model", "base_url"], json!(base_url))?;
                document.set(&["model", "default"], json!(model))?;
                key_env
                    .iter()
                    .try_for_each(|name| document.set(&["model", "key_env"], json!(name)))?;
                // Before anything is written, since it refuses an address that would leak the key.
                Model::new(&serde_json::from_value(document.get(&["model"]).clone())?)?;
                document.set(&["worker", "runner"], json!(BUILTIN))?;
                document.set(&["runners", BUILTIN, "kind"], json!(BUILTIN))
            },
        )?)?;
        plan.succession = super::takes_over(&config, BUILTIN);
        if config.builtin.search.is_none() {
            let advice = "It has no web search until you set `search` under [builtin].";
            plan.advice.push(advice.into());
        }
        Ok(plan)
    }

    /// `[model]` stays, since memory and the digest use it too.
    pub fn drop_builtin(home: &Home) -> Result<Self> {
        let mut plan = Self::default();
        plan.remove_runner(home, &home.config()?, BUILTIN)?;
        Ok(plan)
    }
}
