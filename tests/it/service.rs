//! `kbmail service`, with stand-ins as the only schedulers on PATH.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use crate::support::ima::API_KEY;
use crate::support::{KBMAIL, Machine, World, agent, eventually};

const SYSTEMCTL: &str =
    r#"echo "$*" >> "$HOME/calls"; [ -z "$NO_BUS" ] || { echo no bus >&2; exit 1; }"#;
const SCHTASKS: &str = r#"echo "$1" >> "$HOME/calls"
    case $1 in
        /Create) /bin/cp "$5" "$HOME/task.xml" ;;
        /Query) [ -e "$HOME/task.xml" ] ;;
        /Delete) /bin/rm "$HOME/task.xml" ;;
    esac"#;

fn stand_in(machine: &mut Machine, name: &str, script: &str) {
    let bin = machine.user.join("bin");
    fs::create_dir_all(&bin).unwrap();
    // Written by another process: a file that we held open while a test forked could not be run.
    let write = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0"; chmod +x "$0""#;
    let mut shell = Command::new("sh");
    assert!(shell.args(["-c", write]).arg(bin.join(name)).arg(script).status().unwrap().success());
    machine.set("PATH", bin.to_str());
    machine.set("XDG_CONFIG_HOME", None);
}

fn move_home(machine: &mut Machine, name: &str) {
    fs::rename(&machine.home, machine.user.join(name)).unwrap();
    machine.home = machine.user.join(name);
}

fn units(machine: &Machine) -> Vec<PathBuf> {
    let units = fs::read_dir(machine.user.join(".config/systemd/user"));
    units.into_iter().flatten().map(|unit| unit.unwrap().path()).collect()
}

/// What the scheduler starts, with as little as it would give it.
struct Started(Child);

impl Started {
    fn new(machine: &Machine) -> Self {
        let mut command = Command::new(KBMAIL);
        command.arg("--home").arg(&machine.home).args(["service", "run"]).stderr(Stdio::null());
        // The record has these too. They are here so that a bug cannot reach the real IMA.
        let addresses = machine.variables.iter().filter(|(name, _)| name.ends_with("_URL"));
        let addresses = addresses.map(|(name, value)| (name, value.as_ref().unwrap()));
        Self(command.env_clear().envs(addresses).env("HOME", &machine.user).spawn().unwrap())
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn a_unit_runs_the_worker_with_what_only_the_shell_had() {
    let world = World::ima();
    let (daji, mut hermes) = world.pair();
    stand_in(&mut hermes, "systemctl", SYSTEMCTL);
    stand_in(&mut hermes, "agent", r#"echo "$MODEL_API_KEY/$OTHER_API_KEY/$no_proxy""#);
    move_home(&mut hermes, "家 100% \"$x\"");
    hermes.configure("worker.exec", "'agent'");
    hermes.set("MODEL_API_KEY", Some("decoy-one"));
    hermes.set("OTHER_API_KEY", Some("decoy-two"));
    hermes.set("no_proxy", Some("127.0.0.1"));
    let said = hermes.ok(&["service", "install", "--env", "MODEL_API_KEY"]);
    for advice in ["enable-linger", "IMA_API_KEY", "Not saved from this shell", "OTHER_API_KEY"] {
        assert!(said.contains(advice), "{said}");
    }
    hermes.set("MODEL_API_KEY", None);
    stand_in(&mut hermes, "loginctl", "echo Linger=yes");
    assert!(!hermes.ok(&["service", "install"]).contains("linger"));

    let [unit] = &units(&hermes)[..] else { panic!("a home has one unit") };
    let (name, unit) = (unit.file_name().unwrap().display(), fs::read_to_string(unit).unwrap());
    assert!(unit.contains(&format!("ExecStart=\":{KBMAIL}\" --home \"/")), "{unit}");
    assert!(unit.contains(r#"/家 100%% \"$x\"" service run"#), "{unit}");
    assert!([said, unit].iter().all(|text| !text.contains("decoy") && !text.contains(API_KEY)));
    let record = hermes.home.join("service.json");
    assert_eq!(record.metadata().unwrap().permissions().mode() & 0o077, 0);
    assert_eq!(hermes.json(&["service", "status"])["running"], false);

    let task = daji.send(&["Say what you were given"]);
    let _worker = Started::new(&hermes);
    assert_eq!(daji.report(&task)["body"].as_str().unwrap().trim(), "decoy-one//127.0.0.1");
    assert_eq!(hermes.json(&["service", "status"])["running"], true);

    assert_eq!(hermes.json(&["service", "uninstall"])["removed"], true);
    assert!(units(&hermes).is_empty() && !record.exists());
    assert_eq!(hermes.json(&["service", "uninstall"])["removed"], false);
    let calls = fs::read_to_string(hermes.user.join("calls")).unwrap();
    for call in ["enable", "restart", "disable --now"] {
        assert!(calls.contains(&format!("--user {call} {name}\n")), "{calls}");
    }
}

#[test]
fn each_home_has_a_service_of_its_own() {
    let world = World::folder();
    let (daji, mut hermes) = world.pair();
    stand_in(&mut hermes, "systemctl", SYSTEMCTL);
    let state = hermes.json(&["service", "install"]);
    assert!(!state["variables"].to_string().contains("IMA_API_KEY"), "a folder needs no key");
    hermes.ok(&["--home", daji.home.to_str().unwrap(), "service", "install"]);
    assert_eq!(units(&hermes).len(), 2);
}

#[test]
fn a_logon_task_has_no_window_or_limit_and_ends_when_removed() {
    let world = World::folder();
    let (daji, mut hermes) = world.pair();
    stand_in(&mut hermes, "schtasks", SCHTASKS);
    move_home(&mut hermes, "大吉 & 100%");
    hermes.set("USERNAME", Some("大吉"));
    hermes.set("USERDOMAIN", Some("PC"));
    hermes.configure("worker.exec", &format!("{:?}", agent(&["echo"])));
    assert_eq!(hermes.json(&["service", "install"])["installed"], true);
    let task = kbmail::protocol::decode(&fs::read(hermes.user.join("task.xml")).unwrap());
    for part in [
        &format!("--headless \"{KBMAIL}\" --home"),
        "/大吉 &amp; 100%\" service run",
        r"<UserId>PC\大吉<",
        "<ExecutionTimeLimit>PT0S<",
        "<StopIfGoingOnBatteries>false<",
    ] {
        assert!(task.contains(part), "{part} is not in {task}");
    }

    let mut launcher = Started::new(&hermes);
    assert_eq!(daji.report(&daji.send(&["Hello"]))["status"], "done");
    hermes.set("TZ", Some("Asia/Urumqi"));
    hermes.ok(&["service", "install"]);
    let log = || fs::read_to_string(hermes.home.join("logs/service.log")).unwrap();
    eventually("the worker starts again", || log().matches("hermes is taking").count() == 2);
    hermes.ok(&["service", "uninstall"]);
    eventually("the launcher ends", || launcher.0.try_wait().unwrap().is_some());
    eventually("the worker ends", || hermes.json(&["service", "status"])["running"] == false);

    move_home(&mut hermes, "%USERNAME%");
    assert!(hermes.fails(&["service", "install"]).contains("would replace %USERNAME%"));
}

#[test]
fn an_install_that_cannot_work_says_why_and_leaves_nothing() {
    let world = World::ima();
    let mut hermes = world.join("hermes");
    stand_in(&mut hermes, "nothing", "");
    assert!(hermes.fails(&["service", "install"]).contains("start `kbmail run`"));
    stand_in(&mut hermes, "systemctl", SYSTEMCTL);
    assert!(!hermes.fails(&["service", "install", "--env", "KEY=decoy"]).contains("decoy"));
    hermes.set("NO_BUS", Some("1"));
    assert!(hermes.fails(&["service", "install"]).contains("no session"));
    hermes.set("IMA_CLIENT_ID", None);
    hermes.set("IMA_API_KEY", None);
    assert!(hermes.fails(&["service", "install"]).contains("no IMA credentials"));
    assert!(units(&hermes).is_empty() && !hermes.home.join("service.json").exists());
}
