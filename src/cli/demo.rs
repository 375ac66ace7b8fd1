//! `demo`: two real workers on a temporary folder, and the small program that stands in for an agent.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use tokio::process::{Child, Command};

use super::run::stop_signal;
use super::screen::{Screen, indented};
use crate::agent::ATTACHMENTS;
use crate::agent::{OUT_VARIABLE, quote};
use crate::home::Home;
use crate::mailbox::{self, Content, Environment, Location, Mailbox, NewTask, Plan};
use crate::protocol::{Part, Status};
use crate::store::Language;

const TASK: &str = "# 汇总上周的构建失败 / Summarise last week's build failures\nThe log is \
                    attached. Most frequent first.";
const LOG: &str = "\
Mon linux   ok
Mon windows FAILED login_timeout
Tue linux   FAILED upload_retry
Wed windows FAILED login_timeout
Thu linux   ok
Fri windows FAILED login_timeout
Fri linux   FAILED upload_retry
Fri macos   FAILED font_missing
";

pub async fn demo(screen: Screen) -> Result<()> {
    let stop = stop_signal()?;
    let scratch = tempfile::Builder::new().prefix("kbmail-demo-").tempdir()?;
    let mut workers = Vec::new();
    let outcome = tokio::select! {
        outcome = play(scratch.path(), &mut workers, screen) => outcome,
        () = stop => Ok(()),
    };
    for mut worker in workers {
        _ = worker.kill().await;
    }
    outcome
}

async fn play(scratch: &Path, workers: &mut Vec<Child>, screen: Screen) -> Result<()> {
    screen.say(
        "Two real workers, daji and hermes, share a temporary folder.\nHermes's agent is a small \
         program that counts lines in a log. It is not a model.",
    )?;
    let (daji, hermes) = (join(scratch, "daji").await?, join(scratch, "hermes").await?);
    for (one, other) in [(&daji, &hermes), (&hermes, &daji)] {
        one.trust(&one.card_to_trust(other.me(), None).await?)?;
    }
    let program = std::env::current_exe()?;
    let agent = format!("{} demo-agent", quote(&program));
    for (mailbox, arguments) in [(&daji, &["run"][..]), (&hermes, &["run", "--exec", &agent])] {
        let mut command = Command::new(&program);
        command.arg("--home").arg(mailbox.home().dir()).args(arguments).kill_on_drop(true);
        workers.push(
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?,
        );
    }
    let mut folder =
        Folder { top: &scratch.join("folder").join("shared"), shown: BTreeSet::new(), screen };

    screen.say("\n1. daji sends a task, with a log attached.")?;
    let content =
        Content { text: TASK.to_owned(), parts: vec![Part::new("builds.log", LOG.into())] };
    let (sent, _) = daji.send(NewTask { content, ..NewTask::default() }).await?;
    daji.deliver(&sent).await?;
    folder.show_new("handoffs")?;

    screen.say(
        "\n2. hermes's worker checks the signature, writes a receipt, runs the agent and reports.",
    )?;
    let task = sent.task.to_string();
    let mut waiting = std::pin::pin!(daji.wait_for_report(&task, Some(Duration::from_secs(60))));
    let letter = loop {
        let arrived = tokio::time::timeout(Duration::from_millis(10), &mut waiting).await;
        folder.show_new("tasks")?;
        folder.show_new("reports")?;
        if let Ok(letter) = arrived {
            break letter?
                .context("no report came within a minute; please report this as a bug")?;
        }
    };
    let report = daji.whole_text(&letter.entry().file).await?;
    ensure!(letter.entry().status() == Status::Done, "the demo's agent failed: {report}");

    screen.say("\n3. daji has the verified report, and archives the task.")?;
    let record = daji.archive(&letter.task)?;
    daji.deliver(&record).await?;
    folder.show_new(&format!("archive/{}", daji.clock().local().format("%Y-%m")))?;
    daji.file_away(&letter.task).await?;
    let result =
        json!({"task": task, "status": Status::Done, "report": report, "files": folder.shown});
    screen.result(&result, || {
        "\nDone, and nobody copied or pasted anything. For a mailbox of your own: kbmail init NAME \
         --dir PATH"
            .into()
    })
}

async fn join(scratch: &Path, name: &str) -> Result<Arc<Mailbox>> {
    let plan = Plan {
        name: name.parse()?,
        aliases: Vec::new(),
        location: Location::Dir(scratch.join("folder")),
        language: Language::En,
    };
    let home = Home::locate(Some(&scratch.join(name)))?;
    Ok(Arc::new(mailbox::set_up(&home, &Environment::real(), plan).await?.mailbox))
}

struct Folder<'a> {
    top: &'a Path,
    shown: BTreeSet<String>,
    screen: Screen,
}

impl Folder<'_> {
    fn show_new(&mut self, shelf: &str) -> Result<()> {
        let files = fs_err::read_dir(self.top.join(shelf))?
            .map(|file| file.map(|file| file.file_name().to_string_lossy().into_owned()));
        let mut names = files.collect::<Result<Vec<_>, _>>()?;
        names.retain(|name| !name.starts_with('.'));
        names.sort_by_key(String::len);
        for name in names {
            if self.shown.insert(format!("{shelf}/{name}")) {
                self.screen.say(&format!("\n  + {shelf}/{name}"))?;
                if name.ends_with("-pending.md") || name.ends_with("-done.md") {
                    self.screen.say(&indented(&fs_err::read_to_string(
                        self.top.join(shelf).join(name),
                    )?))?;
                }
            }
        }
        Ok(())
    }
}

/// Counts the failures in the attached log, and returns them as a report and a CSV file.
pub fn agent() -> Result<()> {
    let Some(out) = std::env::var_os(OUT_VARIABLE) else {
        bail!("this is the agent that `kbmail demo` starts; run that instead")
    };
    let log = fs_err::read_to_string(Path::new(ATTACHMENTS).join("builds.log"))?;
    let mut counts = BTreeMap::<&str, usize>::new();
    for (_, test) in log.lines().filter_map(|line| line.split_once("FAILED ")) {
        *counts.entry(test).or_default() += 1;
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    fs_err::write(
        Path::new(&out).join("failures.csv"),
        counts.iter().map(|(test, count)| format!("{test},{count}\n")).collect::<String>(),
    )?;
    println!(
        "# {} of {} builds failed",
        counts.iter().map(|(_, count)| count).sum::<usize>(),
        log.lines().count()
    );
    counts.iter().for_each(|(test, count)| println!("- {test}: {count}"));
    Ok(())
}
