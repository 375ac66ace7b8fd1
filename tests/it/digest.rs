//! The daily report, from its sources to the mailbox and the chat.

use std::fs;

use chrono::{TimeDelta, Utc};
use kbmail::home::Home;
use serde_json::{Value, json};

use crate::support::bots::Bots;
use crate::support::model::{Reply, ScriptedModel};
use crate::support::site::{Site, item, rss};
use crate::support::{Machine, Step, World, agent, on_both_stores};

on_both_stores!(a_digest_is_filed_pushed_and_not_repeated);

/// A machine with one feed of these items.
fn reader(world: &World, site: &Site, items: &[String]) -> Machine {
    let daji = world.join("daji");
    daji.ok(&["digest", "add", &site.put("/feed", rss(items))]);
    daji
}

fn preview(machine: &Machine) -> Value {
    machine.json(&["digest", "--preview"])
}

/// These fields of every item, in order.
fn items(digest: &Value, fields: &[&str]) -> Value {
    let sections = digest["sections"].as_array().unwrap();
    let items = sections.iter().flat_map(|section| section["items"].as_array().unwrap());
    let pick = |item: &Value| match fields {
        [only] => item[only].clone(),
        _ => fields.iter().map(|field| item[field].clone()).collect(),
    };
    items.map(pick).collect()
}

fn a_digest_is_filed_pushed_and_not_repeated(world: World) {
    let (site, bots, now) = (Site::start(), Bots::start(), Utc::now());
    let stories = [site.story("Bridge reopens", now), site.story("Tunnel closes", now)];
    let daji = reader(&world, &site, &stories[..1]);
    bots.serve(&daji, "wecom");
    let before = world.files();
    assert!(daji.run(&["digest", "--preview"]).stderr.contains("Feed: 1 new of 1"));
    assert!(world.files() == before && bots.messages("wecom").is_empty());

    let first = daji.json(&["digest"]);
    assert_eq!(items(&first, &["title"]), json!(["Bridge reopens"]));
    assert!(site.visits().contains(&"/feed 304".to_owned()));
    let documents = world.paths("-daji.md");
    assert!(matches!(&documents[..], [only] if only.starts_with("shared/digests/digest-")));
    assert_eq!(world.text(&documents[0]), first["markdown"]);
    assert_eq!(daji.status_of(first["task"].as_str().unwrap()), "done");

    site.put("/feed", rss(&stories));
    daji.lose(|name| name.starts_with("index.db"));
    assert_eq!(items(&daji.json(&["digest"]), &["title"]), json!(["Tunnel closes"]));
    daji.work(&["count", &world.counter(), "say", "A digest is no work for an agent"]);
    assert_eq!(world.runs(), [""; 0]);
    let pushed = bots.messages("wecom");
    assert_eq!(pushed.len(), 2, "{pushed:?}");
    assert!(pushed[0].contains(&format!("[personal] Bridge reopens\n{}", site.url("/"))));
    assert_eq!(daji.json(&["status"])["problems"], json!([]));
}

#[test]
fn every_kind_of_feed_is_read() {
    let (world, site) = (World::folder(), Site::start());
    let daji = world.join("daji");
    daji.configure("digest.time_zone", "'Asia/Shanghai'");
    daji.configure("digest.look_back", "'2h'");
    let page = |name: &str| site.put(&format!("/{name}"), "");
    let beijing = |hours: i64, format: &str| {
        (Utc::now() + TimeDelta::hours(8 - hours)).format(format).to_string()
    };
    let chinese = rss(&[
        item("国务院发布研发 R&D 新规定", &format!("{}?a=1&b=2", page("a")), &beijing(1, "%F %T")),
        // As America's CST, this would be in the future.
        item("这条消息已经过时了", &page("old"), &beijing(3, "%a, %d %b %Y %T CST")),
        item("这条消息也过时了", &page("older"), &beijing(3, "%F %T")),
    ]);
    let chinese = format!("\n<?xml version=\"1.0\" encoding=\"gb2312\"?>{chinese}");
    let atom = format!(
        "<feed xmlns='http://www.w3.org/2005/Atom'><entry><title type='html'>&lt;b>Atom&lt;/b> \
         entry</title><link rel='edit' href='/x'/><link href='b'/><updated>{}</updated></entry></feed>",
        Utc::now().to_rfc3339()
    );
    page("b");
    let feed = json!({"version": "https://jsonfeed.org/version/1.1", "title": "J", "items": [
        {"id": "1", "url": page("c"), "title": "JSON item"}]});
    for url in [
        site.put("/rss", encoding_rs::GBK.encode(&chinese).0),
        site.put("/atom", atom),
        site.put("/json", feed.to_string()),
    ] {
        daji.ok(&["digest", "add", &url]);
    }
    let list = site.put("/list", "<ul><li><a href=d>On a <b>page</b></a><li>No link</ul>");
    page("d");
    daji.ok(&["digest", "add", &list, "--items", "li"]);
    daji.ok(&["digest", "add", &list, "--grade", "官方"]);

    let digest = preview(&daji);
    let expected = json!([
        ["On a page", "official", site.url("/d")],
        ["国务院发布研发 R&D 新规定", "personal", site.url("/a?a=1&b=2")],
        ["Atom entry", "personal", site.url("/b")],
        ["JSON item", "personal", site.url("/c")],
    ]);
    assert_eq!(items(&digest, &["title", "grade", "link"]), expected);
    assert_eq!(digest["left_out"]["unlinked"], 1);
}

#[test]
fn a_failed_source_does_not_look_like_a_quiet_day() {
    let (world, site) = (World::folder(), Site::start());
    let daji = world.join("daji");
    daji.configure("digest.timeout", "'2s'");
    let whole = rss(&[site.story("Bridge reopens", Utc::now())]);
    let failures = [
        (site.fail("/down", 503) + "?token=hidden", "HTTP 503"),
        (site.put("/html", "<html><p>Moved</p></html>"), "not a feed"),
        (site.put("/cut", &whole[..whole.len() - 30]), "not a whole feed"),
        (site.put("/huge", vec![b' '; 9 << 20]), "8 MiB"),
        (site.redirect("/loop", "/loop"), "without end"),
        (site.hang("/slow"), "no answer in 2s"),
    ];
    failures.iter().for_each(|(url, _)| drop(daji.ok(&["digest", "add", url])));
    daji.ok(&["digest", "add", &site.put("/redesigned", "<p>New look</p>"), "--items", "li"]);
    let digest = daji.ok(&["digest", "--preview"]);
    for cause in failures.iter().map(|(_, cause)| *cause).chain(["nothing on it matches"]) {
        assert!(digest.contains(cause) && !digest.contains("hidden"), "{cause}: {digest}");
    }
}

#[test]
fn a_link_is_verified_dead_or_unchecked_and_graded_by_where_it_ends() {
    let (world, site) = (World::folder(), Site::start());
    site.put("/end", "");
    let daji = reader(
        &world,
        &site,
        &[
            item("Answers", &site.put("/fine", ""), ""),
            item("Turns us away", &site.fail("/shy", 403), ""),
            item("Has gone", &site.url("/gone"), ""),
            item("Leads elsewhere", &site.redirect("/out", &site.url_at("localhost", "/end")), ""),
            item("Is a script", "javascript:alert(1)", ""),
        ],
    );
    daji.configure("digest.allow_hosts", "['localhost']");
    daji.configure("digest.grades", "{ '127.0.0.1' = 'official' }");
    let digest = preview(&daji);
    let expected = json!([
        ["Answers", "official", true],
        ["Turns us away", "official", false],
        ["Leads elsewhere", "personal", true],
    ]);
    assert_eq!(items(&digest, &["title", "grade", "checked"]), expected);
    assert_eq!([&digest["left_out"]["dead"], &digest["left_out"]["unlinked"]], [1, 1]);
}

#[test]
fn a_feed_cannot_send_the_checker_to_a_private_host() {
    let (world, site, inside) = (World::folder(), Site::start(), Site::start());
    inside.put("/admin", "");
    let private = inside.url_at("localhost", "/admin");
    let mut daji = reader(
        &world,
        &site,
        &[
            item("Directly", &private, ""),
            item("By a redirect", &site.redirect("/out", &private), ""),
        ],
    );
    // Nor by way of a proxy, which this one would be.
    daji.set("HTTP_PROXY", Some(&inside.url("")));
    assert_eq!(preview(&daji)["left_out"]["private"], 2);
    assert_eq!(inside.visits(), [""; 0]);
    daji.configure("digest.allow_hosts", "['localhost']");
    assert_eq!(items(&preview(&daji), &["link"]), json!([private, site.url("/out")]));
}

#[test]
fn one_story_is_told_once_by_its_best_source() {
    let (world, site, now) = (World::folder(), Site::start(), Utc::now());
    let notes = site.put("/notes", "");
    let daji = reader(
        &world,
        &site,
        &[
            site.story("Widget v1.2 launched by Acme", now),
            item("Read this", &format!("{notes}?utm_source=feed"), ""),
            site.story("Acme releases Widget v1.3", now),
        ],
    );
    let official = site.put("/acme", rss(&[item("Acme releases Widget v1.2", &notes, "")]));
    daji.ok(&["digest", "add", &official, "--grade", "official"]);
    let expected = json!([
        ["Acme releases Widget v1.2", "official", 2],
        ["Acme releases Widget v1.3", "personal", 0],
    ]);
    assert_eq!(items(&daji.json(&["digest"]), &["title", "grade", "repeats"]), expected);

    site.put("/feed", rss(&[site.story("Acme unveils new Widget 1.2 | Tech", now)]));
    let next = preview(&daji);
    assert_eq!((items(&next, &["title"]), &next["left_out"]["repeats"]), (json!([]), &json!(1)));
}

#[test]
fn one_sources_items_are_one_story_only_if_link_and_title_match() {
    let (world, site) = (World::folder(), Site::start());
    let at = |title: &str, path: &str| item(title, &site.put(path, ""), "");
    let (meeting, update) =
        ("李强主持召开国务院常务会议", "Critical security update available now");
    let daji = reader(
        &world,
        &site,
        &[
            at(meeting, "/a"),
            at(meeting, "/a"),
            at(&format!("{update} - OpenSSL"), "/b"),
            at(&format!("{update} - curl"), "/c"),
            at("Database outage", "/status"),
            at("Slow uploads", "/status"),
        ],
    );
    assert_eq!(items(&daji.json(&["digest"]), &["repeats"]), json!([1, 0, 0, 0, 0]));
    site.put("/feed", rss(&[at(meeting, "/d"), at("Login failures", "/status")]));
    assert_eq!(items(&preview(&daji), &["title"]), json!([meeting, "Login failures"]));
}

#[test]
fn a_page_that_stands_in_front_of_articles_is_not_taken_for_them() {
    let (world, site) = (World::folder(), Site::start());
    let behind = |title: &str, wall: &str| {
        site.put(wall, "");
        item(title, &site.redirect(&format!("/{title}"), &site.url_at("localhost", wall)), "")
    };
    let daji = reader(
        &world,
        &site,
        &[behind("Alpha", "/members"), behind("Beta", "/members"), behind("Gamma", "/login")],
    );
    daji.configure("digest.allow_hosts", "['localhost']");
    daji.configure("digest.grades", "{ localhost = 'official' }");
    let fields = ["link", "grade", "checked"];
    let unchecked = |path: &str| json!([site.url(path), "personal", false]);
    assert_eq!(
        items(&daji.json(&["digest"]), &fields),
        json!([unchecked("/Alpha"), unchecked("/Beta"), unchecked("/Gamma")])
    );
    site.put("/feed", rss(&[behind("Delta", "/login")]));
    assert_eq!(items(&preview(&daji), &fields), json!([unchecked("/Delta")]));
}

#[test]
fn an_item_that_is_listed_long_after_its_date_is_new() {
    let (world, site) = (World::folder(), Site::start());
    let stories = ["Bridge reopens", "Backdated notice"]
        .map(|title| site.story(title, Utc::now() - TimeDelta::hours(30)));
    let daji = reader(&world, &site, &stories[..1]);
    daji.ok(&["digest"]);
    site.put("/feed", rss(&stories));
    let digest = preview(&daji);
    assert_eq!(items(&digest, &["title"]), json!(["Backdated notice"]));
    assert_eq!(digest["sources"][0]["new"], 1);
}

#[test]
fn documents_past_the_limit_come_in_the_next_digest() {
    let world = World::ima();
    let daji = world.join("daji");
    daji.add_config("[[digest.sources]]\nima = '周报'");
    daji.configure("digest.limit", "1");
    world.put("notes/第3周周报.md", "text");
    world.put("notes/第4周周报.md", "more text");
    let [first, second] = [(); 2].map(|()| daji.json(&["digest"])["documents"].clone());
    assert_eq!([&first, &second].map(|it| it.as_array().unwrap().len()), [1, 1]);
    assert_ne!(first, second);
}

#[test]
fn sections_filter_by_keyword_and_keep_to_their_limit() {
    let (world, site) = (World::folder(), Site::start());
    let titles =
        ["AI芯片上市", "Sponsored: AI course", "He said hello", "Rust grows", "Rust shrinks"];
    let daji = reader(&world, &site, &titles.map(|title| site.story(title, Utc::now())));
    daji.add_config(
        "[[digest.sections]]\nname = 'AI'\ninclude = ['ai']\nexclude = ['sponsored']\n\
         [[digest.sections]]\nname = 'Rust'\ninclude = ['RUST']\nlimit = 1",
    );
    let digest = preview(&daji);
    assert_eq!(items(&digest, &["title"]), json!(["AI芯片上市", "Rust grows"]));
    assert_eq!([&digest["left_out"]["filtered"], &digest["sections"][1]["more"]], [2, 1]);
}

#[test]
fn the_model_ranks_and_what_it_invents_is_dropped() {
    let (world, site) = (World::folder(), Site::start());
    let stories = ["Bridge reopens", "Tolls rise 5%"].map(|title| site.story(title, Utc::now()));
    let mut daji = reader(&world, &site, &stories);
    let answer = "Driving costs 5% more. [2] That is 90 yuan a year. [2]\n\
                  See [the plan](https://made-up.example/plan). [1]\nRoads are changing. [1][2]";
    let model = ScriptedModel::start(|_| Reply::Text(answer.into()));
    model.serve(&mut daji);
    let digest = preview(&daji);
    let expected = json!([["Tolls rise 5%", "Driving costs 5% more."], ["Bridge reopens", ""]]);
    assert_eq!(items(&digest, &["title", "summary"]), expected);
    assert_eq!(digest["overview"][0]["text"], "Roads are changing.");
    assert_eq!(digest["writer"]["dropped"], 2);
    let request = &model.requests()[0];
    assert!(request["tools"].is_null() && !request.to_string().contains("127.0.0.1"));

    let broken = ScriptedModel::start(|_| Reply::Status(401, "No".into()));
    broken.serve(&mut daji);
    let digest = daji.ok(&["digest", "--preview"]);
    assert!(
        digest.contains("[Bridge reopens](") && digest.contains("the writer failed"),
        "{digest}"
    );
}

#[test]
fn an_agent_writes_without_tools_and_a_plain_program_only_if_told_to() {
    let (world, site) = (World::folder(), Site::start());
    let daji = reader(&world, &site, &[site.story("Bridge reopens", Utc::now())]);
    let program = toml_edit::value(agent(&["say", "It is open. [1]"]));
    daji.configure("worker.exec", &program.to_string());
    assert_eq!(items(&preview(&daji), &["summary"]), json!([""]));
    daji.configure("digest.writer", "'agent'");
    assert_eq!(items(&preview(&daji), &["summary"]), json!(["It is open."]));

    daji.configure("digest.writer", "'auto'");
    daji.talks(&[Step::Write("note.txt", "x"), Step::Answer("[1] The write was {results}")]);
    assert_eq!(items(&preview(&daji), &["summary"]), json!(["The write was refused"]));
}

#[test]
fn a_feeds_text_stays_text() {
    let (world, site, bots) = (World::folder(), Site::start(), Bots::start());
    let title =
        "<![CDATA[<script>x</script> <@all> ](http://a.example) ![b](c) **注意：**请 {{ 7*7 }}]]>";
    let daji = reader(&world, &site, &[item(title, &site.put("/a_(b)", ""), "")]);
    bots.serve(&daji, "feishu");
    daji.configure("digest.lang", "'zh'");
    let path = world.path("page.html");
    daji.ok(&["digest", "--html", path.to_str().unwrap()]);
    let page = fs::read_to_string(path).unwrap();
    let shown = "&lt;script&gt;x&lt;/script&gt; &lt;@all&gt; ](http：//a.example) ![b](c) **注意：**请 {{ 7*7 }}";
    let line =
        format!("<a href=\"{}\">{shown}</a> · <strong>个人</strong>", site.url("/a_%28b%29"));
    assert!(page.contains(&line) && page.matches("<a ").count() == 1, "{page}");
    let pushed = bots.messages("feishu").concat();
    assert!(pushed.contains("【个人】＜script＞") && !pushed.contains("]("), "{pushed}");
}

#[test]
fn a_long_digest_is_pushed_in_parts_between_items() {
    let (world, site, bots) = (World::folder(), Site::start(), Bots::start());
    let titles: Vec<_> =
        (0..15).map(|number| format!("第{number}条{}", "消息".repeat(50))).collect();
    let stories: Vec<_> = titles.iter().map(|title| site.story(title, Utc::now())).collect();
    let daji = reader(&world, &site, &stories);
    bots.serve(&daji, "wecom");
    daji.ok(&["digest"]);
    let parts = bots.messages("wecom");
    assert!(parts.len() > 2);
    for title in titles {
        assert_eq!(parts.iter().filter(|part| part.contains(&format!("{title}\nhttp"))).count(), 1);
    }
}

#[test]
fn templates_can_be_edited_and_a_broken_one_costs_no_digest() {
    let (world, site) = (World::folder(), Site::start());
    let daji = reader(&world, &site, &[site.story("A *starred* story", Utc::now())]);
    let template = daji.json(&["digest", "templates"])[0].as_str().unwrap().to_owned();
    fs::write(&template, "Mine: {{ sections[0].items[0].title }}").unwrap();
    assert_eq!(daji.ok(&["digest", "--preview"]), "Mine: A \\*starred\\* story\n");
    fs::write(&template, "{{ no_such_value }}").unwrap();
    let output = daji.run(&["digest", "--preview"]);
    assert!(
        output.stdout.starts_with("# Daily digest") && output.stderr.contains("digest.md needs")
    );
}

#[test]
fn tasks_and_a_bases_documents_are_listed() {
    let world = World::ima();
    let (daji, hermes) = world.pair();
    hermes.add_config(
        "[[digest.sources]]\nmailbox = true\n[[digest.sources]]\nima = '周报'\ngrade = 'community'",
    );
    world.put("notes/第3周周报.md", "text");
    hermes.configure("worker.attempts", "1");
    let done = daji.send(&["Write the 周报"]);
    hermes.work(&["say", "Fine"]);
    let failed = daji.send(&["Hard work"]);
    hermes.work(&["exit", "3"]);
    let waiting = hermes.send(&["Your turn"]);
    let tasks = |digest: &Value| -> Vec<_> {
        let tasks = digest["tasks"].as_array().unwrap().iter();
        tasks.map(|task| json!([task["id"], task["status"]])).collect()
    };
    let first = hermes.json(&["digest"]);
    assert_eq!(
        tasks(&first),
        [json!([waiting, "waiting"]), json!([failed, "failed"]), json!([done, "done"])]
    );
    assert_eq!(
        first["documents"],
        json!([{"title": "第3周周报.md", "grade": "community", "source": "IMA"}])
    );
    let second = preview(&hermes);
    assert_eq!(
        (tasks(&second), &second["documents"]),
        (vec![json!([waiting, "waiting"])], &json!([]))
    );
}

#[test]
fn a_researchers_findings_count_only_with_evidence() {
    let (world, site) = (World::folder(), Site::start());
    let (daji, page) = (world.join("daji"), site.put("/toll", "Tolls rise 5% in May."));
    let findings = format!(
        "- Tolls rise 5% ({page})\n- Fares rise 9% {page}\n- Tunnels close {}\n\
         - Cars are banned {}\n- Bicycles are banned {}",
        site.url("/no"),
        site.put("/news", "<title>Roads &amp; rails</title><p>Welcome"),
        site.put("/bare", "<p>Welcome")
    );
    let findings = world.save("findings", findings);
    daji.configure("worker.exec", &toml_edit::value(agent(&["print", &findings])).to_string());
    daji.configure("digest.allow_hosts", "['127.0.0.1']");
    daji.add_config("[[digest.sources]]\nresearch = 'Roads'");
    let digest = preview(&daji);
    assert_eq!(
        items(&digest, &["title", "link"]),
        json!([["Tolls rise 5%", page], ["Roads & rails", site.url("/news")]])
    );
    assert_eq!(digest["left_out"]["unsupported"], 3);
}

#[test]
fn the_example_loads_with_and_without_its_commented_tables() {
    let example = include_str!("../../config/digest.toml");
    let is_setting = |line: &&str| line.starts_with("[[") || line.contains(" = ");
    let uncommented =
        example.lines().map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line));
    for (tables, sources) in
        [(example.to_owned(), 6), (uncommented.collect::<Vec<_>>().join("\n"), 8)]
    {
        let scratch = tempfile::tempdir().unwrap();
        let config = [include_str!("../../config/config.toml"), &tables].concat();
        fs::write(scratch.path().join("config.toml"), config).unwrap();
        let config = Home::locate(Some(scratch.path())).unwrap().config().unwrap();
        assert_eq!(config.digest.sources.len(), sources);
    }
}
