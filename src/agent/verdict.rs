//! From the way an agent ended to an outcome. Its own words about an error are never passed on.

use serde_json::Value;

use super::Outcome;
use super::launch::Process;

/// An agent that says more has failed, since a report is never cut.
pub const ANSWER_LIMIT: usize = 4 << 20;

pub fn answer(text: String) -> Outcome {
    match text {
        _ if text.len() > ANSWER_LIMIT => too_long(),
        _ if text.trim().is_empty() => Outcome::Failure("the agent ended with no output".into()),
        _ => Outcome::Answer(text),
    }
}

pub fn too_long() -> Outcome {
    Outcome::Failure("the agent printed more than 4 MiB; large results belong in files".into())
}

pub fn out_of_turns() -> Outcome {
    Outcome::Failure("the agent used up the turns that its role allows (`max_turns`)".into())
}

pub fn stopped() -> Outcome {
    Outcome::Failure("the agent stopped before it had finished".into())
}

pub fn signed_out() -> Outcome {
    Outcome::Unavailable(
        "the agent's model refused its login; sign the agent in again, or correct its key".into(),
    )
}

/// For an error that the agent or its model reported in these words.
pub fn error(words: &str) -> Outcome {
    lockout(words).unwrap_or_else(|| {
        Outcome::Failure("the agent reported an error of its own or of its model".into())
    })
}

/// Whether words that may not be a model's start as an error does. An answer may well mention one.
pub fn reads_as_error(words: &str) -> bool {
    const OPENINGS: &[&str] =
        &["http 4", "http 5", "error:", "error code", "api error", "api call failed"];
    let words = words.trim_start_matches(|next: char| !next.is_alphanumeric()).to_lowercase();
    OPENINGS.iter().any(|opening| words.starts_with(opening))
}

/// The agent's next message, or the outcome of a run whose output ended without a verdict.
pub async fn next(process: &mut Process) -> Result<Value, Outcome> {
    match process.receive().await {
        Ok(Some(message)) => Ok(message),
        Ok(None) => Err(cut_short(process).await),
        Err(error) => Err(Outcome::Failure(error.to_string())),
    }
}

async fn cut_short(process: &mut Process) -> Outcome {
    let ending = process.dismiss().await.map(|exit| format!(" ({exit})")).unwrap_or_default();
    lockout(&process.last_words())
        .unwrap_or_else(|| Outcome::Failure(format!("the agent ended without a verdict{ending}")))
}

const LOGIN: &[&str] = &[
    "401",
    "403",
    "unauthorized",
    "authentication",
    "api key",
    "not logged in",
    "login",
    "sign in",
    "provider configured",
    "未登录",
];
const QUOTA: &[&str] =
    &["402", "429", "quota", "rate limit", "usage limit", "credit", "credits", "余额不足", "额度"];

/// Recognises the errors that every other task would meet as well.
fn lockout(words: &str) -> Option<Outcome> {
    let words = words.to_lowercase().replace('_', " ");
    // As a whole word, so that an id or a line number such as `a401f` or `x.js:401:7` is none.
    let says = |sign: &&str| {
        words.match_indices(sign).any(|(at, _)| {
            let (before, after) = (&words[..at], &words[at + sign.len()..]);
            let joins = |next: char| next.is_ascii_alphanumeric() || next == '-';
            let is_position = before.ends_with("line ")
                || before.ends_with([':', ',', '.']) && !before.ends_with("\":");
            !(before.ends_with(joins) || after.starts_with(joins) || is_position)
        })
    };
    if QUOTA.iter().any(says) {
        return Some(Outcome::Unavailable(
            "the agent's model has run out of quota or credit; add some, or wait for it to renew"
                .into(),
        ));
    }
    LOGIN.iter().any(says).then(signed_out)
}
