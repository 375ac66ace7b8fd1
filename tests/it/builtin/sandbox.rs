//! The shell in the sandbox. Every secret and server here is a decoy.

use std::net::TcpListener;

use super::*;

#[test]
fn the_shell_has_no_network_unless_the_role_allows_it() {
    let rig = Rig::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let connect =
        || shell(&format!("echo hi > /dev/tcp/127.0.0.1/{}", server.local_addr().unwrap().port()));
    put(&rig.machine.home.join("roles/online.md"), "---\ntools: shell\nnetwork: true\n---\n");

    let asked =
        rig.ask_with("", &["--free"], [connect(), delegate("online", "Connect"), connect()]);
    assert_has(&asked.results[0], "Permission denied");
    assert!(server.accept().is_err(), "the shell, or a sub-agent's, got through");
    assert_has(&rig.last()["tools"].to_string(), "offline");

    rig.ask_with("", &["--free", "--role", "online"], [connect()]);
    assert!(server.accept().is_ok());
}

#[test]
fn neither_the_shell_nor_a_link_that_it_makes_leads_out_of_the_workspace() {
    let rig = Rig::new();
    let outside = rig.machine.user.join("outside/diary.txt");
    put(&outside, "decoy");
    let asked = rig.ask_with(
        "",
        &["--free"],
        [
            shell("echo in > in.txt; echo out > ../outside/new.txt; cat ../outside/diary.txt"),
            shell("ln -s ../outside door; ln -s ../outside/diary.txt file; mkfifo pipe"),
            shell("cat /proc/$PPID/environ"),
            read("file"),
            write("door/new.txt", "x"),
            call("edit", json!({"path": "door/diary.txt", "old": "decoy", "new": "x"})),
            call("search", json!({"pattern": "dec.y"})),
            read("pipe"),
        ],
    );
    assert_eq!(rig.text("in.txt").unwrap(), "in\n");
    assert_eq!(fs::read_dir(outside.parent().unwrap()).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(outside).unwrap(), "decoy");
    let results = asked.results.concat();
    assert!(!results.contains("decoy") && !results.contains("scripted-model-key"), "{results}");
    assert_has(&asked.results[7], "not a plain file");
}

#[test]
fn a_link_that_changes_while_a_person_decides_voids_the_grant() {
    let rig = Rig::new();
    rig.put("one/a.txt", "one");
    rig.put("two/a.txt", "two");
    let point = |to| {
        _ = fs::remove_file(rig.project.join("door"));
        std::os::unix::fs::symlink(to, rig.project.join("door")).unwrap();
    };
    point("one");
    let task = rig.task(&["Write"], [write("door/a.txt", "x")]);
    rig.machine.ok(&["approve", &task, "--yes"]);
    point("two");
    rig.work([]);
    assert_has(&rig.report(&task, "blocked"), "two/a.txt");
    assert_eq!(rig.text("two/a.txt").unwrap(), "two");
}

#[test]
fn a_command_is_stopped_at_its_time_and_nothing_inside_a_run_can_approve() {
    let rig = Rig::new();
    rig.put(".kbmail/roles/x.md", "---\n---\n");
    let asked = rig.ask_with(
        "",
        &["--free"],
        [
            call("shell", json!({"command": "echo started; sleep 600", "seconds": 1})),
            shell(&format!("word=plugins; '{KBMAIL}' $word approve project --yes")),
        ],
    );
    assert_has(&asked.results[0], "[stopped after 1 seconds]");
    assert_has(&asked.results[1], "exit status");
    assert_has(&rig.here("", &["plugins"]).1, "not approved");
}
