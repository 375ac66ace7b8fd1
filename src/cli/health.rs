//! `status`, `doctor` and `ping`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;

use super::Reported;
use super::screen::{Screen, busy, one_line, table};
use super::writing::deliver;
use crate::home::Home;
use crate::mailbox::{self, Effort, Environment, Finding, Mailbox, State, Verdict};
use crate::protocol::AgentName;
use crate::store;

/// `--json` lists them all.
const SHOWN_TASKS: usize = 20;

pub async fn status(mailbox: &Mailbox, screen: Screen) -> Result<()> {
    let trouble = match busy("Syncing", mailbox.refresh(Effort::Glance)).await {
        Err(error) if !error.is::<store::Error>() => return Err(error),
        refreshed => refreshed.err().map(|error| error.to_string()),
    };
    let mut state = mailbox.state()?;
    state.trouble = trouble.clone().or(state.trouble);
    screen.result(&state, || describe(&state))?;
    trouble.map_or(Ok(()), |_| Err(Reported.into()))
}

fn describe(state: &State) -> String {
    let tasks: Vec<_> =
        state.tasks.iter().map(|(status, count)| format!("{count} {status}")).collect();
    let mut text = table(&[
        ["Agent", &format!("{} (fingerprint {})", state.name, state.fingerprint)],
        ["Mailbox", &state.mailbox],
        ["Worker", if state.worker { "running" } else { "not running" }],
        ["Today", &format!("{} runs, {} model tokens", state.today.runs, state.today.tokens)],
        ["Spend", &state.spend.to_string()],
        ["Unsigned", if state.accept_unsigned { "accepted" } else { "held for approval" }],
        ["Tasks", &if tasks.is_empty() { "none".to_owned() } else { tasks.join(", ") }],
    ]);
    let mut section = |title: &str, lines: Vec<String>| {
        if !lines.is_empty() {
            text += &format!("\n{title}\n");
            text.extend(lines.iter().map(|line| format!("  {}\n", one_line(line))));
        }
    };
    section(
        "Trouble",
        state.trouble.iter().chain(&state.twin).chain(&state.standstill).cloned().collect(),
    );
    let peers = state.agents.iter().map(|peer| match (peer.trusted, peer.last_heard) {
        (false, _) => {
            format!("{} ({}): not trusted; `kbmail trust {0}`", peer.name, peer.fingerprint)
        }
        (true, Some(heard)) => format!(
            "{} ({}): last heard from {}",
            peer.name,
            peer.fingerprint,
            heard.format("%F %R")
        ),
        (true, None) => format!("{} ({}): not heard from yet", peer.name, peer.fingerprint),
    });
    let offers = state.agents.iter().map(|peer| format!("  offers {}", peer.offer));
    let revoked =
        state.revoked.iter().map(|old| format!("{} ({}): revoked", old.name, old.fingerprint));
    section("Agents", peers.zip(offers).flat_map(<[_; 2]>::from).chain(revoked).collect());

    let mut unfinished: Vec<_> = state.unfinished.iter().collect();
    unfinished.sort_by_key(|task| !task.overdue);
    let lines = unfinished.iter().take(SHOWN_TASKS).map(|task| {
        format!(
            "{}{}: {}",
            task.summary.task,
            if task.overdue { " (overdue)" } else { "" },
            task.cause
        )
    });
    section(
        "Unfinished",
        lines
            .chain(
                (unfinished.len() > SHOWN_TASKS)
                    .then(|| format!("and {} more", unfinished.len() - SHOWN_TASKS)),
            )
            .collect(),
    );

    let files = |files: &[mailbox::Problem]| {
        files
            .iter()
            .map(|problem| format!("{}: {}", problem.file, problem.cause))
            .collect::<Vec<_>>()
    };
    section(
        "Held",
        files(&state.held).into_iter().chain(state.advice.map(str::to_owned)).collect(),
    );
    let over_budget =
        state.spend.over_budget.iter().map(|id| format!("{id}: {}", mailbox::Spend::ADVICE));
    section("Over budget", over_budget.collect());
    section("Problems", files(&state.problems));
    let notices = state.notices.iter();
    let notices = notices.map(|it| format!("{} wait for {}: {}", it.waiting, it.channel, it.cause));
    section("Notices", notices.collect());
    section(
        "Outbox",
        state
            .outbox
            .iter()
            .map(|message| {
                format!("{}: {}", message.file, message.cause.as_deref().unwrap_or("not sent yet"))
            })
            .collect(),
    );

    if let Some(ima) = &state.ima {
        let quotas = ima.quotas.iter().map(|usage| {
            let source = if usage.learned { ", learned from a refusal" } else { "" };
            format!(
                "{}: {} spent, {} left of {}{source}",
                usage.quota.words(),
                usage.spent,
                usage.left,
                usage.limit
            )
        });
        let probes: Vec<_> = ima
            .probes
            .iter()
            .map(|report| format!("{} {}", report.probe.words(), report.verdict))
            .collect();
        let stuck = ima.stuck.iter().map(|cause| {
            format!("Mail is waiting: {cause}. The limits are under [ima] in config.toml.")
        });
        let catching_up = ima
            .catching_up
            .then(|| "Older tasks are still being listed, a few pages at a time.".to_owned());
        let lines = quotas
            .chain([format!("probes: {}", probes.join(", "))])
            .chain(stuck)
            .chain(catching_up);
        section(&format!("IMA quotas, until {}", ima.resets_at.format("%F %R")), lines.collect());
    }
    text
}

pub async fn doctor(home: &Home, screen: Screen) -> Result<()> {
    let mut findings = Vec::new();
    mailbox::examine(home, &Environment::real(), &mut |finding: Finding| {
        let mark = match finding.verdict {
            Verdict::Ok => "ok",
            Verdict::Warning => "warning",
            Verdict::Failed => "FAILED",
        };
        _ = screen.say(&format!("{mark:<8} {:<13} {}", finding.check, finding.detail));
        findings.push(finding);
    })
    .await;
    let ok = findings.iter().all(|finding| finding.verdict != Verdict::Failed);
    let report = json!({
        "ok": ok,
        "version": env!("CARGO_PKG_VERSION"),
        "os": std::env::consts::OS,
        "checks": findings,
    });
    screen.result(&report, String::new)?;
    if ok { Ok(()) } else { Err(Reported.into()) }
}

pub async fn ping(
    mailbox: &Arc<Mailbox>,
    name: AgentName,
    timeout: Duration,
    screen: Screen,
) -> Result<()> {
    let started = Instant::now();
    let (sent, to) = busy("Looking for the agent", mailbox.ping(name)).await?;
    deliver(mailbox, &sent).await?;
    let ping = format!("{}@{}", sent.task, mailbox.me());
    let pong =
        busy("Waiting for the answer", mailbox.wait_for_report(&ping, Some(timeout))).await?;
    let me = mailbox.me();
    let pong = pong.with_context(|| {
        format!(
            "{to} did not answer in {}; on its machine, check that `kbmail run` is running and \
             `kbmail trust {me}` was done",
            humantime::format_duration(timeout)
        )
    })?;
    anyhow::ensure!(
        pong.entry().status() == crate::protocol::Status::Pong,
        "the owner of {to} declined the ping"
    );
    let seconds = started.elapsed().as_secs_f64();
    screen.result(&json!({"name": to, "seconds": seconds}), || {
        format!("{to} answered in {seconds:.2} s.")
    })
}
