//! IMA's error codes, lost replies and quotas, on a virtual clock.

use std::time::Duration;

use kbmail::mailbox::{Content, Delivery, NewTask};
use tokio::time::{sleep, timeout};

use crate::simulation::{Node, Simulation, hour, job, minutes};
use crate::support::by_hand;
use crate::support::ima::{BASE_ID, CLIENT_ID, Fault, Options, Probe, RepeatedAdd};

const QUICK: Duration = Duration::from_secs(30);

fn lagging() -> Options {
    Options { visible_after: Duration::from_secs(5), ..Options::default() }
}

fn handoff(task: &str) -> String {
    format!("{task}-01-daji-pending.md")
}

async fn round_trip(simulation: &Simulation, daji: &Node) -> String {
    let (task, _) = daji.send(&job(QUICK, "ok", 1)).await;
    simulation.wait("the report", minutes(10), || daji.outcome(&task).is_some()).await;
    task
}

/// The ways in which the service may treat a second try.
fn retry_behaviours() -> [Options; 4] {
    [
        lagging(),
        Options { repeated_add: RepeatedAdd::Refused, suffix_duplicates: true, ..lagging() },
        Options { repeated_add: RepeatedAdd::Ignored, search: Probe::Frozen, ..lagging() },
        Options { listing_changes_media_id: true, search: Probe::Failing, ..lagging() },
    ]
}

#[tokio::test(start_paused = true)]
async fn a_fault_at_any_step_of_an_upload_delivers_the_file_once() {
    let codes = [110010, 110013, 200001, 110021, 20002].map(Fault::Code);
    for options in retry_behaviours() {
        let simulation = Simulation::new(options);
        let daji = simulation.join("daji").await;
        for action in ["create_media", "cos_put", "add_knowledge"] {
            for fault in
                [Fault::DropRequest, Fault::DropReply, Fault::Http(502)].into_iter().chain(codes)
            {
                simulation.emulator.fail_next(action, fault);
                let (task, _) = daji.send("x").await;
                daji.mailbox().flush().await.unwrap();
                assert_eq!(simulation.uploads(&handoff(&task)).len(), 1, "{action} {fault:?}");
            }
        }
        assert_eq!(daji.status()["outbox"], serde_json::json!([]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_kill_at_any_moment_of_an_upload_delivers_the_file_once() {
    for options in retry_behaviours() {
        let simulation = Simulation::new(options);
        let mut daji = simulation.join("daji").await;
        let mut cut_short = 0;
        for moment in (0..5000).step_by(200) {
            let task = NewTask { content: Content::text("x"), ..NewTask::default() };
            let (sent, _) = daji.mailbox().send(task).await.unwrap();
            cut_short += u32::from(
                timeout(Duration::from_millis(moment), daji.mailbox().flush()).await.is_err(),
            );
            daji.reopen(|_| ()).await;
            daji.mailbox().flush().await.unwrap();
            assert_eq!(simulation.uploads(&sent.file).len(), 1, "killed after {moment} ms");
        }
        assert!((10..25).contains(&cut_short), "the kills span the upload: {cut_short}");
    }
}

#[tokio::test(start_paused = true)]
async fn duplicates_that_appear_anyway_count_as_one() {
    for suffix_duplicates in [false, true] {
        let simulation = Simulation::new(Options { suffix_duplicates, ..lagging() });
        let (daji, mut hermes) = simulation.pair().await;
        hermes.kill().await;
        let (task, _) = daji.send(&job(QUICK, "ok", 1)).await;
        let original = simulation
            .emulator
            .files()
            .into_iter()
            .find(|file| file.path.ends_with(&handoff(&task)))
            .unwrap();
        for _ in 0..2 {
            sleep(Duration::from_secs(2)).await;
            simulation.emulator.put_file(&original.path, &original.bytes);
        }
        hermes.reset_counters();
        hermes.start().await;
        sleep(minutes(10)).await;

        assert_eq!(simulation.uploads(&handoff(&task)).len(), 3);
        assert_eq!((hermes.runs(), hermes.calls("get_media_info")), (1, 1));
        assert_eq!(daji.outcome(&task).unwrap(), "done");
        assert_eq!(hermes.mailbox().list(None, None).unwrap().len(), 1);
        assert_eq!(hermes.status()["problems"], serde_json::json!([]));
    }
}

#[tokio::test(start_paused = true)]
async fn two_inits_at_once_end_in_one_mailbox() {
    for (seed, head_start) in (1..).zip([0, 2, 5, 8, 12, 16, 20]) {
        let simulation = Simulation::new(Options { seed, ..Options::reported() });
        let later = async {
            sleep(Duration::from_secs(head_start)).await;
            simulation.join("hermes").await
        };
        let (mut daji, mut hermes) = tokio::join!(simulation.join("daji"), later);
        let tops = simulation.emulator.folders().iter().filter(|path| *path == "shared").count();
        assert!(head_start > 0 || tops == 2, "neither saw the other's folder");
        sleep(minutes(1)).await;
        daji.trust("hermes").await;
        hermes.trust("daji").await;
        daji.start().await;
        hermes.start().await;

        round_trip(&simulation, &daji).await;
        round_trip(&simulation, &hermes).await;
        assert_eq!((daji.runs(), hermes.runs()), (1, 1), "{head_start} s apart");
    }
}

#[tokio::test(start_paused = true)]
async fn init_spends_one_listing_to_create_and_three_to_join() {
    let simulation = Simulation::new(lagging());
    for number in 0..300 {
        simulation.emulator.put_file(&format!("paper-{number}.pdf"), b"%PDF");
    }
    sleep(minutes(1)).await;
    assert_eq!(simulation.join("daji").await.calls("get_knowledge_list"), 1);
    sleep(minutes(1)).await;
    assert_eq!(simulation.join("hermes").await.calls("get_knowledge_list"), 3);
}

#[tokio::test(start_paused = true)]
async fn an_expired_key_stops_the_calls_and_a_new_one_needs_no_restart() {
    let simulation = Simulation::new(lagging());
    let (daji, hermes) = simulation.pair().await;
    simulation.emulator.set_api_key("the-new-key");
    let (task, delivery) = daji.send(&job(QUICK, "ok", 1)).await;
    assert!(matches!(delivery, Delivery::Queued(cause) if cause.contains("agent-interface")));
    sleep(minutes(5)).await;

    simulation.emulator.reset_counters();
    sleep(minutes(60)).await;
    assert_eq!(simulation.emulator.total_calls(), 0);
    assert!(hermes.status()["trouble"].as_str().unwrap().contains("expire"));
    assert_eq!(daji.status()["outbox"][0]["file"], handoff(&task));

    for node in [&daji, &hermes] {
        let dir = node.environment.ima.credential_dir.as_ref().unwrap();
        std::fs::create_dir(dir).unwrap();
        std::fs::write(dir.join("client_id"), format!("\u{feff}{CLIENT_ID}\r\n")).unwrap();
        std::fs::write(dir.join("api_key"), "the-new-key\n").unwrap();
    }
    simulation.wait("the report", minutes(10), || daji.outcome(&task).is_some()).await;
    assert!(hermes.status()["trouble"].is_null());
}

#[tokio::test(start_paused = true)]
async fn a_file_that_is_refused_for_good_is_kept_and_the_rest_goes_on() {
    let simulation =
        Simulation::new(Options { banned_word: Some("违禁违禁".into()), ..lagging() });
    let (daji, hermes) = simulation.pair().await;

    let (task, delivery) = daji.send("违禁违禁").await;
    assert!(matches!(delivery, Delivery::Refused(cause) if cause.contains("moderation")));
    let kept = std::fs::read_to_string(daji.home.refused_dir().join(handoff(&task))).unwrap();
    assert!(kept.ends_with("违禁违禁\n"));
    assert_eq!(daji.status()["outbox"][0]["refused"], true);

    for code in [1, 51, 110001, 220001] {
        daji.reset_counters();
        simulation.emulator.fail_next("create_media", Fault::Code(code));
        assert!(matches!(daji.send("x").await.1, Delivery::Refused(_)));
        sleep(minutes(5)).await;
        assert_eq!(daji.calls("create_media"), 1, "{code} is not retried");
    }

    // Short and long reports that moderation blocks: their opener is told.
    for times in [2, 2000] {
        let (task, _) = daji.send(&job(QUICK, "违禁", times)).await;
        simulation.wait("the notice", minutes(10), || daji.outcome(&task).is_some()).await;
        assert_eq!(daji.outcome(&task).unwrap(), "failed");
        assert_eq!(hermes.outcome(&task).unwrap(), "failed");
        assert!(hermes.home.refused_dir().join(format!("{task}-01-hermes-done.md")).exists());
    }
    round_trip(&simulation, &daji).await;
    assert_eq!(hermes.runs(), 3);
}

#[tokio::test(start_paused = true)]
async fn passing_faults_on_reads_delay_mail_and_no_more() {
    let simulation = Simulation::new(lagging());
    let (daji, hermes) = simulation.pair().await;
    let faults = [
        Fault::Code(110010),
        Fault::Code(110013),
        Fault::Code(200001),
        Fault::Http(500),
        Fault::DropReply,
    ];
    for fault in faults {
        for action in ["search_knowledge_base", "search_knowledge", "get_media_info", "download"] {
            simulation.emulator.fail_next(action, fault);
        }
        round_trip(&simulation, &daji).await;
    }
    assert_eq!(hermes.runs(), faults.len());
}

#[tokio::test(start_paused = true)]
async fn a_day_offline_uses_up_no_quota() {
    let simulation = Simulation::new(Options::reported());
    let (daji, _hermes) = simulation.pair().await;
    simulation.until(hour(0.5)).await;
    simulation.emulator.configure(|options| options.offline = true);
    let (task, _) = daji.send(&job(QUICK, "ok", 1)).await;
    simulation.until(hour(12.0)).await;
    assert!(
        daji.status()["ima"]["quotas"]
            .as_array()
            .unwrap()
            .iter()
            .all(|quota| quota["spent"].as_u64() < Some(60))
    );

    simulation.emulator.configure(|options| options.offline = false);
    simulation.wait("the report", minutes(10), || daji.outcome(&task).is_some()).await;
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_file_gets_a_few_tries_and_is_then_reported() {
    let simulation = Simulation::new(lagging());
    let (daji, hermes) = simulation.pair().await;
    simulation.emulator.configure(|options| options.readable_after = minutes(2));
    round_trip(&simulation, &daji).await;

    simulation.emulator.configure(|options| options.export_allowed = false);
    hermes.reset_counters();
    let (task, _) = daji.send(&job(QUICK, "ok", 1)).await;
    sleep(minutes(180)).await;
    assert_eq!(hermes.calls("get_media_info"), 5);
    assert!(hermes.status()["problems"][0]["cause"].as_str().unwrap().contains("export"));

    simulation.emulator.configure(|o| (o.export_allowed, o.readable_after) = (true, QUICK / 2));
    kbmail::mailbox::examine(&hermes.home, &hermes.environment, &mut |_| ()).await;
    simulation.wait("the report", minutes(30), || daji.outcome(&task).is_some()).await;
}

#[tokio::test(start_paused = true)]
async fn a_deleted_base_stops_the_calls() {
    let simulation = Simulation::new(lagging());
    let (daji, _hermes) = simulation.pair().await;
    simulation.emulator.delete_base(BASE_ID);
    assert!(matches!(daji.send("x").await.1, Delivery::Queued(cause) if cause.contains("deleted")));
    sleep(minutes(5)).await;
    simulation.emulator.reset_counters();
    sleep(minutes(120)).await;
    assert_eq!(simulation.emulator.total_calls(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_folder_that_was_removed_is_looked_up_again() {
    let simulation = Simulation::new(lagging());
    let (daji, _hermes) = simulation.pair().await;
    simulation.emulator.remove_folder("shared/handoffs");
    simulation.emulator.remove_folder("shared/reports");
    simulation.emulator.make_folder("shared/reports");
    sleep(minutes(5)).await;
    round_trip(&simulation, &daji).await;
}

#[tokio::test(start_paused = true)]
async fn a_refusal_teaches_a_lower_limit_which_outlives_a_restart() {
    let simulation = Simulation::new(lagging());
    let (mut daji, mut hermes) = simulation.pair().await;
    simulation.until(hour(20.0)).await;
    simulation.emulator.configure(|options| options.downloads_per_day = Some(5));
    daji.kill().await;
    for _ in 0..12 {
        daji.send(&job(QUICK, "ok", 1)).await;
    }
    sleep(minutes(30)).await;
    hermes.reopen(|_| ()).await;
    let status = hermes.status();
    let downloads = serde_json::json!({
        "quota": "downloads",
        "spent": 5,
        "limit": 5,
        "left": 0,
        "learned": true,
    });
    assert_eq!(status["ima"]["quotas"][1], downloads);
    assert!(
        status["ima"]["stuck"].as_str().unwrap().contains("until 2026-06-30 21:0"),
        "{status:#}"
    );
    assert_eq!((hermes.runs(), simulation.emulator.refusals()), (5, 1));

    hermes.start().await;
    simulation.until(hour(24.0)).await;
    simulation.emulator.reset_counters();
    sleep(minutes(30)).await;
    assert_eq!((hermes.runs(), simulation.emulator.refusals()), (10, 0));

    simulation.emulator.configure(|options| options.downloads_per_day = None);
    simulation.wait("a try by itself", minutes(60), || hermes.runs() == 12).await;
    assert_eq!(hermes.status()["ima"]["quotas"][1]["learned"], false);
}

#[tokio::test(start_paused = true)]
async fn the_last_calls_of_the_day_are_kept_for_sending() {
    let simulation = Simulation::new(lagging());
    let mut daji = simulation.join("daji").await;
    daji.reopen(|home| {
        home.edit_config(|config| config["ima"]["calls"] = toml_edit::value(100)).unwrap()
    })
    .await;
    daji.mailbox().sync(kbmail::mailbox::Effort::Glance).await.unwrap();
    while daji.mailbox().search_remote("x").await.is_ok() {}
    assert_eq!(daji.calls(""), 90);

    for _ in 0..5 {
        assert!(matches!(daji.send("x").await.1, Delivery::Published));
    }
    let (task, delivery) = daji.send(&job(QUICK, "ok", 1)).await;
    assert!(
        matches!(delivery, Delivery::Queued(cause) if cause.contains("until 2026-06-30 00:00"))
    );
    daji.reopen(|_| ()).await;
    let mut worker = kbmail::worker::Worker::new(daji.mailbox().clone(), None).await.unwrap();
    assert!(timeout(minutes(250), worker.run()).await.is_err());
    assert_eq!(simulation.uploads(&handoff(&task)).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_limit_on_all_calls_is_waited_out() {
    let simulation = Simulation::new(lagging());
    let (daji, _hermes) = simulation.pair().await;
    simulation.emulator.configure(|options| options.calls_per_day = Some(0));
    let (task, _) = daji.send(&job(QUICK, "ok", 1)).await;
    simulation.until(hour(-0.1)).await;
    assert!(simulation.emulator.refusals() <= 8);
    assert!(daji.status()["trouble"].as_str().unwrap().contains("calls is used up until"));

    simulation.emulator.configure(|options| options.calls_per_day = None);
    simulation.wait("the report", minutes(40), || daji.outcome(&task).is_some()).await;
}

#[tokio::test(start_paused = true)]
async fn junk_cannot_use_up_the_downloads_that_real_mail_needs() {
    let simulation = Simulation::new(Options::reported());
    let (daji, hermes) = simulation.pair().await;
    simulation.until(hour(9.0)).await;
    hermes.reset_counters();
    for number in 0..40 {
        let name = format!("junk{number}-01-daji-pending.md");
        simulation
            .emulator
            .put_file(&format!("shared/handoffs/{name}"), by_hand(&name, "", "x").as_bytes());
    }
    sleep(minutes(10)).await;
    assert_eq!(hermes.calls("get_media_info"), 5);
    assert!(hermes.status()["ima"]["stuck"].as_str().unwrap().contains("did not verify"));
    round_trip(&simulation, &daji).await;
    assert_eq!(hermes.runs(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_owners_own_use_of_the_base_does_not_hold_mail_up() {
    let simulation = Simulation::new(Options::reported());
    let (daji, _hermes) = simulation.pair().await;
    simulation.until(hour(9.0)).await;
    for number in 0..60 {
        simulation.emulator.put_file(&format!("papers/{number}.pdf"), b"%PDF");
        sleep(minutes(3)).await;
    }
    for step in 0..6 {
        if step % 2 == 1 {
            (0..5).for_each(|number| {
                simulation.emulator.remove_file(&format!("papers/{}.pdf", step * 5 + number))
            });
            sleep(minutes(5)).await;
        }
        let started = simulation.clock.now();
        round_trip(&simulation, &daji).await;
        assert!(simulation.clock.since(started) < minutes(3), "step {step}");
    }
    assert_eq!(simulation.emulator.refusals(), 0);
}

#[tokio::test(start_paused = true)]
async fn junk_that_makes_a_task_look_finished_does_not_hide_it_from_a_new_index() {
    let simulation = Simulation::new(lagging());
    let (daji, mut hermes) = simulation.pair().await;
    hermes.reopen(kbmail::mailbox::discard_index).await;
    let (task, _) = daji.send(&job(QUICK, "ok", 1)).await;
    simulation.emulator.put_file(&format!("shared/reports/{task}-01-hermes-done.md"), b"junk");
    sleep(minutes(1)).await;
    hermes.start().await;
    simulation.wait("the report", minutes(10), || daji.outcome(&task).is_some()).await;
}

#[tokio::test(start_paused = true)]
async fn two_processes_that_flush_one_outbox_upload_once() {
    let simulation = Simulation::new(lagging());
    let daji = simulation.join("daji").await;
    let other = kbmail::mailbox::Mailbox::open(&daji.home, &daji.environment).unwrap();
    let task = NewTask { content: Content::text("x"), ..NewTask::default() };
    let (sent, _) = daji.mailbox().send(task).await.unwrap();
    tokio::try_join!(daji.mailbox().flush(), other.flush()).unwrap();
    assert_eq!(simulation.uploads(&sent.file).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn one_file_that_fails_holds_no_other_back() {
    let simulation = Simulation::new(lagging());
    let (daji, mut hermes) = simulation.pair().await;
    hermes.kill().await;
    (0..4).for_each(|_| simulation.emulator.fail_next("cos_put", Fault::Http(403)));
    let (unsent, _) = daji.send(&job(QUICK, "ok", 1)).await;
    simulation.wait("four refusals", minutes(10), || daji.calls("create_media") >= 9).await;
    sleep(Duration::from_secs(5)).await;
    let (unread, delivery) = daji.send(&job(QUICK, "ok", 1)).await;
    assert!(
        matches!(delivery, Delivery::Published) && simulation.uploads(&handoff(&unsent)).is_empty()
    );
    let (last, _) = daji.send(&job(QUICK, "ok", 1)).await;

    sleep(minutes(10)).await;
    simulation.emulator.fail_next("get_media_info", Fault::Code(1));
    (0..3).for_each(|_| simulation.emulator.fail_next("get_media_info", Fault::Code(110010)));
    hermes.start().await;
    simulation.wait("the others", minutes(10), || hermes.runs() == 2).await;
    assert!(hermes.status()["problems"][0]["cause"].as_str().unwrap().contains("code 1,"));
    kbmail::mailbox::examine(&hermes.home, &hermes.environment, &mut |_| ()).await;
    let all_done = || [&unsent, &unread, &last].iter().all(|task| daji.outcome(task).is_some());
    simulation.wait("every report", minutes(10), all_done).await;
}

#[tokio::test(start_paused = true)]
async fn a_write_that_keeps_failing_spends_little() {
    for (fault, most_tries) in [(Fault::Http(502), 100), (Fault::Code(110030), 6)] {
        let simulation = Simulation::new(lagging());
        let (daji, _hermes) = simulation.pair().await;
        (0..200).for_each(|_| simulation.emulator.fail_next("add_knowledge", fault));
        daji.reset_counters();
        daji.send("x").await;
        sleep(minutes(150)).await;
        assert!(daji.calls("get_knowledge_list") <= 6 && daji.calls("search_knowledge") <= 20);
        assert!((2..=most_tries).contains(&daji.calls("add_knowledge")), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_that_shows_long_after_the_count_moved_is_still_found_soon() {
    let simulation = Simulation::new(lagging());
    let (daji, hermes) = simulation.pair().await;
    round_trip(&simulation, &daji).await;
    sleep(minutes(10)).await;
    // The count hears of one file, and the handoff takes its place only later.
    simulation.emulator.put_file("placeholder.pdf", b"%PDF");
    sleep(minutes(2)).await;
    simulation.emulator.configure(|options| options.count = Probe::Frozen);
    let (task, _) = daji.send(&job(QUICK, "ok", 1)).await;
    simulation.wait("the run", minutes(6), || !hermes.starts(&task).is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_doctor_that_fails_leaves_mail_working_and_init_rebuilds_a_removed_mailbox() {
    let simulation = Simulation::new(lagging());
    let daji = simulation.join("daji").await;
    daji.send("x").await;
    simulation.emulator.fail_next("get_knowledge_list", Fault::Code(220021));
    let mut findings = Vec::new();
    kbmail::mailbox::examine(&daji.home, &daji.environment, &mut |found| findings.push(found))
        .await;
    assert_eq!(findings.last().unwrap().verdict, kbmail::mailbox::Verdict::Failed);
    assert!(matches!(daji.send("x").await.1, Delivery::Published));

    simulation.emulator.remove_folder("shared");
    sleep(minutes(300)).await;
    simulation.join("daji").await;
    assert_eq!(simulation.uploads("kbmail.md").len(), 1);
}
