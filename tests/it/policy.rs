//! The permission policy's judgements, on a real disk. Nothing here is carried out.

use std::fs;
use std::path::{Path, PathBuf};

use kbmail::agent::{Action, Effect, Judgement, Leeway, Policy, Workspace};
use kbmail::home::Home;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use self::Seen::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Seen {
    Allow,
    Ask,
    Deny,
}

/// Holds `home`, `mailbox`, `project` and `outside`.
struct Disk {
    _scratch: tempfile::TempDir,
    top: PathBuf,
}

impl Disk {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let top = dunce::canonicalize(scratch.path()).unwrap();
        for folder in ["home/work/t", "home/work/other", "mailbox", "project/src", "outside/deep"] {
            fs::create_dir_all(top.join(folder)).unwrap();
        }
        Self { _scratch: scratch, top }
    }

    /// `TOP` in `settings` stands for the disk's top folder.
    fn home(&self, settings: &str) -> Home {
        let config = format!(
            "name = 'hermes'\nletter = 'H'\nmailbox = {{ id = 'm', dir = 'TOP/mailbox' }}\n\
             workspaces = {{ project = 'TOP/project', all = 'TOP' }}\n{settings}"
        );
        let config = config.replace("TOP", &self.top.to_string_lossy());
        fs::write(self.top.join("home/config.toml"), config).unwrap();
        Home::locate(Some(&self.top.join("home"))).unwrap()
    }

    fn policy(&self, role: &str, workspace: &str, leeway: Leeway, settings: &str) -> Judge {
        let home = self.home(settings);
        let config = home.config().unwrap();
        let role = config.role(Some(&role.parse().unwrap())).unwrap();
        let workspace = Workspace::new(home.work_dir().join("t"), Some(self.top.join(workspace)));
        Judge(Policy::new(&config, &home, &role, &workspace, leeway).unwrap())
    }

    fn allowing(&self, rules: &str) -> Judge {
        self.policy("general", "project", Leeway::Rules, &format!("policy.allow = [{rules}]"))
    }

    #[cfg(unix)]
    fn link(&self, name: &str, target: &str) {
        std::os::unix::fs::symlink(self.top.join(target), self.top.join(name)).unwrap();
    }
}

struct Judge(Policy);

impl Judge {
    fn of(&self, effect: Effect) -> Seen {
        match self.0.judge(&action(effect)) {
            Judgement::Allow => Allow,
            Judgement::Ask => Ask,
            Judgement::Deny(_) => Deny,
        }
    }

    /// Of reading, writing and deleting.
    fn files(&self, path: impl AsRef<Path>) -> [Seen; 3] {
        [Effect::Read, Effect::Write, Effect::Delete]
            .map(|effect| self.of(effect(vec![path.as_ref().to_owned()])))
    }

    fn shell(&self, command: &str) -> Seen {
        self.of(Effect::Shell(command.to_owned()))
    }

    fn fetch(&self, address: &str) -> Seen {
        self.of(Effect::Fetch(vec![address.to_owned()]))
    }
}

fn action(effect: Effect) -> Action {
    Action { tool: "calendar".to_owned(), input: serde_json::json!({}), effect }
}

#[test]
fn by_default_only_reading_in_the_workspace_is_automatic() {
    let disk = Disk::new();
    let judge = disk.allowing("");
    assert_eq!(judge.files("src/main.rs"), [Allow, Ask, Ask]);
    assert_eq!(judge.files(disk.top.join("home/work/t/out/a")), [Allow, Ask, Ask]);
    assert_eq!(judge.files("../outside/a"), [Ask; 3]);
    assert_eq!(judge.of(Effect::Read(vec!["a".into(), "../outside/a".into()])), Ask);
    assert_eq!((judge.shell("ls"), judge.fetch("https://example.org")), (Ask, Ask));
    for effect in [Effect::Send, Effect::Remember, Effect::Unknown, Effect::Write(Vec::new())] {
        assert_eq!(judge.of(effect), Ask);
    }
    assert_eq!([Effect::Nothing, Effect::Mail].map(|effect| judge.of(effect)), [Allow; 2]);
}

#[test]
fn a_role_cannot_use_tools_that_it_lacks_whatever_is_allowed() {
    let disk = Disk::new();
    let rules = "policy.allow = ['write .', 'run ls', 'send']";
    let judge = disk.policy("explore", "project", Leeway::Free, rules);
    assert_eq!(judge.files("a"), [Allow, Deny, Deny]);
    assert_eq!([judge.shell("ls"), judge.of(Effect::Send), judge.of(Effect::Search)], [Deny; 3]);
}

#[test]
fn secrets_are_denied_under_every_rule_and_leeway() {
    let disk = Disk::new();
    for leeway in [Leeway::Rules, Leeway::Free] {
        let judge = disk.policy("general", "", leeway, "policy.allow = ['write .', 'delete .']");
        let own = ["home/key", "home/work/other/a", "home/work/t/../../key", "mailbox/new.md"];
        let owners = ["~/.ssh/decoy", "~/.config/ima/decoy", "~root/decoy", "$HOME/decoy"];
        for path in [&own[..], &owners, &[".", "project/..", " home/key"]].concat() {
            assert_eq!(judge.files(path), [Deny; 3], "{path}");
        }
        assert_eq!(judge.files("*/key")[0], Deny);
        assert_eq!(judge.files("project/a"), [Allow; 3]);
        for command in [
            "cat home/key",
            "echo x>mailbox/a.md",
            "sh -c 'cat \"$HOME\"/.ssh/decoy'",
            "cat $KBMAIL_HOME/key",
            "python3 -c \"open('home/key')\"",
            "true; /usr/bin/kbmail --json --home x approve A1 --yes",
            "& 'C:\\bin\\KBMAIL.exe' trust eve",
        ] {
            assert_eq!(judge.shell(command), Deny, "{command}");
        }
        assert_ne!(judge.shell("kbmail send 'please approve this' > home/work/t/out/a"), Deny);
    }
}

#[test]
fn dots_in_a_command_are_not_taken_for_the_home_around_a_tasks_folder() {
    let disk = Disk::new();
    let judge = disk.policy("general", "home/work/t", Leeway::Free, "");
    assert_eq!(judge.shell("cd a/b && cp ../c ../../d && cd ../.."), Allow);
    assert_eq!(judge.shell("cat ../../config.toml"), Deny);
}

#[cfg(target_os = "linux")]
#[test]
fn no_process_is_read_through_proc() {
    let judge = Disk::new().allowing("'read /'");
    for path in [&format!("/proc/{}/environ", std::process::id()), "/proc/self/cwd/a", "/proc"] {
        assert_eq!(judge.files(path), [Deny; 3], "{path}");
    }
    assert_eq!(judge.files("/proc/cpuinfo")[0], Allow);
}

#[test]
fn rules_allow_what_they_name_and_no_more() {
    let disk = Disk::new();
    let judge = disk.allowing(
        "'write .', 'delete target', 'read TOP/outside/deep', 'write .vscode/tasks.json', 'send', \
         'tool calendar'",
    );
    assert_eq!(judge.files("src/新.rs"), [Allow, Allow, Ask]);
    assert_eq!(judge.files(disk.top.join("home/work/t/out/a"))[1], Allow);
    assert_eq!(judge.files("target/debug"), [Allow; 3]);
    assert_eq!(judge.files("../outside/deep/a"), [Allow, Ask, Ask]);
    assert_eq!(judge.files("../outside/deeper"), [Ask; 3]);
    for settings in [".git/hooks/pre-commit", "sub/.GIT/config", ".claude/settings.json", ".envrc"]
    {
        assert_eq!(judge.files(settings), [Allow, Ask, Ask], "{settings}");
    }
    assert_eq!(judge.files(".vscode/tasks.json")[1], Allow);
    let others = [Effect::Send, Effect::Unknown, Effect::Remember].map(|effect| judge.of(effect));
    assert_eq!(others, [Allow, Allow, Ask]);
}

#[test]
fn a_rule_can_belong_to_one_role_or_workspace() {
    let disk = Disk::new();
    let settings =
        "policy.roles.plan.allow = ['send']\npolicy.workspaces.project.allow = ['remember']";
    let seen = |role, workspace| {
        let judge = disk.policy(role, workspace, Leeway::Rules, settings);
        [judge.of(Effect::Send), judge.of(Effect::Remember)]
    };
    assert_eq!(seen("plan", "outside"), [Allow, Ask]);
    assert_eq!(seen("general", "project"), [Ask, Allow]);
}

#[test]
fn a_bad_rule_is_a_config_error_that_says_what_to_type() {
    let disk = Disk::new();
    for (settings, advice) in [
        ("allow = ['cargo test']", "`run COMMAND`"),
        ("allow = ['write']", "`.` for the workspace"),
        ("allow = ['write src/**']", "without wildcards"),
        ("allow = ['read ../x']", "in full"),
        ("allow = ['run make && make install']", "no shell syntax"),
        ("allow = ['run *']", "plain words"),
        ("allow = ['fetch https://docs.rs/']", "name a host"),
        ("roles.genral.allow = []", "names no role"),
        ("workspaces.nowhere.allow = []", "[workspaces]"),
    ] {
        let error = disk.home(&format!("[policy]\n{settings}")).config().unwrap_err();
        assert!(format!("{error:#}").contains(advice), "{error:#}");
    }
}

#[test]
fn leeway_frees_the_inside_and_keeps_the_edge() {
    let disk = Disk::new();
    let judge =
        disk.policy("general", "project", Leeway::Free, "sandbox.read = ['TOP/outside/deep']");
    assert_eq!(judge.files("src/a"), [Allow; 3]);
    assert_eq!(judge.shell("make -j2 && rm -rf build"), Allow);
    assert_eq!(judge.files("../outside/a"), [Ask; 3]);
    assert_eq!(judge.files("../outside/deep/a"), [Allow, Ask, Ask]);
    assert_eq!([Effect::Send, Effect::Remember].map(|effect| judge.of(effect)), [Ask; 2]);
}

#[test]
fn an_approved_action_opens_only_what_lies_outside() {
    let disk = Disk::new();
    let Judge(policy) = disk.allowing("");
    let paths = vec!["src/a".into(), "../outside/a".into(), "../home/key".into()];
    let openings = policy.openings(&action(Effect::Read(paths)));
    assert!(openings.write.is_empty() && !openings.read.is_empty());
    assert!(openings.read.iter().all(|path| path.0 == disk.top.join("outside/a")));
}

#[test]
fn research_fetches_public_addresses_and_asks_for_the_rest() {
    let disk = Disk::new();
    let judge = disk.policy("research", "project", Leeway::Rules, "");
    assert_eq!([judge.of(Effect::Search), judge.fetch("https://例子.example/a?b")], [Allow; 2]);
    let numeric = ["127.1", "0x7f000001", "10.0.0.1", "169.254.0.1", "100.64.0.1", "0", "[::1]"];
    let named = ["LOCALHOST.", "nas", "printer.local", "[::ffff:10.0.0.1]", "example.org\\@nas"];
    for host in numeric.into_iter().chain(named) {
        assert_eq!(judge.fetch(&format!("http://{host}/")), Ask, "{host}");
    }
    assert_eq!(judge.fetch("file:///etc/hosts"), Deny);

    let judge = disk.allowing("'fetch Docs.example', 'fetch *.example.org', 'fetch localhost:81'");
    for host in ["docs.example", "a.b.example.org", "localhost:81"] {
        assert_eq!(judge.fetch(&format!("http://{host}/")), Allow, "{host}");
    }
    for host in ["docs.example.net", "badexample.org", "localhost", "docs.example@a.example"] {
        assert_eq!(judge.fetch(&format!("http://{host}/")), Ask, "{host}");
    }
    let judge = disk.allowing("'fetch *'");
    assert_eq!([judge.fetch("http://a.example"), judge.fetch("http://nas")], [Allow, Ask]);
}

#[test]
fn a_command_rule_covers_those_words_alone() {
    let disk = Disk::new();
    let judge = disk.allowing("'run cargo test *', 'run git status'");
    for command in ["git  status", "cargo test", "cargo test -p a 'b c' x::y src/a 2>&1"] {
        assert_eq!(judge.shell(command), Allow, "{command}");
    }
    for command in [
        "git status --short",
        "cargo testing",
        "./cargo test",
        "RUSTC=x cargo test",
        "cargo test; rm -rf x",
        "cargo test --manifest-path=../outside/Cargo.toml",
        "cargo test -qC../outside",
        "cargo test 'unclosed",
    ] {
        assert_eq!(judge.shell(command), Ask, "{command}");
    }
    let input = serde_json::json!({ "workdir": "../outside" });
    let elsewhere = Action { input, ..action(Effect::Shell("cargo test".into())) };
    assert_eq!(judge.0.judge(&elsewhere), Judgement::Ask);
}

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::with_cases(600) }
}

#[test]
fn no_shell_syntax_rides_on_a_command_rule() {
    let disk = Disk::new();
    let judge = disk.allowing("'run cargo test *'");
    let syntax = select(vec![
        ";", "&", "&&", "|", "\n", "\r", ">", "<", "$(a)", "`a`", "$a", "%a%", "!a!", "^", "(a)",
        "{a}", "@a", "*", "\\", "#", "~", "“", "\u{2028}", "\0",
    ]);
    let (word, quote) = ("[a-z =./-]{0,6}", select(vec!["", "'", "\""]));
    proptest!(seeded(), |(before in word, syntax in syntax, after in word, quote in quote)| {
        let command = format!("cargo test {quote}{before}{syntax}{after}z{quote}");
        prop_assert_ne!(judge.shell(&command), Allow);
    });
}

#[cfg(unix)]
#[test]
fn a_link_does_not_carry_a_rule_elsewhere() {
    let disk = Disk::new();
    disk.link("project/docs", "outside");
    disk.link("project/dangling", "outside/new");
    disk.link("project/key", "home/key");
    disk.link("project/hooks", "project/.git/hooks");
    disk.link("project/loop", "project/loop");
    disk.link("outside/back", "project/src");
    let judge = disk.allowing("'write .', 'delete .', 'write docs', 'write TOP/project/docs'");
    assert_eq!([judge.files("docs/a"), judge.files("dangling")], [[Ask; 3]; 2]);
    assert_eq!([judge.files("key"), judge.files("loop")], [[Deny; 3]; 2]);
    assert_eq!(judge.files("hooks/pre-commit"), [Allow, Ask, Ask]);
    assert_eq!(judge.files("../outside/back"), [Allow, Ask, Ask]);
}

/// The system says where each path leads, by writing to it.
#[cfg(unix)]
#[test]
fn an_allowed_write_lands_in_the_workspace() {
    let disk = Disk::new();
    disk.link("project/away", "outside/deep");
    disk.link("project/here", "project/src");
    disk.link("project/src/mail", "mailbox");
    disk.link("project/dangling", "outside/new");
    let (judge, project) = (disk.allowing("'write .'"), disk.top.join("project"));
    let names = vec!["..", ".", "src", "away", "here", "mail", "project", "outside"];
    let folders = prop::collection::vec(select(names), 0..5);
    let written = std::cell::Cell::new(0);
    proptest!(seeded(), |(folders in folders, file in select(vec!["new", "dangling"]))| {
        let typed = folders.iter().collect::<PathBuf>().join(file);
        let path = project.join(&typed);
        let folder = path.parent().unwrap().canonicalize();
        if judge.files(&typed)[1] == Allow && let Ok(folder) = folder {
            prop_assert!(folder.starts_with(&project));
            fs::write(&path, "x").unwrap();
            prop_assert!(path.canonicalize().unwrap().starts_with(&project));
            written.set(written.get() + 1);
        }
    });
    assert!(written.get() > 50);
}
