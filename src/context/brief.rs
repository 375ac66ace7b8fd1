//! The text that starts a run.

use std::path::Path;

use anyhow::{Context, Result};

use super::adviser::Adviser;
use super::compaction::{self, Room};
use super::prose::{clipped, quoted};
use super::selector::{self, Selection};
use super::thread::{Said, Thread};
use crate::board::Task;
use crate::mailbox::Mailbox;
use crate::protocol::{Grant, Label, Part};

const FRAMING: &str = include_str!("../../templates/brief.md");
const REPEAT: &str = "This may be a repeat: check what is done already.";
/// Beside the attachments, whenever the brief has less than all that was said.
const HISTORY: &str = "kbmail-history.md";
/// For the names of attachments, which are in their folder anyway.
const NAMES_ROOM: usize = 150;

/// What this machine adds to a task.
pub struct Setting<'a> {
    /// The role's.
    pub instructions: &'a str,
    pub attachments: &'a Path,
    pub out: &'a Path,
    /// The task's dependencies that are done.
    pub groundwork: &'a [Task],
    pub session: Option<Session<'a>>,
}

/// What the agent's conversation holds already.
#[derive(Clone, Copy, Default)]
pub struct Session<'a> {
    /// The last round that it took part in.
    pub round: u16,
    /// The ids of memory entries.
    pub recalled: &'a [String],
}

pub struct Brief {
    pub text: String,
    /// For the agent's session: only what it has not been told.
    pub news: Option<String>,
    pub parts: Vec<Part>,
    /// The ids of the memory entries that the agent has once it has read either.
    pub recalled: Vec<String>,
}

/// Fails while something that the task cites has yet to arrive.
///
/// Everything else is quoted line by line, and the request runs to the very end, so there is no
/// closing mark that a sender's text could imitate.
pub async fn brief(mailbox: &Mailbox, task: &Task, setting: &Setting<'_>) -> Result<Brief> {
    let thread = Thread::for_run(mailbox, task).await?;
    let request = thread.said[thread.request()].last();
    let request = request.context("the handoff that it repeats has not arrived")?;
    let view = mailbox.view();
    let mut writer = Writer {
        thread: &thread,
        request,
        setting,
        room: Room::new(view.config.context),
        remarks: remarks(&thread, setting) + &steps_done(task),
        ruling: ruling(mailbox, task).await?,
        is_abridged: false,
    };
    let opening = framing(mailbox, task, setting);
    let (_, room) = writer.essentials(&opening, "", Session::default());

    let mut adviser = Adviser::new(view.config.model.as_ref());
    let mut requests = vec![&*request.text, &*thread.said[0].text];
    requests.dedup();
    let workspace = task.terms().workspace.as_ref();
    let given = setting.session.unwrap_or_default().recalled;
    let selection = selector::select(mailbox, &requests, workspace, given, room, &mut adviser);
    let Selection { chosen: memory, withdrawn } = selection.await.unwrap_or_else(|error| {
        tracing::warn!("{} goes without memory: {error:#}", task.id);
        Selection::default()
    });

    let mut news = None;
    if let Some(session) = setting.session {
        let unheard = memory.iter().filter(|it| !given.contains(&it.memory.name.id));
        let changes = selector::retracted(&withdrawn) + &selector::told(unheard);
        news = Some(writer.write("", &changes, session, &mut adviser).await);
        // The whole brief is only for a session that fails to load.
        adviser = Adviser::new(None);
    }
    let mut text =
        writer.write(&opening, &selector::told(&memory), Session::default(), &mut adviser).await;
    if mailbox.may_be_repeat(task)? {
        [&mut text].into_iter().chain(&mut news).for_each(mark_as_repeat);
    }

    let history = writer.is_abridged.then(|| {
        let rounds: String = thread.said.iter().map(Said::quoted).collect();
        Part::new(HISTORY, (results(setting.groundwork, usize::MAX) + &rounds).trim_start().into())
    });
    let mut recalled: Vec<_> = given.iter().filter(|id| !withdrawn.contains(id)).cloned().collect();
    recalled.extend(memory.into_iter().map(|entry| entry.memory.name.id));
    recalled.sort();
    recalled.dedup();
    Ok(Brief { text, news, parts: thread.parts.into_iter().chain(history).collect(), recalled })
}

/// The brief for a request that the owner has typed, which is no task and has no past.
pub async fn errand(
    mailbox: &Mailbox,
    instructions: &str,
    request: &str,
    workspace: Option<&Label>,
) -> String {
    let config = &mailbox.view().config;
    let (mut adviser, room) = (Adviser::new(config.model.as_ref()), Room::new(config.context));
    let memory = selector::select(mailbox, &[request], workspace, &[], room, &mut adviser).await;
    let memory = memory.inspect_err(|error| tracing::warn!("going without memory: {error:#}"));
    format!("{instructions}{}\n\n{request}", selector::told(&memory.unwrap_or_default().chosen))
}

struct Writer<'a> {
    thread: &'a Thread<'a>,
    request: &'a Said<'a>,
    setting: &'a Setting<'a>,
    room: Room,
    remarks: String,
    /// Approvals are outside the budget.
    ruling: String,
    is_abridged: bool,
}

/// What no budget takes out of a brief.
struct Essentials {
    goal: String,
    /// From the handoffs that have no answer yet, to the end.
    request: String,
}

impl<'a> Writer<'a> {
    /// The rounds between the first request and the open one that the session has not seen.
    fn earlier(&self, session: Session) -> Vec<&'a Said<'a>> {
        let (said, open) = (self.thread.said.iter().enumerate().skip(1), self.thread.request());
        let earlier = said.filter(|(at, _)| !open.contains(at)).map(|(_, said)| said);
        earlier.filter(|said| said.round() > session.round).collect()
    }

    /// The first request is sized last, so that it cannot crowd out rules or later constraints.
    fn essentials(&mut self, opening: &str, memory: &str, session: Session) -> (Essentials, Room) {
        let open = &self.thread.said[self.thread.request()];
        let earlier = open[..open.len() - 1].iter().filter(|said| said.round() > session.round);
        let mut request: String = earlier.map(Said::quoted).collect();
        request += &match self.request.round() > session.round {
            true => format!("\n\nThe request, from here to the end:\n{}\n", self.request.text),
            false => "\n\nCarry on with the task.\n".to_owned(),
        };
        let mut room = self.room;
        [opening, &self.remarks, &request].into_iter().for_each(|text| room.take(text));
        // The first two may be added once the rest is written.
        [REPEAT, &self.pointer(), memory].into_iter().for_each(|text| room.take_within(text));
        room.keep_for(&self.earlier(session));

        let first = &self.thread.said[0];
        let mut goal = String::new();
        if self.thread.request().start > 0 && first.round() > session.round {
            let kept = Said { text: compaction::goal(&first.text, room), ..*first };
            self.is_abridged |= kept.text != first.text;
            goal = kept.quoted();
            room.take_within(&goal);
        }
        (Essentials { goal, request }, room)
    }

    async fn write(
        &mut self,
        opening: &str,
        memory: &str,
        session: Session<'_>,
        adviser: &mut Adviser<'_>,
    ) -> String {
        let (Essentials { goal, request }, mut room) = self.essentials(opening, memory, session);
        let earlier = self.earlier(session);

        let mut groundwork = String::new();
        if session.round == 0 {
            groundwork = results(self.setting.groundwork, usize::MAX);
            if !room.has_plenty_for(&groundwork) && !groundwork.is_empty() {
                let left = if earlier.is_empty() { room.left() } else { room.left() / 3 };
                groundwork = results(self.setting.groundwork, left / self.setting.groundwork.len());
                self.is_abridged = true;
            }
            room.take_within(&groundwork);
        }
        let (rounds, is_summary) = compaction::recount(&goal, &earlier, room, adviser).await;
        self.is_abridged |= is_summary;
        let pointer = if self.is_abridged { self.pointer() } else { String::new() };
        let Self { remarks, ruling, .. } = self;
        let text = format!(
            "{opening}{pointer}{remarks}{memory}{groundwork}{goal}{rounds}{ruling}{request}"
        );
        text.trim_start().to_owned()
    }

    fn pointer(&self) -> String {
        format!("\nUnabridged: {}", self.setting.attachments.join(HISTORY).display())
    }
}

fn framing(mailbox: &Mailbox, task: &Task, setting: &Setting) -> String {
    let mut text = FRAMING
        .trim_end()
        .replace("{me}", mailbox.me().as_str())
        .replace("{opener}", task.opener.as_str())
        .replace("{out}", &setting.out.display().to_string())
        .replace("{task}", &task.id.to_string());
    text.extend(Some(setting.instructions).filter(|it| !it.is_empty()).map(|it| format!("\n{it}")));
    text
}

fn remarks(thread: &Thread, setting: &Setting) -> String {
    let mut text = String::new();
    if !thread.parts.is_empty() {
        let names: Vec<_> = thread.parts.iter().map(|part| part.attachment.name()).collect();
        let names = clipped(&names.join(", "), NAMES_ROOM);
        text += &format!("\nAttached, in {}: {names}", setting.attachments.display());
    }
    if !thread.missing.is_empty() {
        text += &format!("\n{}", clipped(&thread.missing.join("\n"), NAMES_ROOM));
    }
    text
}

/// What the dependencies' files hold, which of a long report is its opening.
pub(super) fn results(groundwork: &[Task], each: usize) -> String {
    let result = |dependency: &Task| {
        let heading = format!("Result of {}, which came first", dependency.id);
        Some(clipped(&quoted(&heading, &dependency.report()?.file.message()?.body), each))
    };
    groundwork.iter().filter_map(result).collect()
}

/// What a person said to the agent's last request for permission, if that opened this work.
async fn ruling(mailbox: &Mailbox, task: &Task) -> Result<String> {
    let Some((answer, request)) = task.answered_request() else { return Ok(String::new()) };
    let verdict = match answer.grant() {
        Some(Grant::Denied) => "A person denied this call. Do not try it another way",
        _ => "A person approved this call. Make it again with exactly the same arguments",
    };
    Ok(quoted(verdict, &mailbox.whole_text(&request.file).await?))
}

fn steps_done(task: &Task) -> String {
    let quote = |(agent, note)| quoted(&format!("The last note of {agent}'s earlier run"), note);
    super::thread::last_note(task).map(quote).unwrap_or_default()
}

pub fn mark_as_repeat(brief: &mut String) {
    if !brief.starts_with(REPEAT) {
        brief.insert_str(0, &format!("{REPEAT}\n"));
    }
}

/// The question, if that is what an answer is: all of it, or what it ends with.
pub fn question_in(answer: &str) -> Option<&str> {
    let last = answer.trim_end().rsplit("\n\n").next().unwrap_or_default();
    after_mark(answer)
        .or_else(|| last.lines().any(|line| after_mark(line).is_some()).then_some(answer))
}

/// Models like to set the mark in bold.
fn after_mark(answer: &str) -> Option<&str> {
    let marked = answer.trim_start_matches(|c: char| c.is_whitespace() || "*#\"".contains(c));
    let rest =
        marked.strip_prefix("QUESTION")?.trim_start_matches('*').strip_prefix([':', '：'])?;
    Some(rest.trim_start_matches(['*', '"']).trim()).filter(|question| !question.is_empty())
}
