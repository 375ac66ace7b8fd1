//! The runners, each given a job directly, with the talking agent at the other end.

use std::collections::VecDeque;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use kbmail::agent::{
    Action, Decision, Effect, Job, Outcome, Sandbox, Session, Supervisor, Workspace, runner,
};
use kbmail::home::Home;
use parking_lot::Mutex;

use crate::support::Step::*;
use crate::support::{Machine, Step, TOKENS, World, talking_agent};

/// Gives the decisions that it was handed, then allows everything, and notes all that it hears.
#[derive(Default)]
struct Notes {
    decisions: VecDeque<Decision>,
    asked: Vec<Action>,
    seen: Vec<Action>,
    session: Option<String>,
    tokens: u64,
}

struct Clerk(Mutex<Notes>);

impl Supervisor for Clerk {
    fn check(&self, action: &Action) -> Decision {
        let mut notes = self.0.lock();
        notes.asked.push(action.clone());
        notes.decisions.pop_front().unwrap_or(Decision::Allow)
    }

    fn saw(&self, action: &Action) {
        self.0.lock().seen.push(action.clone());
    }

    fn note(&self, _: &str) {}

    fn session_started(&self, id: &str) {
        self.0.lock().session = Some(id.to_owned());
    }

    fn spent(&self, tokens: u64) {
        self.0.lock().tokens += tokens;
    }
}

struct Bench {
    world: World,
    machine: Machine,
    brief: &'static str,
    project: Option<PathBuf>,
    /// That of the last run, which the next is told to load.
    session: Option<String>,
}

impl Bench {
    fn new(kind: &str, steps: &[Step<&str>]) -> Self {
        let world = World::folder();
        let machine = world.join("hermes");
        machine.talks_as(kind, steps);
        fs::create_dir(world.path("work")).unwrap();
        Self { world, machine, brief: "the brief", project: None, session: None }
    }

    fn file(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.world.path("work").join(name)).ok()
    }

    fn run(&mut self, decisions: &[Decision]) -> (Outcome, Notes) {
        let home = Home::locate(Some(&self.machine.home)).unwrap();
        let config = home.config().unwrap();
        let notes = Notes { decisions: decisions.to_vec().into(), ..Notes::default() };
        let clerk = Arc::new(Clerk(Mutex::new(notes)));
        let runner = runner(&config.runners["talking"]).unwrap();
        let job = Job {
            task: "T1".into(),
            brief: self.brief.into(),
            session: self.session.take().map(|id| Session {
                id,
                news: "the news".into(),
                occasion: kbmail::agent::Occasion::Mail,
            }),
            role: config.role(None).unwrap(),
            workspace: Workspace::new(self.world.path("work"), self.project.clone()),
            variables: Vec::new(),
            supervisor: clerk.clone(),
            log: self.world.path("log"),
            home,
            config,
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let outcome = runtime.block_on(runner.run(&job)).unwrap();
        let notes = std::mem::take(&mut *clerk.0.lock());
        self.session.clone_from(&notes.session);
        (outcome, notes)
    }
}

fn answer(text: &str) -> Outcome {
    Outcome::Answer(text.to_owned())
}

/// Runs each test with each protocol in which an agent can ask.
macro_rules! in_each_protocol {
    ($($test:ident),+ $(,)?) => {
        mod acp {
            $(#[test] fn $test() { super::$test("acp") })+
        }
        mod codebuddy {
            $(#[test] fn $test() { super::$test("codebuddy") })+
        }
    };
}

in_each_protocol!(
    only_the_last_words_are_the_answer,
    a_denied_call_changes_nothing,
    a_halted_session_goes_on_in_another_process,
    a_lost_session_starts_from_the_brief,
    errors_are_never_answers,
    the_tier_picks_the_model,
);

fn only_the_last_words_are_the_answer(kind: &str) {
    let steps = [Say("Let me see."), Write("a.txt", "你好"), Say("Next."), Read("a.txt")];
    let mut bench = Bench::new(kind, &steps);
    let (outcome, notes) = bench.run(&[]);
    assert_eq!(outcome, answer("ok: written\nok: 你好"));
    let effects: Vec<_> = notes.asked.into_iter().map(|action| action.effect).collect();
    assert_eq!(effects, [Effect::Write(vec!["a.txt".into()]), Effect::Read(vec!["a.txt".into()])]);
    assert_eq!(notes.tokens, TOKENS);
    assert!(fs::read_to_string(bench.world.path("log")).unwrap().contains("Let me see."));
}

fn a_denied_call_changes_nothing(kind: &str) {
    let mut bench = Bench::new(kind, &[Shell("echo x > f"), Other("teleport")]);
    let (outcome, notes) = bench.run(&[Decision::Deny("no".into())]);
    assert_eq!(outcome, answer("refused\nok: allowed"));
    assert_eq!(bench.file("f"), None);
    assert_eq!(notes.asked[0].effect, Effect::Shell("echo x > f".into()));
    assert_eq!((&*notes.asked[1].tool, &notes.asked[1].effect), ("teleport", &Effect::Unknown));
}

fn a_halted_session_goes_on_in_another_process(kind: &str) {
    let steps = [Write("a", "1"), Shell("echo x > f"), Answer("{prompts}: {prompt}")];
    let mut bench = Bench::new(kind, &steps);
    let (outcome, first) = bench.run(&[Decision::Allow, Decision::Halt]);
    assert_eq!((outcome, bench.file("f")), (Outcome::Halted, None));

    let (outcome, second) = bench.run(&[]);
    assert_eq!(outcome, answer("2: the news"));
    assert_eq!(bench.file("f").unwrap().trim(), "x");
    assert_eq!(second.session, first.session);
    // The agent described the command differently, and a grant still has to cover it.
    assert_eq!(second.asked, first.asked[1..]);
}

fn a_lost_session_starts_from_the_brief(kind: &str) {
    let mut bench = Bench::new(kind, &[Answer("{prompts}: {prompt}")]);
    bench.session = Some("lost".into());
    let (outcome, notes) = bench.run(&[]);
    assert_eq!(outcome, answer("1: the brief"));
    assert_ne!(notes.session.unwrap(), "lost");
}

fn errors_are_never_answers(kind: &str) {
    let mut bench = Bench::new(kind, &[]);
    for (step, pauses, cause) in [
        (Error("HTTP 401: bad key sk-secret"), true, "login"),
        (Error("Error: insufficient_quota"), true, "quota"),
        (Error("HTTP 500 in request a401f at x.js:429:7, sk-secret"), false, "an error"),
        (Exit(0), false, "without a verdict"),
        (Answer(" "), false, "no output"),
    ] {
        bench.machine.talks_as(kind, &[Say("Working."), Other("tool"), step]);
        bench.session = None;
        match (bench.run(&[]).0, pauses) {
            (Outcome::Unavailable(text), true) | (Outcome::Failure(text), false) => {
                assert!(text.contains(cause) && !text.contains("secret"), "{text}");
            }
            (outcome, _) => panic!("{outcome:?} instead of {cause}"),
        }
    }
}

fn the_tier_picks_the_model(kind: &str) {
    let mut bench = Bench::new(kind, &[Answer("{model}")]);
    bench.machine.configure_runner("models", "{ lite = 'small', craft = 'large' }");
    bench.machine.configure("roles.general", "{ tier = 'craft' }");
    assert_eq!(bench.run(&[]).0, answer("large"));
}

#[test]
fn an_acp_agent_that_changes_things_unasked_is_stopped() {
    let steps = [Write("a", "1"), Unasked, Read("a"), Unasked, Write("b", "2"), Write("c", "3")];
    let mut bench = Bench::new("acp", &steps);
    let (outcome, notes) = bench.run(&[]);
    assert!(matches!(outcome, Outcome::Breach(cause) if cause.contains("without permission")));
    assert_eq!((notes.seen.len(), bench.file("c")), (2, None));
}

#[test]
fn an_acp_agent_is_held_to_its_turns() {
    let mut bench = Bench::new("acp", &[]);
    bench.machine.talks(&[Write("a", "1"), Write("b", "2"), Write("c", "3")]);
    bench.machine.configure("roles.general", "{ max_turns = 2 }");
    assert!(matches!(bench.run(&[]).0, Outcome::Failure(cause) if cause.contains("max_turns")));
    assert_eq!((bench.file("b").is_some(), bench.file("c")), (true, None));
}

#[test]
fn codebuddy_does_not_run_without_its_hooks_or_in_another_mode() {
    for flags in ["--hooks off", "--permission-mode bypassPermissions"] {
        let mut bench = Bench::new("codebuddy", &[Write("a", "1")]);
        let command = toml::Value::from(format!("{} {flags}", talking_agent()));
        bench.machine.configure_runner("command", &command.to_string());
        let (outcome, _) = bench.run(&[]);
        assert!(matches!(outcome, Outcome::Unavailable(cause) if cause.contains("hooks")));
        assert_eq!(bench.file("a"), None);
    }
}

#[test]
fn hermes_is_not_prompted_until_its_gate_has_answered() {
    // The talking agent speaks ACP, and loads no plugin.
    let mut bench = Bench::new("hermes", &[Write("a", "1")]);
    let (outcome, notes) = bench.run(&[]);
    assert!(matches!(outcome, Outcome::Unavailable(cause) if cause.contains("gate")));
    assert_eq!((notes.session, bench.file("a")), (None, None));
}

#[test]
fn a_preset_does_not_start_in_a_workspace_that_holds_the_key() {
    for kind in ["claude", "codex"] {
        let mut bench = Bench::new(kind, &[]);
        bench.project = Some(bench.machine.user.clone());
        match bench.run(&[]).0 {
            Outcome::Failure(cause) => assert!(cause.contains("kbmail's home"), "{cause}"),
            Outcome::Unavailable(_) if kind == "codex" && !cfg!(target_os = "linux") => {}
            outcome => panic!("{outcome:?}"),
        }
    }
}

#[test]
fn a_prompt_cannot_attach_a_file() {
    let mut bench = Bench::new("codebuddy", &[Answer("{prompt}")]);
    fs::write(bench.world.path("work/.env"), "decoy").unwrap();
    bench.brief = "@/etc/hosts, @.env。 and\u{feff}@..\\key for @daji at a@b/c";
    let defused = "\\@/etc/hosts, \\@.env。 and\u{feff}\\@..\\key for @daji at a@b/c";
    assert_eq!(bench.run(&[]).0, answer(defused));
}

#[test]
fn without_a_sandbox_instructions_may_not_import_from_outside() {
    let mut bench = Bench::new("codebuddy", &[Read("sub/a")]);
    fs::create_dir(bench.world.path("work/sub")).unwrap();
    bench.world.save("secret", "decoy");
    bench.world.save("work/sub/a", "text");
    bench.world.save("work/AGENTS.md", "Ask @daji, and see @more.md");
    bench.world.save("work/more.md", "Back to @AGENTS.md");
    assert_eq!(bench.run(&[]).0, answer("ok: text"));

    bench.session = None;
    bench.world.save("work/sub/CODEBUDDY.md", "@../../secret");
    assert_eq!(bench.run(&[]).0, answer("refused"));

    fs::create_dir_all(bench.world.path("work/.codebuddy/rules/deep")).unwrap();
    bench.world.save("work/.codebuddy/rules/deep/rule.md", "@../../../more.md");
    bench.world.save("work/AGENTS.md", "");
    bench.world.save("work/more.md", "@../secret");
    assert!(matches!(bench.run(&[]).0, Outcome::Failure(cause) if cause.contains("AGENTS.md")));
}

#[test]
fn the_sandbox_confines_an_agent_or_its_absence_stops_it() {
    let mut bench = Bench::new("acp", &[Write("inside", "1"), Write("../outside", "2")]);
    bench.machine.configure_runner("sandbox", "true");
    bench.machine.configure("policy.allow", "['write .']");
    match bench.run(&[]).0 {
        Outcome::Answer(text) if Sandbox::is_available() => {
            assert!(text.starts_with("ok: written\nfailed: Permission denied"), "{text}");
        }
        Outcome::Unavailable(cause) if !Sandbox::is_available() => {
            assert!(cause.contains("sandbox = false"), "{cause}");
        }
        outcome => panic!("{outcome:?}"),
    }
    assert_eq!(bench.file("../outside"), None);
}

#[test]
fn a_workspace_cannot_choose_codebuddys_model() {
    let mut bench = Bench::new("codebuddy", &[]);
    fs::create_dir(bench.world.path("work/.codebuddy")).unwrap();
    bench.world.save("work/.codebuddy/models.json", "{}");
    assert!(matches!(bench.run(&[]).0, Outcome::Failure(cause) if cause.contains("models.json")));
}
