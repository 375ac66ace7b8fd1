//! `kbmail setup`, on users' configs as they are really saved.

use std::env::consts::EXE_SUFFIX;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::Step::{Answer, Error};
use crate::support::{KBMAIL, Machine, World};

/// A machine on which every agent is the talking one, and nothing else is on PATH.
fn machine(world: &World) -> Machine {
    let mut machine = world.join("solo");
    for name in ["hermes", "codebuddy", "claude", "codex"] {
        install(&machine.user.join("bin"), name);
    }
    let path = machine.user.join("bin").display().to_string();
    let local = machine.user.join("AppData").join("Local").display().to_string();
    machine.set("PATH", Some(&path));
    machine.set("LOCALAPPDATA", Some(&local));
    for variable in ["HERMES_HOME", "CODEBUDDY_CONFIG_DIR", "CLAUDE_CONFIG_DIR", "CODEX_HOME"] {
        machine.set(variable, None);
    }
    machine
}

fn install(folder: &Path, name: &str) -> PathBuf {
    let agent = Path::new(KBMAIL).with_file_name("examples");
    let (agent, path) = (
        agent.join(format!("talking-agent{EXE_SUFFIX}")),
        folder.join(format!("{name}{EXE_SUFFIX}")),
    );
    fs::create_dir_all(folder).unwrap();
    fs::hard_link(&agent, &path).or_else(|_| fs::copy(&agent, &path).map(drop)).unwrap();
    path
}

fn save(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

fn config_of(machine: &Machine, agent: &str) -> PathBuf {
    machine.user.join(match agent {
        "hermes" if cfg!(windows) => r"AppData\Local\hermes\config.yaml",
        "hermes" => ".hermes/config.yaml",
        "codebuddy" => ".codebuddy/mcp.json",
        "claude" => ".claude.json",
        _ => ".codex/config.toml",
    })
}

fn text(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

#[rustfmt::skip]
const CONFIGS: &[(&str, &str)] = &[
    ("hermes", "# 模型\nmodel:\n  default: x  # mine\n  # note: y\n\n# the end\n"),
    ("hermes", "mcp_servers:\n    other:\n        command: a\n        args:\n        - b\n\n# Tools\ntools: [\n  a,\n]\n"),
    ("hermes", "---\nmcp_servers:  # none yet\n  # other: {}\nprompt: |\n  mcp_servers:\n  # text\n...\n"),
    ("hermes", "mcp_servers: {}\nbase: &base {a: 1}\ncopy: *base\n"),
    ("hermes", "{\"模型\": \"x\", \"mcp_servers\": {\"other\": {\"command\": \"a\"}}}\n"),
    ("hermes", "# Only a comment\n"),
    ("codebuddy", "{\n\t// 我的\n\t\"mcpServers\": {\n\t\t\"other\": {\"command\": \"a\"}, // kept\n\t},\n}\n"),
    ("claude", "{\n  \"z\": 1.50,\n  \"big\": 123456789012345678901234567890,\n  \"a\": \"\\u4e2d\"\n}\n"),
    ("codex", "# 我的\nmodel = 'x'  # mine\n\n[mcp_servers.other]\ncommand = \"a\"\n\n[tui]\nb = 1\n# the end\n"),
    ("codex", "model = 'x'\n"),
];

#[test]
fn a_config_is_only_added_to_and_undo_restores_its_bytes() {
    let world = World::folder();
    let solo = machine(&world);
    let own = text(&solo.home.join("config.toml"));
    for (agent, config) in CONFIGS {
        let notepad = format!("\u{feff}{}", config.trim_end().replace('\n', "\r\n"));
        for before in [config.to_string(), notepad, config.replacen('\n', "\r\n", 1)] {
            let path = config_of(&solo, agent);
            save(&path, &before);
            let preview = solo.json(&["setup", agent, "--dry-run"]);
            assert_eq!(
                (text(&path), text(&solo.home.join("config.toml"))),
                (before.clone(), own.clone())
            );

            let done = solo.json(&["setup", agent, "--no-trial"]);
            let (after, skill) =
                (text(&path), Path::new(done["changes"][2]["file"].as_str().unwrap()));
            assert_eq!(done["changes"], preview["changes"]);
            assert!(text(skill).starts_with(include_str!("../../templates/SKILL.md")));
            let mut added = after.chars();
            assert!(
                before.chars().all(|kept| added.any(|it| it == kept)),
                "{before} became {after}"
            );
            assert!(after.contains("--home"), "{after}");
            if before.starts_with('\u{feff}') && before.contains('\r') {
                assert_eq!(after.matches('\n').count(), after.matches("\r\n").count(), "{after:?}");
            }
            assert_eq!(solo.json(&["setup", agent, "--no-trial"])["changes"], json!([]));

            solo.ok(&["setup", agent, "--undo"]);
            assert_eq!((text(&path), text(&solo.home.join("config.toml"))), (before, own.clone()));
            assert!(!skill.parent().unwrap().exists());
        }
    }
}

#[test]
fn a_config_that_cannot_be_edited_safely_stops_everything() {
    let world = World::folder();
    let solo = machine(&world);
    let configs: &[(&str, &[u8], &str)] = &[
        ("hermes", b"a: [1\nb: 2\n", "line 2"),
        ("hermes", b"a: 1\n---\nb: 2\n", "more than one document"),
        ("hermes", b"mcp_servers: {}\nmcp_servers: {}\n", "twice"),
        ("hermes", b"x: &x {a: {}}\nmcp_servers: *x\n", "not a table"),
        ("hermes", b"x: &x {mcp_servers: {}}\n<<: *x\n", "merge"),
        ("hermes", b"# \xc4\xa3\xd0\xcd\na: 1\n", "UTF-8"),
        ("claude", b"\xff\xfe{\0}\0", "UTF-8"),
        ("claude", b"{\"a\": 1", "line 1"),
        ("claude", b"[1]", "table"),
        ("codex", b"a = 1\nkey = \"made-up\n", "line 2"),
    ];
    for (agent, config, cause) in configs {
        let (path, own) = (config_of(&solo, agent), text(&solo.home.join("config.toml")));
        save(&path, config);
        let error = solo.fails(&["setup", agent]);
        assert!(error.contains(cause) && !error.contains("made-up"), "{error}");
        assert_eq!(fs::read(&path).unwrap(), *config);
        assert_eq!(text(&solo.home.join("config.toml")), own);
    }
}

#[test]
fn a_repeat_mends_the_entry_and_keeps_what_the_owner_added() {
    let world = World::folder();
    let solo = machine(&world);
    let path = config_of(&solo, "hermes");
    save(
        &path,
        "mcp_servers:\n  kbmail:\n    args:\n    - mcp\n    command: old # moved\n    timeout: 9\n",
    );
    let done = solo.json(&["setup", "hermes", "--no-trial"]);
    let (_, command) = done["changes"][1]["sets"][0].as_str().unwrap().split_once(" = ").unwrap();
    let home = json!(solo.home);
    let mended = format!(
        "mcp_servers:\n  kbmail:\n    args:\n      - \"mcp\"\n      - \"--home\"\n      - {home}\n    \
         command: {command} # moved\n    timeout: 9\n    env:\n      KBMAIL_CHANNEL: \
         \"${{KBMAIL_CHANNEL}}\"\n"
    );
    assert_eq!(text(&path), mended);
}

#[cfg(unix)]
#[test]
fn a_linked_config_stays_a_link_and_keeps_its_mode() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let world = World::folder();
    let solo = machine(&world);
    let (link, real) = (config_of(&solo, "claude"), PathBuf::from(world.save("dotfile", "{}")));
    symlink(&real, &link).unwrap();
    fs::set_permissions(&real, fs::Permissions::from_mode(0o440)).unwrap();
    assert!(solo.fails(&["setup", "claude"]).contains("read-only"));
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    solo.ok(&["setup", "claude", "--no-trial"]);
    assert!(link.is_symlink() && text(&real).contains("kbmail"));
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn the_trial_says_what_is_missing_and_then_the_worker_has_its_runner() {
    let world = World::folder();
    let solo = machine(&world);
    let script = |step| {
        solo.talks_as("codebuddy", &[step]);
        let home = kbmail::home::Home::locate(Some(&solo.home)).unwrap();
        home.edit_config(|config| {
            config["runners"]["codebuddy"] = std::mem::take(&mut config["runners"]["talking"]);
        })
        .unwrap();
    };
    script(Error("401 Unauthorized"));
    let failed = solo.run(&["setup", "codebuddy"]);
    assert!(failed.code == 1 && failed.stdout.contains("/login"), "{failed:#?}");
    assert!(!failed.stdout.contains("Tasks go to"), "{failed:#?}");
    script(Answer("ready"));
    assert!(solo.ok(&["setup", "codebuddy"]).contains("answered a prompt"));

    let task = solo.send(&["Go."]);
    solo.ok(&["run", "--once"]);
    assert_eq!(solo.report(&task)["body"], "ready");
}

#[test]
fn workbuddy_is_found_with_its_own_node_and_explained() {
    let world = World::folder();
    let solo = machine(&world);
    assert!(solo.fails(&["setup", "workbuddy"]).contains("--command"));
    let dir = solo.user.join(".workbuddy-ai");
    fs::create_dir(&dir).unwrap();
    let without = solo.run(&["setup", "workbuddy"]);
    assert_eq!(without.code, 1);
    assert!(["No runner", "Trust", "every hour"].iter().all(|it| without.stdout.contains(it)));
    let servers: Value = serde_json::from_str(&text(&dir.join("mcp.json"))).unwrap();
    assert_eq!(servers["mcpServers"]["kbmail"]["args"], json!(["mcp", "--home", solo.home]));

    let app = "AppData/Local/Programs/WorkBuddy/resources/app.asar.unpacked/cli/bin/codebuddy";
    save(&solo.user.join(app), "");
    for version in ["9.1.0", "22.12.0"] {
        install(&dir.join("binaries/node/versions").join(version), "node");
    }
    let found = solo.json(&["setup", "workbuddy", "--no-trial"]);
    let command = found["command"].as_str().unwrap();
    assert!(command.contains("22.12.0") && command.contains("app.asar.unpacked"), "{command}");
    assert!(text(&solo.home.join("config.toml")).contains(".workbuddy-ai"));
    solo.ok(&["setup", "workbuddy", "--undo"]);
    assert!(!dir.join("mcp.json").exists());
}

#[test]
fn undoing_one_agent_leaves_the_other_and_another_homes_server() {
    let world = World::folder();
    let mut solo = machine(&world);
    solo.ok(&["setup", "codex", "--no-trial"]);
    assert!(solo.ok(&["setup", "claude", "--no-trial"]).contains("instead of codex"));
    solo.ok(&["setup", "claude", "--undo"]);
    assert!(text(&solo.home.join("config.toml")).contains("runner = \"codex\""));

    solo.home = world.join("other").home;
    assert!(solo.ok(&["setup", "codex", "--undo"]).contains("another home's"));
    assert!(text(&config_of(&solo, "codex")).contains("[mcp_servers.kbmail]"));
}

#[test]
fn a_failed_trial_leaves_the_workers_config_as_it_was() {
    let world = World::folder();
    let solo = machine(&world);
    let (config, broken) = (solo.home.join("config.toml"), kbmail::agent::quote(KBMAIL.as_ref()));
    // With no runner, with another, and with a working command for the same one.
    for next in ["codex", "claude", "codex"] {
        let before = text(&config);
        let failed = solo.run(&["setup", "claude", "--command", &broken]);
        assert!(failed.code == 1 && failed.stdout.contains("is as it was"), "{failed:#?}");
        assert_eq!(text(&config), before);
        assert!(text(&config_of(&solo, "claude")).contains("kbmail"));
        solo.ok(&["setup", next, "--no-trial"]);
    }
}

#[test]
fn a_skill_is_replaced_or_removed_only_if_it_is_as_kbmail_wrote_it() {
    let world = World::folder();
    let solo = machine(&world);
    let skill = solo.user.join(".claude/skills/kbmail/SKILL.md");
    let hash = kbmail::protocol::Hash::of("An older version's.\n").short();
    save(&skill, format!("An older version's.\n\n<!-- kbmail setup {hash} -->\n"));
    solo.ok(&["setup", "claude", "--no-trial"]);
    let ours = text(&skill);
    assert!(ours.contains("`inbox`"), "{ours}");
    for own in ["My own.".to_owned(), ours.replace("`inbox`", "it"), ours + "More.\n"] {
        save(&skill, &own);
        for flag in ["--no-trial", "--undo"] {
            assert!(solo.ok(&["setup", "claude", flag]).contains("not as kbmail wrote it"));
            assert_eq!(text(&skill), own);
        }
    }
}
