//! What a run costs, and how a long one stays inside the window.

use super::*;

const FIRST: &str = "Check every chapter, and never change 第三章.";

#[test]
fn summarising_a_one_line_file_takes_at_most_1500_input_tokens() {
    let rig = Rig::new();
    rig.put("note.txt", "The build passed on Tuesday.\n");
    let task = rig.task(&["Summarise note.txt"], [read("note.txt"), say("It passed.")]);
    rig.report(&task, "done");
    assert_eq!(said(&rig.last(), "tool"), ["The build passed on Tuesday.\n"]);
    let counts: Vec<_> = rig.model.requests().iter().map(tokens).collect();
    println!("the requests had {counts:?} tokens");
    assert!(counts.len() == 2 && counts.iter().sum::<usize>() <= 1500, "{counts:?}");
}

fn chapters(rig: &Rig, count: usize) -> impl Iterator<Item = Reply> + use<> {
    for number in 0..count {
        rig.put(
            &format!("{number}.txt"),
            format!("Chapter {number} goes on. 这一章很长。\n").repeat(40),
        );
    }
    (0..count).map(|number| read(&format!("{number}.txt")))
}

fn summary(request: &Value) -> Option<Reply> {
    request["tools"].is_null().then(|| say("## Current work\nChapters were checked."))
}

#[test]
fn two_hundred_steps_fit_a_window_of_16000_and_keep_the_first_instruction() {
    let rig = Rig::with(summary);
    rig.machine.configure("builtin.window", "16000");
    rig.report(&rig.task(&[FIRST], chapters(&rig, 200)), "done");

    let (requests, all) = (rig.model.requests(), Value::to_string);
    let (summaries, turns): (Vec<_>, Vec<_>) =
        requests.iter().partition(|it| it["tools"].is_null());
    assert_eq!(turns.len(), 201);
    for (step, request) in turns.iter().enumerate() {
        assert_has(&said(request, "user")[0], FIRST);
        let latest = said(request, "tool").pop().unwrap_or_default();
        assert!(step == 0 || latest.starts_with(&format!("Chapter {} ", step - 1)));
    }
    // The largest are enough, since counting is slow in a test build.
    let mut by_size: Vec<_> = requests.iter().collect();
    by_size.sort_by_cached_key(|request| all(request).len());
    let largest = by_size.iter().rev().take(10).map(|request| tokens(request)).max().unwrap();
    println!("the largest request had {largest} tokens, with {} summaries", summaries.len());
    assert!(largest < 16_000);

    let first_with = |part: &str| requests.iter().position(|it| all(it).contains(part)).unwrap();
    assert!(first_with("[dropped;") < first_with("Chapters were checked."));
    assert!(summaries.iter().all(|request| request["model"] == "default"));
    assert_has(&said(summaries[0], "system")[0], "Errors and fixes");
}

#[test]
fn it_compacts_once_more_when_the_server_says_that_the_request_is_too_long() {
    let too_long = || Reply::Status(400, "This model's maximum context length is 4096".into());
    let rig = Rig::with(summary);
    let asked = rig.ask(chapters(&rig, 8).chain([too_long()]));
    assert_eq!(asked.answer, "Done.\n");
    assert!(tokens(&rig.last()) < tokens(&rig.model.requests()[8]) * 2 / 3);

    let task = rig.task(&[FIRST], chapters(&rig, 2).chain([too_long(), too_long()]));
    assert_has(&rig.report(&task, "failed"), "lower `window`");
}

#[test]
fn a_summary_is_extracted_when_the_model_gives_none() {
    let rig = Rig::with(|it| it["tools"].is_null().then(|| Reply::Status(400, "no".into())));
    rig.machine.configure("builtin.window", "3000");
    let task = rig.task(&[FIRST], chapters(&rig, 30));
    rig.report(&task, "done");
    assert!(rig.model.requests().iter().all(|request| tokens(request) < 3000));
    let first = &said(&rig.last(), "user")[0];
    assert!(first.contains(FIRST) && first.contains(".txt"), "{first}");

    rig.machine.ok(&["reply", &task, "Now do it backwards."]);
    rig.work(chapters(&rig, 30));
    let [first] = &said(&rig.last(), "user")[..] else { panic!("the follow-up was not compacted") };
    assert!(first.contains(FIRST) && first.trim().ends_with("Now do it backwards."), "{first}");
}

#[test]
fn the_summariser_sees_how_each_output_began_and_the_ids_outlast_the_summary() {
    let rig = Rig::with(|request| {
        summary(request).or_else(|| {
            // From the summary to the list of steps, and from there to the first output.
            let mut text = said(request, "user").remove(0);
            text.find("Chapters were checked.")?;
            match said(request, "tool").pop()? {
                last if last.starts_with("Chapter 0 ") => return Some(say("Found.")),
                last if last.starts_with("The agent:") => text = last,
                _ => {}
            }
            let hint = text.split_once("call_tool more ")?.1.split_once(']')?.0;
            Some(deferred("more", serde_json::from_str(hint).unwrap()))
        })
    });
    rig.machine.configure("builtin.window", "8000");
    assert_eq!(rig.ask(chapters(&rig, 80)).answer, "Found.\n");
    let requests = rig.model.requests();
    let input = &said(requests.iter().find(|it| it["tools"].is_null()).unwrap(), "user")[0];
    for number in 0..20 {
        assert_has(input, &format!("Chapter {number} goes on"));
    }
}
