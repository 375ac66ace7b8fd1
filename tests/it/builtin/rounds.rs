//! The loop as a runner: set-up, errors, limits, approvals and delegation.

use super::*;

#[test]
fn setup_makes_it_the_runner_and_tries_the_model() {
    let (world, model) = (World::folder(), ScriptedModel::start(|_| say("ready")));
    let mut machine = world.join("hermes");
    machine.set("MY_KEY", Some("scripted-model-key"));
    let url = model.url();
    let said = machine.ok(&[
        "setup",
        "builtin",
        "--base-url",
        &url,
        "--model",
        "m1",
        "--key-env",
        "MY_KEY",
    ]);
    assert_has(&said, "builtin answered a prompt");
    assert_has(&said, "no web search");
    let task = machine.send(&["--to", "hermes", "Say it"]);
    machine.ok(&["run", "--once"]);
    assert_eq!(machine.report(&task)["body"].as_str().unwrap().trim(), "ready");
    assert!(model.requests().iter().all(|request| request["model"] == "m1"));

    let config = || fs::read_to_string(machine.home.join("config.toml")).unwrap();
    let before = config();
    assert!(!before.contains("scripted-model-key"));
    let plain =
        ["setup", "builtin", "--base-url", "http://a.example/v1", "--model", "m", "--no-trial"];
    assert_has(&machine.fails(&plain), "unencrypted");
    assert_eq!(config(), before);
    machine.ok(&["setup", "builtin", "--undo"]);
    assert!(!config().contains("builtin"));
}

#[test]
fn malformed_calls_go_back_to_the_model_and_a_servers_fault_is_retried() {
    let rig = Rig::new();
    rig.put("a.txt", "alpha");
    let wrong =
        [("read", r#"{"path": "a.txt"#.into()), ("read", "{}".into()), ("fly", "{}".into())];
    // As some local servers send it: no id, and the arguments as an object.
    let bare = json!({"function": {"name": "read", "arguments": {"path": "a.txt"}}});
    let bare =
        Reply::Choice(json!({"message": {"tool_calls": [bare], "reasoning_content": "Hm."}}));
    let asked = rig.ask([calls(&wrong), Reply::Status(503, "busy".into()), bare]);
    assert_eq!(asked.answer, "Done.\n");
    for (result, part) in
        asked.results.iter().zip(["not a JSON object", "`path` is missing", "no tool `fly`"])
    {
        assert_has(result, part);
    }
    assert_eq!(asked.results[3], "alpha");
    let messages = &rig.last()["messages"];
    assert_eq!(messages[2]["tool_calls"][0]["function"]["arguments"], "{}");
    assert_eq!(messages[6]["tool_calls"][0]["id"], messages[7]["tool_call_id"]);
    assert_eq!(
        (&messages[6]["reasoning_content"], &messages[6]["tool_calls"][0]["type"]),
        (&json!("Hm."), &json!("function"))
    );
}

#[test]
fn a_refused_key_or_an_empty_account_pauses_the_queue_and_keeps_the_task() {
    for (status, words, cause) in
        [(401, "Bad key", "login"), (402, "Insufficient Balance", "quota")]
    {
        let rig = Rig::new();
        rig.put("a.txt", "alpha");
        let task = rig.task(&["Say it"], [read("a.txt"), Reply::Status(status, words.into())]);
        assert_has(&rig.machine.ok(&["status"]), cause);
        rig.machine.ok(&["unpause"]);
        rig.work([say("Said.")]);
        assert_has(&rig.report(&task, "done"), "Said.");
        assert_eq!(said(&rig.last(), "tool"), ["alpha"]);
    }
}

#[test]
fn turns_and_tokens_are_limited_and_usage_is_reported() {
    let rig = Rig::new();
    let endless = || (0..9).map(|_| call("search", json!({})));
    rig.script([call("search", json!({}))]);
    assert_eq!(
        rig.here("", &["--json", "ask", "Look"]).1,
        "{\"answer\":\"Done.\",\"tokens\":220}\n"
    );

    rig.machine.configure("roles.general", "{max_turns = 2}");
    assert_has(&rig.report(&rig.task(&["Look"], endless()), "failed"), "max_turns");
    assert_eq!(rig.model.requests().len(), 2 + 3);
    rig.machine.configure("roles.general", "{}");
    rig.machine.configure("builtin.max_tokens", "400");
    assert_has(&rig.report(&rig.task(&["Look"], endless()), "failed"), "max_tokens");
    assert_eq!(rig.model.requests().len(), 5 + 4);
}

#[test]
fn a_granted_call_is_made_on_resuming_without_asking_the_model_again() {
    let rig = Rig::new();
    let [first, second] =
        ["a.txt", "b.txt"].map(|path| json!({"path": path, "text": "你好"}).to_string());
    let task = rig.task(&["Write both"], [calls(&[("write", first), ("write", second)])]);
    assert_has(&rig.report(&task, "blocked"), "a.txt");
    assert_eq!(rig.text("a.txt"), None);

    rig.machine.ok(&["approve", &task, "--yes"]);
    rig.work([]);
    assert_eq!(rig.text("a.txt").unwrap(), "你好");
    assert_has(&rig.report(&task, "blocked"), "b.txt");
    assert_eq!(rig.model.requests().len(), 1);

    rig.machine.ok(&["deny", &task]);
    rig.work([say("Wrote one.")]);
    assert_has(&rig.report(&task, "done"), "Wrote one.");
    assert_eq!(rig.text("b.txt"), None);
    assert_has(&said(&rig.last(), "tool").join("|"), "Written.|A person denied");
    assert_eq!(said(&rig.last(), "user").len(), 1);

    rig.machine.ok(&["reply", &task, "Which one?"]);
    rig.work([]);
    assert_eq!(said(&rig.last(), "assistant").last().unwrap(), "Wrote one.");
    assert_has(&said(&rig.last(), "user")[1], "Which one?");
}

#[test]
fn a_granted_call_is_not_asked_for_again_when_the_attempt_after_it_fails() {
    let rig = Rig::new();
    let task = rig.task(&["Count"], [shell("echo x>> count.txt")]);
    rig.machine.configure("worker.attempts", "2");
    rig.machine.ok(&["approve", &task, "--yes"]);
    rig.work([Reply::Status(400, "hiccup".into())]);
    rig.report(&task, "done");
    assert_eq!(rig.text("count.txt").unwrap().lines().count(), 1);
}

#[test]
fn a_command_follows_a_granted_write_outside_the_workspace() {
    let rig = Rig::new();
    rig.allow(&["run echo after"]);
    put(&rig.machine.user.join("notes/old.txt"), "");
    let task = rig.task(&["Note it"], [write("../notes/new.txt", "x")]);
    rig.machine.ok(&["approve", &task, "--yes"]);
    rig.work([shell("echo after")]);
    rig.report(&task, "done");
    assert_eq!(said(&rig.last(), "tool").concat().trim(), "Written.after");
    assert_eq!(rig.text("../notes/new.txt").unwrap(), "x");
}

#[test]
fn ask_puts_each_request_to_the_person_at_the_terminal() {
    let rig = Rig::new();
    let writes = ["yes.txt", "no.txt", "nobody.txt"].map(|name| write(name, "x"));
    let asked = rig.ask_with("y\nn\n", &[], writes);
    assert_eq!(asked.stderr.matches("Asks for permission to write").count(), 3);
    assert_eq!(fs::read_dir(&rig.project).unwrap().count(), 1);
    assert!(rig.text("yes.txt").is_some());
    assert_has(&asked.results[1], "did not allow");
    assert_eq!(rig.machine.json(&["list"]), json!([]));
}

#[test]
fn each_role_has_its_tier_and_only_its_own_tools() {
    let rig = Rig::new();
    let role =
        "---\ndescription: Checks spelling\ntools: Read, shell\ntier: lite\n---\nBe picky.\n";
    put(&rig.machine.home.join("roles/proofreader.md"), role);
    let always = "delegate search_tools call_tool";
    for (role, tier, tools) in [
        ("general", "craft", "read search write edit shell fetch"),
        ("explore", "lite", "read search"),
        ("plan", "default", "read search"),
        ("research", "default", "fetch"),
        ("proofreader", "lite", "read search shell"),
    ] {
        rig.report(
            &rig.task(
                &["--role", role, "Look"],
                [write("a.txt", "x")].into_iter().filter(|_| role != "general"),
            ),
            "done",
        );
        let request = rig.last();
        assert_eq!(request["model"], tier);
        assert_eq!(tools_of(&request).join(" "), format!("{tools} {always}"));
        said(&request, "tool").iter().for_each(|result| assert_has(result, "no tool `write`"));
    }
    assert_has(&said(&rig.last(), "user")[0], "Be picky.");
    assert_eq!(rig.text("a.txt"), None);

    put(&rig.machine.home.join("roles/broken.md"), "---\ntools: read, telepathy\n---\n");
    let error = rig.machine.fails(&["ask", "Look"]);
    assert!(error.contains("broken.md") && error.contains("telepathy"), "{error}");
}

#[test]
fn a_sub_agent_has_its_own_context_and_returns_only_its_summary() {
    let rig = Rig::new();
    rig.put("big.txt", "a thousand details");
    let first = [delegate("explore", "What is in big.txt?"), read("big.txt"), say("Many things.")];
    let asked = rig.ask(first.into_iter().chain([delegate("general", "Rest"), say("Rested.")]));
    assert_eq!(asked.results, ["Many things.", "Rested."]);
    let requests = rig.model.requests();
    let tiers: Vec<_> = requests.iter().map(|request| request["model"].as_str().unwrap()).collect();
    assert_eq!(tiers, ["craft", "lite", "lite", "craft", "default", "craft"]);
    assert_eq!(said(&requests[2], "user"), ["What is in big.txt?"]);
    assert_eq!(said(&requests[2], "tool"), ["a thousand details"]);
    assert_eq!(tools_of(&requests[2]), ["read", "search", "search_tools", "call_tool"]);
    assert!(!rig.last().to_string().contains("thousand"));
}

#[test]
fn a_sub_agent_never_has_more_than_its_caller() {
    let rig = Rig::new();
    // A rule for the sub-agent's role is no rule for its caller.
    rig.machine.configure("policy.roles", "{general = {allow = ['write .', 'send']}}");
    let send = deferred("kbmail_send", json!({"text": "Hello", "to": "hermes"}));
    let tries = [write("a.txt", "x"), delegate("general", "Deeper"), send, say("Could not.")];
    rig.ask_with("", &["--role", "plan"], [delegate("general", "Write")].into_iter().chain(tries));
    let sub = &rig.model.requests()[4];
    assert_eq!(tools_of(sub), ["read", "search", "search_tools", "call_tool"]);
    for (result, part) in said(sub, "tool").iter().zip(["no tool", "no tool", "did not allow"]) {
        assert_has(result, part);
    }
    assert_eq!((rig.text("a.txt"), rig.machine.json(&["list"])), (None, json!([])));
}

#[test]
fn a_sub_agents_request_halts_the_run_and_resumes_where_it_stood() {
    let rig = Rig::new();
    let task =
        rig.task(&["Have it written"], [delegate("general", "Write it"), write("a.txt", "x")]);
    assert_has(&rig.report(&task, "blocked"), "a.txt");
    rig.machine.ok(&["approve", &task, "--yes"]);
    rig.work([say("It is written."), say("All done.")]);
    assert_has(&rig.report(&task, "done"), "All done.");
    assert_eq!(rig.text("a.txt").unwrap(), "x");
    assert_eq!(said(&rig.model.requests()[2], "tool"), ["Written."]);
    assert_eq!(said(&rig.last(), "tool"), ["It is written."]);
}

#[test]
fn it_works_in_a_team_through_the_board_and_the_mailbox() {
    let rig = Rig::new();
    let daji = rig.world.join("daji");
    daji.ok(&["trust", "hermes", "--yes"]);
    rig.machine.ok(&["trust", "daji", "--yes"]);
    rig.put("data.csv", "1,2");
    let file = rig.project.join("data.csv");
    let send = deferred("kbmail_send", json!({"text": "Add these up", "attach": [file]}));
    let task = rig.task(&["Get help"], [call("search_tools", json!({"query": "send"})), send]);
    assert_has(&said(&rig.last(), "tool")[0], "kbmail_send");
    assert_has(&rig.report(&task, "blocked"), "Add these up");

    rig.machine.ok(&["approve", &task, "--yes"]);
    rig.work([say("QUESTION: shall I wait?")]);
    let sent = said(&rig.last(), "tool").pop().unwrap();
    let sent = sent.split(' ').nth(1).unwrap();
    daji.ok(&["reply", sent, "The sum is 3."]);
    assert_eq!(rig.world.text("data.csv"), "1,2");

    rig.machine.ok(&["reply", &task, "Yes"]);
    rig.work([deferred("kbmail_wait", json!({"task": sent}))]);
    assert_has(said(&rig.last(), "tool").last().unwrap(), "The sum is 3.");
    rig.report(&task, "done");
}

#[cfg(target_os = "linux")]
#[test]
fn a_command_that_asks_from_inside_is_not_run_again_and_the_model_hears_the_ruling() {
    for delegation in [None, Some(delegate("general", "Send it"))] {
        let rig = Rig::new();
        rig.world.join("daji");
        rig.machine.configure("roles.general", "{network = true, free = true}");
        let send = format!("'{KBMAIL}' send --to daji hello");
        let first = shell(&format!("echo ran | tee -a count.txt; {send}"));
        let task = rig.task(&["Greet"], delegation.into_iter().chain([first]));
        assert_has(&rig.report(&task, "blocked"), "hello");

        rig.machine.ok(&["approve", &task, "--yes"]);
        let before = rig.model.requests().len();
        rig.work([shell(&send)]);
        rig.report(&task, "done");
        assert_eq!(rig.text("count.txt").unwrap(), "ran\n");
        let resumed = &rig.model.requests()[before];
        assert_has(&said(resumed, "tool")[0], "ran\n");
        for part in ["Do not repeat", "approved", "hello"] {
            assert_has(&said(resumed, "user")[1], part);
        }
        assert_eq!(rig.machine.json(&["list"]).as_array().unwrap().len(), 2);
    }
}

#[test]
fn ask_keeps_the_roles_time_limit_but_not_while_the_person_thinks() {
    use std::io::{Read, Write};
    use std::process::Stdio;
    use std::time::Duration;

    let rig = Rig::new();
    rig.machine.configure("roles.general", "{time_limit = '5s'}");
    rig.script([write("a.txt", "x")]);
    let mut command = rig.machine.command(&["ask", "Write"]);
    command.current_dir(&rig.project).stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    child.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    std::thread::sleep(Duration::from_secs(6));
    child.stdin.take().unwrap().write_all(b"y\n").unwrap();
    assert!(child.wait_with_output().unwrap().status.success());

    rig.machine.configure("roles.general", "{time_limit = '1s'}");
    rig.script([shell(if cfg!(windows) { "for /L %i in (0,0,1) do @rem" } else { "sleep 60" })]);
    let (is_fine, _, stderr) = rig.here("y\n", &["ask", "Wait"]);
    assert!(!is_fine);
    assert_has(&stderr, "`time_limit` of 1s");
}
