//! `[model]`: the endpoint that kbmail itself may call.

use std::time::Duration;

use serde::Deserialize;

use super::Tier;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelConfig {
    /// What comes before `/chat/completions`.
    pub base_url: String,
    /// The variable that holds the key. A local server may need none.
    #[serde(default = "usual_variable")]
    pub key_env: String,
    default: String,
    lite: Option<String>,
    craft: Option<String>,
    /// For one answer, retries included.
    #[serde(default = "usual_timeout", with = "humantime_serde")]
    pub timeout: Duration,
}

impl ModelConfig {
    pub fn name(&self, tier: Tier) -> &str {
        let own = match tier {
            Tier::Lite => &self.lite,
            Tier::Default => &None,
            Tier::Craft => &self.craft,
        };
        own.as_deref().unwrap_or(&self.default)
    }
}

fn usual_variable() -> String {
    "OPENAI_API_KEY".to_owned()
}

fn usual_timeout() -> Duration {
    Duration::from_secs(60)
}
