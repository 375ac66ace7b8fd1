//! The configured model, for work that can also be done without it.

use crate::home::{ModelConfig, Tier};
use crate::model::Model;

/// After one failure it is not asked again, so a brief waits for at most one time-out.
pub struct Adviser<'a>(Option<&'a ModelConfig>);

impl<'a> Adviser<'a> {
    pub fn new(config: Option<&'a ModelConfig>) -> Self {
        Self(config)
    }

    pub fn is_there(&self) -> bool {
        self.0.is_some()
    }

    pub async fn ask(&mut self, tier: Tier, instructions: &str, input: &str) -> Option<String> {
        let config = self.0?;
        match async { Model::new(config)?.ask(tier, instructions, input).await }.await {
            Ok(answer) => {
                tracing::info!("{} used {} tokens on a brief", config.name(tier), answer.tokens);
                Some(answer.text)
            }
            Err(error) => {
                tracing::warn!("going on without the model: {error:#}");
                self.0 = None;
                None
            }
        }
    }
}
