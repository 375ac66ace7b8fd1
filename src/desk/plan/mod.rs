//! `plan`: a whole graph of tasks from one YAML file, or nothing.

mod file;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::clerk::without_blanks;
use super::files::{STDIN, read};
use super::writing::described;
use super::{Clerk, Kind, Operation, Parameter, SendTask, Signature, Told};
use crate::mailbox::{Delivery, INPUT_LIMIT, Node};
use crate::protocol::decode;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PostPlan {
    /// The YAML, unless it comes from `file`.
    text: String,
    file: Option<PathBuf>,
    /// What it says, once it has been read.
    steps: Vec<Step>,
}

#[derive(Serialize, Deserialize)]
struct Step {
    name: String,
    /// Where it is in the file, for messages.
    place: String,
    /// Its `after` may name other steps.
    task: SendTask,
}

/// One task of a plan that is out, or safe in the outbox.
#[derive(Serialize, Deserialize)]
pub struct Planned {
    pub name: String,
    pub task: String,
    pub file: String,
    pub published: bool,
    /// Whether the store will never take it.
    pub refused: bool,
    /// Why it is not published.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

impl PostPlan {
    /// A path of `-` is stdin.
    pub fn from_file(file: PathBuf) -> Self {
        Self { file: Some(file), ..Self::default() }
    }
}

impl Operation for PostPlan {
    type Output = Vec<Planned>;
    const SIGNATURE: Signature = Signature::publishing(
        "plan",
        "Post a graph of tasks that depend on each other, all or none.",
        &[Parameter::required(
            "text",
            Kind::Text,
            "YAML, `tasks:` and a list of {name, text, after?: [names], to?, role?}",
        )],
    );

    fn prepare(&mut self) -> Result<()> {
        let (mut origin, mut folder) = ("the plan".to_owned(), PathBuf::from("."));
        if let Some(path) = &mut self.file {
            if path != STDIN {
                origin = path.display().to_string();
                folder.push(path.parent().unwrap_or(Path::new("")));
            }
            self.text = decode(&read(path, &mut { INPUT_LIMIT }, &file::too_large(&origin))?);
        }
        self.file.take_if(|path| path == STDIN);
        self.steps = file::parse(&std::mem::take(&mut self.text), &origin, &folder)?;
        let mut size = 0;
        for Step { place, task, .. } in &mut self.steps {
            task.prepare().with_context(|| place.clone())?;
            size += task.words.content().parts.iter().map(|it| it.attachment.size).sum::<u64>();
            ensure!(
                size <= INPUT_LIMIT,
                "{place}: the plan's attachments come to more than 64 MiB; send links instead"
            );
        }
        Ok(())
    }

    async fn perform(&self, clerk: &Clerk) -> Result<Vec<Planned>> {
        let (mut nodes, mut shown, mut sources) = (Vec::new(), Vec::new(), Vec::new());
        for Step { name, place, task: send } in &self.steps {
            let task = send.task(clerk).with_context(|| place.clone())?;
            let mut terms = described(send.terms(), &task.content);
            terms["name"] = json!(name);
            shown.push(without_blanks(terms));
            sources.extend(send.words.sources());
            nodes.push(Node {
                name: name.clone(),
                place: place.clone(),
                task,
                after: send.after.clone(),
            });
        }
        sources.extend(self.file.clone());
        clerk.permit_sending::<Self>(json!({"tasks": shown}), sources)?;

        let sent = clerk.mailbox.send_graph(nodes).await?;
        let deliveries = clerk.mailbox.deliver_all(&sent).await?;
        let planned =
            self.steps.iter().zip(sent).zip(deliveries).map(|((step, sent), delivery)| {
                let refused = matches!(delivery, Delivery::Refused(_));
                let cause = match delivery {
                    Delivery::Published => None,
                    Delivery::Queued(cause) | Delivery::Refused(cause) => Some(cause),
                };
                let (name, task) = (step.name.clone(), sent.task.to_string());
                Planned { name, task, file: sent.file, published: cause.is_none(), refused, cause }
            });
        Ok(planned.collect())
    }

    fn tell(&self, planned: Vec<Planned>) -> Told {
        let line = |Planned { name, task, refused, cause, .. }: &Planned| match cause {
            Some(cause) if *refused => format!("{name}: {task}, not sent: {cause}"),
            Some(_) => format!("{name}: {task}, queued"),
            None => format!("{name}: {task}"),
        };
        planned.iter().map(line).collect::<Vec<_>>().join("\n").into()
    }
}
