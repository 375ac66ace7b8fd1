//! The client for `[model]`.

use kbmail::home::{Home, Tier};
use kbmail::model::{Answer, Model};
use serde_json::json;

use crate::support::World;
use crate::support::model::{Reply, ScriptedModel};

async fn ask(server: &ScriptedModel, timeout: &str, input: &str) -> anyhow::Result<Answer> {
    let world = World::folder();
    let mut machine = world.join("daji");
    server.serve(&mut machine);
    machine.configure("model.key_env", "''");
    machine.configure("model.timeout", timeout);
    let config = Home::locate(Some(&machine.home))?.config()?;
    Model::new(&config.model.unwrap())?.ask(Tier::Lite, "Be brief.", input).await
}

#[tokio::test]
async fn a_question_goes_to_its_tier_with_no_tools() {
    let server = ScriptedModel::start(|_| Reply::Text("<think>Easy.</think>\n四".into()));
    let answer = ask(&server, "'90s'", "2 + 2").await.unwrap();
    assert_eq!((&*answer.text, answer.tokens), ("四", 110));
    let messages =
        json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "2 + 2"}]);
    assert_eq!(server.requests(), [json!({"model": "lite", "messages": messages})]);
}

#[tokio::test]
async fn every_failure_is_an_error_that_names_its_cause() {
    let server = ScriptedModel::start(|request| match request["messages"][1]["content"].as_str() {
        Some("refuse") => Reply::Status(402, "Insufficient Balance".into()),
        Some("mute") => Reply::Text(" ".into()),
        Some("cut") => {
            Reply::Choice(json!({"message": {"content": "A"}, "finish_reason": "length"}))
        }
        _ => Reply::Silence,
    });
    for (input, timeout, cause) in [
        ("refuse", "'90s'", "Insufficient Balance"),
        ("mute", "'90s'", "no text"),
        ("cut", "'90s'", "cut short"),
        ("hang", "'100ms'", "no answer in 100ms"),
    ] {
        let error = ask(&server, timeout, input).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
