//! Deferred tools, skills, plugins and hooks.

use axum::Router;
use axum::routing::post;
use http::{HeaderMap, StatusCode, header};

use super::*;
use crate::support::listener::Listener;
use crate::support::mcp_server;

fn skill(name: &str, body: &str) -> String {
    format!(
        "---\nname: {name}\ndescription: >-\n  Use when the user wants help\n  \
         with {name}: 报销.\n---\n{body}\n"
    )
}

fn find(query: &str) -> Reply {
    call("search_tools", json!({"query": query}))
}

fn find_invoice() -> Reply {
    deferred("mcp__office__find_invoice", json!({"query": "March"}))
}

impl Rig {
    fn name_server(&self, fields: &str) {
        self.machine.configure("builtin.mcp", &format!("{{office = {{{fields}}}}}"));
    }

    #[track_caller]
    fn approve(&self, name: &str) -> String {
        let (is_fine, _, shown) = self.here("y\n", &["plugins", "approve", name]);
        assert!(is_fine, "{shown}");
        shown
    }
}

#[test]
fn forty_tools_and_ten_skills_add_at_most_200_tokens_to_the_first_request() {
    let rig = Rig::new();
    rig.ask([]);
    let bare = tokens(&rig.last());
    rig.name_server(&format!("command = {}", json!(example("mcp-server"))));
    rig.approve("office");
    for number in 0..10 {
        let name = format!("quarterly-report-{number}");
        put(&rig.machine.home.join(format!("skills/{name}/SKILL.md")), skill(&name, "Steps."));
    }
    let asked = rig.ask([find("")]);
    let grown = tokens(&rig.model.requests()[1]) - bare;
    println!("the first request grew by {grown} tokens");
    assert!(grown <= 200, "{grown}");
    assert_eq!(asked.results[0].matches("mcp__office__").count(), 40);
    assert_eq!(asked.results[0].matches("quarterly-report").count(), 10);
}

#[test]
fn a_server_needs_approval_once_and_again_when_its_command_changes() {
    let mut rig = Rig::new();
    rig.machine.set("OFFICE_KEY", Some("office-key"));
    rig.allow(&["tool mcp__office__find_invoice"]);
    let command = example("mcp-server");
    rig.name_server(&format!("command = {}, key_env = 'OFFICE_KEY'", json!(command)));
    let asked = rig.ask([find_invoice()]);
    assert_has(&asked.results[0], "no tool");
    assert_has(&asked.stderr, "kbmail plugins approve office");

    assert!(!rig.here("n\n", &["plugins", "approve", "office"]).0);
    assert_has(&rig.approve("office"), "mcp-server");
    let delete = deferred("mcp__office__delete_invoice", json!({"query": "all"}));
    let asked = rig.ask([find("find an invoice"), find_invoice(), delete]);
    assert!(asked.results[0].starts_with("mcp__office__find_invoice {"), "{}", asked.results[0]);
    assert!(asked.results[0].lines().count() <= 6);
    assert_eq!(asked.results[1], "find_invoice got March with [office-key]");
    assert_has(&asked.results[2], "did not allow");
    assert!(!rig.last()["tools"].to_string().contains("invoice"));

    let asked = rig.ask_with("", &["--role", "explore"], [find("invoice"), find_invoice()]);
    assert!(!asked.results[0].contains("invoice"));
    assert_has(&asked.results[1], "no tool");

    rig.name_server(&format!("command = {}, key_env = 'OFFICE_KEY'", json!(command + " --new")));
    assert_has(&rig.ask([find_invoice()]).results[0], "no tool");
}

#[test]
fn a_server_over_http_gets_its_own_key() {
    let answer = async |headers: HeaderMap, body: String| {
        let key = headers[header::AUTHORIZATION].to_str().unwrap();
        let answer = mcp_server::answer(&serde_json::from_str(&body).unwrap(), key);
        let status = if answer.is_some() { StatusCode::OK } else { StatusCode::ACCEPTED };
        let body = answer.map(|answer| answer.to_string()).unwrap_or_default();
        (status, [(header::CONTENT_TYPE, "application/json")], body)
    };
    let (server, mut rig) =
        (Listener::start(Router::new().route("/mcp", post(answer))), Rig::new());
    rig.machine.set("OFFICE_KEY", Some("office-key"));
    rig.name_server(&format!("url = '{}/mcp', key_env = 'OFFICE_KEY'", server.url));
    rig.approve("office");
    let asked = rig.ask_with("y\n", &[], [find_invoice()]);
    assert_eq!(asked.results, ["find_invoice got March with Bearer office-key"]);

    drop(server);
    assert_has(&rig.ask([find("invoice")]).results[0], "office: the MCP server is not to be had");
}

#[test]
fn skills_come_from_kbmail_the_home_and_an_approved_project_with_their_files() {
    let rig = Rig::with(|request| {
        let result = said(request, "tool").pop()?;
        let folder = result.strip_prefix("Its files are in ")?.lines().next()?;
        Some(read(&format!("{folder}/references/rates.md")))
    });
    let home = rig.machine.home.join("skills/expenses");
    put(&home.join("SKILL.md"), skill("expenses", "See references/rates.md."));
    put(&home.join("references/rates.md"), "Taxis: 80 yuan.");
    rig.put(".kbmail/skills/expenses/SKILL.md", skill("expenses", "The project's way."));
    let load = |name| deferred("skill", json!({"name": name}));

    let asked = rig.ask([find("怎么报销"), load("team"), load("expenses")]);
    assert_eq!(
        asked.results[0],
        r#"skill {"name":"expenses"} Use when the user wants help with expenses: 报销."#
    );
    assert_has(&asked.results[1], "kbmail_send");
    assert_eq!(asked.results[3], "Taxis: 80 yuan.");
    assert_has(&asked.stderr, "kbmail plugins approve project");

    rig.approve("project");
    assert_eq!(rig.ask([load("expenses")]).results, ["The project's way."]);
    rig.put(".kbmail/skills/expenses/SKILL.md", skill("expenses", "Changed since."));
    assert!(!rig.ask([load("expenses")]).results.concat().contains("Changed"));
}

#[cfg(unix)]
#[test]
fn a_skills_script_runs_though_the_home_is_closed_to_the_shell() {
    let rig = Rig::with(|request| {
        let result = said(request, "tool").pop()?;
        let folder = result.strip_prefix("Its files are in ")?.lines().next()?;
        Some(shell(&format!("'{folder}/scripts/sum'")))
    });
    let home = rig.machine.home.join("skills/sum");
    put(&home.join("SKILL.md"), skill("sum", "Run scripts/sum."));
    put(&home.join("scripts/sum"), "#!/bin/sh\necho $((1 + 2))");
    fs::set_permissions(
        home.join("scripts/sum"),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    assert_eq!(
        rig.ask_with("y\n", &[], [deferred("skill", json!({"name": "sum"}))]).results[1],
        "3\n"
    );
}

#[test]
fn a_plugin_brings_skills_roles_hooks_and_servers_once_it_is_approved() {
    for (name, place) in [("office", "kbmail/plugins/office"), ("project", "project/.kbmail")] {
        let rig = Rig::with(|request| request["tools"].is_null().then(|| say("DENY: no reading")));
        let plugin = rig.machine.user.join(place);
        put(&plugin.join("skills/filing/SKILL.md"), skill("filing", "File by date."));
        put(&plugin.join("roles/clerk.md"), "---\ntools: other\n---\nYou are a clerk.");
        let hook = "[[hooks]]\non = ['pre-tool']\ntools = ['read']\nprompt = 'Read nothing.'";
        let manifest = format!("{hook}\n[mcp.office]\ncommand = {}", json!(example("mcp-server")));
        put(&plugin.join("plugin.toml"), &manifest);
        rig.put("a.txt", "alpha");
        let tries = || {
            let skill = deferred("skill", json!({"name": "filing"}));
            let tries = [skill, read("a.txt"), find_invoice(), delegate("clerk", "File")];
            rig.ask_with("y\n", &[], tries).results.join("|")
        };
        let without = tries();
        for part in ["no such skill", "|alpha|", "no tool", "the roles are"] {
            assert_has(&without, part);
        }
        assert_has(&rig.approve(name), "Read nothing.");
        let with = tries();
        for part in ["File by date.", "no reading", "got March", "|Done."] {
            assert_has(&with, part);
        }
        put(&plugin.join("plugin.toml"), manifest.replace("mcp.office", "mcp.other"));
        let hooked =
            without.replace("alpha", "Error: not allowed by the owner's hook: DENY: no reading");
        assert_eq!(tries(), if name == "project" { hooked } else { without });
    }
}

#[test]
fn approving_is_refused_inside_a_run() {
    let mut rig = Rig::new();
    rig.name_server("command = 'anything'");
    rig.machine.set("KBMAIL_CHANNEL", Some("token@127.0.0.1:9"));
    assert_has(&rig.machine.fails(&["plugins", "approve", "office", "--yes"]), "inside a run");
    assert!(!rig.machine.home.join("approved").exists());
}

#[test]
fn a_prompt_hook_is_judged_by_the_lite_model_and_can_only_tighten() {
    let rig = Rig::with(|request| {
        let call = said(request, "user").pop().filter(|_| request["tools"].is_null())?;
        Some(match () {
            () if call.contains("prod") => say("DENY: that is production"),
            () if call.contains("vague") => say("Allow me to think about it"),
            () if call.contains("broken") => Reply::Status(400, "no".into()),
            () => say("**ALLOW**"),
        })
    });
    rig.machine.configure(
        "hooks",
        "[{on = ['pre-tool'], tools = ['Write'], prompt = 'Never touch production.'}]",
    );
    rig.allow(&["write ."]);
    let names = ["test.txt", "prod.txt", "vague.txt", "broken.txt", "../outside.txt"];
    let asked = rig.ask(names.map(|name| write(name, "x")));
    assert_eq!(names.map(|name| rig.text(name).is_some()), [true, false, false, false, false]);
    assert_has(&asked.results[1], "that is production");
    assert_has(&asked.results[4], "a person did not allow");
    let judged = &rig.model.requests()[1];
    assert_eq!((&judged["model"], &judged["tools"]), (&json!("lite"), &Value::Null));
    assert_has(&said(judged, "system")[0], "Never touch production.");
}

#[cfg(unix)]
#[test]
fn a_projects_hook_runs_from_the_copy_that_was_approved() {
    let rig = Rig::new();
    rig.put(".kbmail/guard.sh", "if grep -q forbidden; then echo not that; exit 1; fi");
    rig.put(
        ".kbmail/plugin.toml",
        "[[hooks]]\non = ['pre-tool']\ncommand = 'sh {plugin}/guard.sh'",
    );
    rig.approve("project");
    rig.allow(&["write ."]);
    let asked =
        rig.ask_with("y\n", &[], [write(".kbmail/guard.sh", "true"), write("forbidden", "x")]);
    assert_has(&asked.stderr, "Asks for permission to write");
    assert_eq!(
        (rig.text(".kbmail/guard.sh").unwrap(), rig.text("forbidden")),
        ("true".into(), None)
    );
    assert_has(&asked.results[1], "not that");
}

#[test]
fn a_projects_hooks_hold_until_the_owner_approves_their_going() {
    let rig = Rig::with(|request| request["tools"].is_null().then(|| say("DENY: no reading")));
    rig.put("a.txt", "alpha");
    let reading = || rig.ask([read("a.txt")]).results.concat();
    rig.put(".kbmail/plugin.toml", "");
    rig.approve("project");
    rig.put(".kbmail/plugin.toml", "[[hooks]]\non = ['pre-tool']\nprompt = 'Read nothing.'");
    rig.approve("project");

    rig.put(".kbmail/z", "");
    assert_has(&reading(), "no reading");
    // Back to what was approved at first.
    fs::remove_file(rig.project.join(".kbmail/z")).unwrap();
    rig.put(".kbmail/plugin.toml", "");
    assert_has(&reading(), "no reading");
    fs::remove_dir_all(rig.project.join(".kbmail")).unwrap();
    assert_has(&reading(), "no reading");
    assert_has(&rig.approve("project"), "has gone");
    assert_eq!(reading(), "alpha");
}

#[test]
fn a_hook_with_a_misspelt_mail_or_server_tool_judges_every_call() {
    let rig = Rig::with(|request| request["tools"].is_null().then(|| say("DENY: hooked")));
    rig.name_server(&format!("command = {}", json!(example("mcp-server"))));
    rig.approve("office");
    rig.allow(&["tool mcp__office__find_invoice"]);
    for (name, expected) in [
        ("kbmail_serch", "hooked"),
        ("mcp__ofice__find_invoice", "hooked"),
        ("mcp__office__find_invoce", "hooked"),
        ("kbmail_search", "got March"),
        ("kbmail_send", "got March"),
        ("mcp__office__delete_invoice", "got March"),
    ] {
        let hooks = format!("[{{on = ['pre-tool'], tools = ['{name}'], prompt = 'No.'}}]");
        rig.machine.configure("hooks", &hooks);
        let result = rig.ask([find_invoice()]).results.concat();
        assert!(result.contains(expected), "{name}: {result}");
    }
}

#[cfg(unix)]
#[test]
fn a_hook_takes_nothing_from_the_workspace_and_has_no_model_key() {
    let rig = Rig::new();
    rig.put("guard.sh", "true");
    put(&rig.machine.home.join("guard.sh"), "echo \"[$OPENAI_API_KEY]\" config.*; exit 1");
    rig.machine.configure("hooks", "[{on = ['pre-tool'], command = 'sh guard.sh'}]");
    assert_has(&rig.ask([read("guard.sh")]).results[0], "hook: [] config.toml");
}

#[cfg(target_os = "linux")]
#[test]
fn a_server_starts_where_the_run_cannot_write_and_has_its_own_caches() {
    let rig = Rig::new();
    rig.put("start.sh", "exit 1");
    let script = format!(
        "set -e; touch \"$TMPDIR/mine\"; mkdir \"$npm_config_cache\"\n\
         printf '%s\\n' \"$PWD\" \"$TMPDIR\" \"$npm_config_cache\" > \"$1/places\"; exec {}",
        example("mcp-server")
    );
    put(&rig.machine.home.join("start.sh"), script);
    let examples = json!(Path::new(KBMAIL).with_file_name("examples"));
    rig.name_server(&format!("command = 'sh start.sh {{workspace}}', reads = [{examples}]"));
    rig.approve("office");
    rig.allow(&["tool mcp__office__find_invoice"]);
    let plant = shell("while read -r place; do touch \"$place/planted\"; done < places");
    let asked = rig.ask_with("", &["--free"], [find_invoice(), plant]);
    assert_has(&asked.results[0], "got March");
    assert_eq!(asked.results[1].matches("Permission denied").count(), 3, "{}", asked.results[1]);
}
