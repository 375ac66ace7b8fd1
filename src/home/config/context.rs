//! `[context]`: how much an agent is shown, and who chooses its memory.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ContextConfig {
    /// In tokens, for the mail of one task and for each brief.
    pub budget: u32,
    /// The share of the budget past which a brief's earlier rounds become a summary.
    #[serde(deserialize_with = "share")]
    pub compact_at: f64,
    pub selector: Selector,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Selector {
    Local,
    /// The `lite` one, and local ranking when it fails.
    Model,
}

impl Default for ContextConfig {
    fn default() -> Self {
        Self { budget: 3000, compact_at: 0.8, selector: Selector::Local }
    }
}

impl ContextConfig {
    pub fn threshold(self) -> usize {
        (f64::from(self.budget) * self.compact_at) as usize
    }
}

fn share<'de, D: serde::Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    let share = Some(f64::deserialize(from)?).filter(|share| (0.0..=1.0).contains(share));
    share.ok_or_else(|| serde::de::Error::custom("give a share between 0 and 1, such as 0.8"))
}
