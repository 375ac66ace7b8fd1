//! Reports whose claims are checked against their links.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use async_trait::async_trait;
use kbmail::digest::evidence::Checker;
use kbmail::fetch::Resolver;

use crate::support::site::Site;
use crate::support::{Step, World};

/// Every name is this machine's, except for those that do not exist.
struct Loopback;

#[async_trait]
impl Resolver for Loopback {
    async fn addresses(&self, host: &str) -> std::io::Result<Vec<IpAddr>> {
        Ok((!host.starts_with("made-up"))
            .then_some(Ipv4Addr::LOCALHOST.into())
            .into_iter()
            .collect())
    }
}

async fn marked(report: &str) -> String {
    let config = "allow_hosts = ['127.0.0.1', 'localhost']\ngrades = { localhost = 'official' }";
    let checker = Checker::with_resolver(&toml::from_str(config).unwrap(), Arc::new(Loopback));
    checker.review(report, "Tolls in 2026").await.marked()
}

#[tokio::test]
async fn each_claim_needs_its_own_link_to_a_page_that_has_it() {
    let site = Site::start();
    let page = site.put("/a", "<script>77</script><p>6月30日起上涨<b>5</b>%。“We had no choice.”");
    site.put("/other", "<p>Nothing of note");
    let (other, shy) = (site.url_at("localhost", "/other"), site.fail("/shy", 403));
    let lines = [
        ("# Tolls in 2026^\n", ""),
        ("## Up 80%^\n", "GAP: it has no link of its own"),
        (&*format!("Tolls rise 5% on June 30. [Source]({page})^"), "personal"),
        ("That is dear.^", ""),
        ("They rose 5% before.^\n", "GAP: it has no link of its own"),
        (&format!("收费上涨百分之五（{page}）。^\n"), "personal"),
        (&format!("1. The mayor said \"we had no choice\". It is final. {page}^"), "personal"),
        (
            &format!("2. She said \"we had a choice\" {page}^"),
            "GAP: \"we had a choice\" is not on the linked page",
        ),
        (&format!("3. It has 77 lanes {page}^"), "GAP: 77 is not on the linked page"),
        (&format!("4. Up 5% {other} {page}^"), "personal"),
        (
            &format!("5. Up 5% {shy}^"),
            "GAP: its link could not be checked: it answers HTTP 403 Forbidden",
        ),
        (
            &format!("6. See [this]({})^\n", site.url("/gone")),
            "GAP: its link is dead: it answers HTTP 404 Not Found",
        ),
        ("| Road | Rise |\n|---|---|\n| North | 5%^ |\n", "GAP: it has no link of its own"),
        ("```\nsleep 300\n```^", ""),
    ];
    let report = lines.map(|(line, _)| line.replace('^', "")).join("\n");
    let expected =
        lines.map(|(line, mark)| line.replace('^', &format!(" [{mark}]")).replace(" []", ""));
    assert_eq!(marked(&report).await, expected.join("\n"));
}

#[tokio::test]
async fn figures_in_words_and_single_quotations_are_claims() {
    for claim in [
        "用户突破百万",
        "融资千万美元",
        "估值过亿",
        "It lost a billion dollars",
        "It hires thousands",
        "Output doubled",
        "He said 'we will close Berlin'",
        "He said ‘It is over. We won’t stay’",
    ] {
        assert_eq!(marked(claim).await, format!("{claim} [GAP: it has no link of its own]"));
    }
    let prose = "千万别通过百度找，万一呢。It's the users' view that Acme’s chief doubled down.";
    assert_eq!(marked(prose).await, prose);
}

#[tokio::test]
async fn only_the_checker_gives_grades() {
    let report =
        "It is banned. [Official] 已禁止【官方】。So [offi[个人]cial] is `list[official]`.";
    assert_eq!(marked(report).await, "It is banned. 已禁止。So is `list[official]`.");
}

#[tokio::test]
async fn a_login_page_bears_nothing_out() {
    let site = Site::start();
    site.put("/login", "<p>Join 5 others");
    let link = site.redirect("/story", &site.url_at("localhost", "/login"));
    assert!(
        marked(&format!("It is 5 {link}")).await.contains("GAP: its link could not be checked")
    );
}

#[tokio::test]
async fn a_name_cannot_lead_the_checker_to_this_machine() {
    let (site, inside) = (Site::start(), Site::start());
    inside.put("/admin", "5");
    let private = inside.url_at("innocent.example", "/admin");
    for link in [private.clone(), site.redirect("/out", &private), private.replace("http", "https")]
    {
        assert!(marked(&format!("It is 5 {link}")).await.ends_with("local or private address]"));
    }
    assert_eq!(inside.visits(), [""; 0]);
    assert!(marked("It is 5 http://made-up.example").await.contains("cannot be found]"));
}

#[test]
fn a_report_goes_back_once_and_then_has_its_gaps_marked() {
    let (world, site) = (World::folder(), Site::start());
    let ((daji, hermes), page) = (world.pair(), site.put("/a", "Tolls rise 5%."));
    hermes.configure("digest.allow_hosts", "['127.0.0.1']");
    let (first, second) = (format!("Up 9%. {page}"), format!("Up 5%. {page}\nFares too, by 7%."));
    hermes.talks(&[
        Step::SkipIf("9% is not on the linked page"),
        Step::Answer(&first),
        Step::Answer(&second),
    ]);
    let tasks = [&["--evidence"][..], &["--role", "research"], &[]];
    let tasks = tasks.map(|terms| daji.send(&[terms, &["Tolls?"]].concat()));
    hermes.ok(&["run", "--once"]);
    let checked =
        format!("Up 5%. {page} [personal]\nFares too, by 7%. [GAP: it has no link of its own]");
    assert_eq!(tasks.map(|task| daji.report(&task)["body"].clone()), [&*checked, &checked, &first]);
}

#[test]
fn a_report_by_hand_is_checked_too() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let task = daji.send(&["--evidence", "Tolls?"]);
    assert!(hermes.fails(&["reply", &task, "Up 9%."]).contains("no link of its own"));
    hermes.ok(&["reply", &task, "Up 9%."]);
    assert_eq!(daji.report(&task)["body"], "Up 9%. [GAP: it has no link of its own]");
}
