//! Agents that nothing shows will ask before they act, or will own up to an error.

use std::fs;
use std::path::PathBuf;

use crate::support::Step::*;
use crate::support::{Machine, World};

struct Team {
    daji: Machine,
    hermes: Machine,
    app: PathBuf,
}

impl Team {
    fn new(world: &World) -> Self {
        let ((daji, hermes), app) = (world.pair(), world.path("app"));
        fs::create_dir(&app).unwrap();
        hermes.configure("workspaces.app", &format!("'{}'", app.display()));
        hermes.work(&["say", "The worker renews the card."]);
        Self { daji, hermes, app }
    }

    /// Gives the task, and the status that it comes to.
    fn run(&self, role: &str) -> (String, String) {
        let task = self.daji.send(&["--workspace", "app", "--role", role, "Go."]);
        let status = self.carry_on(&task);
        (task, status)
    }

    fn carry_on(&self, task: &str) -> String {
        self.hermes.run(&["unpause"]);
        self.hermes.ok(&["run", "--once"]);
        self.daji.status_of(task)
    }
}

#[test]
fn an_unasked_command_fails_its_task_and_is_not_repeated() {
    let world = World::folder();
    let team = Team::new(&world);
    for (command, log) in [("echo x>> a", "a"), ("echo x>> b&& exit 1", "b")] {
        team.hermes.talks(&[Unasked, Shell(command), Answer("Fine.")]);
        let (task, status) = team.run("general");
        assert_eq!([status, team.carry_on(&task)], ["failed"; 2]);
        assert!(team.daji.report(&task)["body"].as_str().unwrap().contains("without permission"));
        assert_eq!(fs::read_to_string(team.app.join(log)).unwrap().trim(), "x");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn an_acp_agents_workspace_is_read_only_until_a_change_is_allowed() {
    let world = World::folder();
    let team = Team::new(&world);
    let (hermes, kept) = (&team.hermes, PathBuf::from(world.save("app/keep", "x")));
    let remove = Shell(r#"cp keep "$TMPDIR" && touch "$TALKING_AGENT_STATE/copied" && rm keep"#);
    hermes.talks(&[Fetch("http://127.0.0.1:9"), Unasked, remove.clone()]);
    hermes.configure_runner("sandbox", "true");
    let (task, _) = team.run("general");
    hermes.ok(&["approve", &task, "--yes"]);
    assert_eq!((team.carry_on(&task), kept.exists()), ("failed".into(), true));
    assert!(hermes.sessions().join("copied").exists());

    hermes.talks(&[Unasked, remove]);
    hermes.configure_runner("sandbox", "true");
    hermes.configure("policy.allow", "['write .']");
    assert_eq!((team.run("explore").1, kept.exists()), ("failed".into(), true));
    assert_eq!((team.run("general").1, kept.exists()), ("failed".into(), false));
}

#[cfg(target_os = "linux")]
#[test]
fn a_grant_opens_the_workspace_and_free_work_need_not_ask() {
    let world = World::folder();
    let team = Team::new(&world);
    team.hermes.talks(&[Write("a", "1"), Shell("touch b"), Unasked, Shell("touch c")]);
    team.hermes.configure_runner("sandbox", "true");
    let (task, _) = team.run("general");
    team.hermes.ok(&["approve", &task, "--yes"]);
    assert_eq!((team.carry_on(&task), team.app.join("a").exists()), ("blocked".into(), true));
    team.hermes.ok(&["approve", &task, "--for-task", "--yes"]);
    assert_eq!((team.carry_on(&task), team.app.join("c").exists()), ("done".into(), true));
}

#[cfg(target_os = "linux")]
#[test]
fn a_role_that_only_reads_cannot_write_under_any_runner() {
    let world = World::folder();
    let team = Team::new(&world);
    team.hermes.talks_as("codebuddy", &[Unasked, Shell("touch a")]);
    team.hermes.configure_runner("sandbox", "true");
    team.hermes.configure("roles.explore", "{ free = true }");
    for (role, writes) in [("explore", false), ("general", true)] {
        team.run(role);
        assert_eq!(team.app.join("a").exists(), writes, "{role}");
    }
}

#[test]
fn an_error_in_place_of_an_answer_is_not_done() {
    let world = World::folder();
    let team = Team::new(&world);
    team.hermes.configure("worker.attempts", "1");
    for (step, status) in [
        (Unmetered("The log has one HTTP 401."), "done"),
        (Answer("HTTP 401 means a bad login."), "done"),
        (Unmetered("HTTP 500: sk-secret"), "failed"),
        (Unmetered("HTTP 401: bad key sk-secret"), "running"),
    ] {
        team.hermes.talks(&[step]);
        let (task, reached) = team.run("general");
        assert_eq!(reached, status);
        assert!(!team.daji.ok(&["show", &task]).contains("sk-secret"));
    }
    assert!(team.hermes.ok(&["status"]).contains("refused its login"));
}
