//! The loop, through `transom exec`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use transom::provider::Wire;

use crate::support::place::{KEY, Place, Ran};
use crate::support::server::{Call, Ending, Gate, Kind, Reply, Server, WIRES};
use crate::support::work::shell;

#[test]
fn each_request_extends_the_last_across_turns_and_resumes() {
    for wire in WIRES {
        let both = ["echo b", "echo c"].map(|command| Call::new("shell", json!({ "command": command })));
        let replies = [
            shell("echo a").thinking("First.", 0),
            Reply::calls(both).thinking("Second.", 0),
            Reply::text("One.").thinking("Third.", 0),
            Reply::text("Two."),
        ];
        let server = Server::replying(replies);
        let place = Place::new(&server, wire);
        assert_eq!(place.exec("look").ok().stdout, "One.\n");
        assert_eq!(place.resume("again").ok().stdout, "Two.\n");
        assert_eq!(server.last().texts(Kind::Reasoning), ["First.", "Second.", "Third."]);
        assert_eq!(server.last().texts(Kind::Result).concat().replace('\n', ""), "abc");
        assert!(server.requests().windows(2).all(|pair| pair[1].extends(&pair[0])), "{wire}");
    }
}

#[test]
fn sealed_reasoning_is_as_large_as_the_usage_says() {
    for wire in [Wire::Responses, Wire::Messages] {
        let server = Server::replying([shell("true").thinking("Brief.", 5_000), Reply::text("Done.")]);
        let usage = Place::new(&server, wire).run(&["exec", "--json", "go"]).ok().events("usage");
        for event in &usage {
            assert!((4_950..5_050).contains(&event["window"]["reasoning"].as_u64().unwrap()), "{wire}: {event}");
        }
        assert_eq!(usage.len(), 2);
    }
}

#[test]
fn instructions_run_from_the_user_down_to_the_folder_and_changes_are_appended() {
    let server = Server::replying([
        Reply::call("read", json!({ "path": "deep/a.txt" })),
        Reply::text("One."),
        Reply::text("Two."),
    ]);
    let place = Place::new(&server, Wire::Messages);
    place.write(place.own("AGENTS.md"), "rule-user");
    place.write("AGENTS.md", "\u{feff}rule-root\r\n");
    place.write("CLAUDE.md", "rule-shadowed");
    place.write("web/claude.md", "rule-web");
    place.write("web/deep/AGENTS.md", "rule-deep");
    place.write("web/deep/a.txt", "a");
    let in_web = |arguments: &[&str]| {
        Ran::from(place.command(arguments).current_dir(place.project.join("web")).output().unwrap()).ok()
    };
    in_web(&["exec", "go"]);
    let system = server.request(0).texts(Kind::System).concat();
    let places = ["rule-user", "rule-root", "rule-web"].map(|rule| system.find(rule).unwrap());
    assert!(
        places.is_sorted()
            && !system.contains("rule-shadowed")
            && !system.contains("rule-deep")
            && !system.contains('\r')
    );
    assert!(server.request(1).last(Kind::User).contains("rule-deep"));
    place.write("AGENTS.md", "rule-newer");
    in_web(&["exec", "--resume", "last", "again"]);
    assert!(server.last().extends(&server.request(1)) && server.last().mentions("rule-newer"));
}

#[test]
fn a_linked_instructions_file_cannot_leak_another_file() {
    let server = Server::replying([Reply::text("Done.")]);
    let place = Place::new(&server, Wire::Chat);
    place.write(place.home.join("credentials"), "hunter2");
    std::os::unix::fs::symlink(place.home.join("credentials"), place.project.join("AGENTS.md")).unwrap();
    assert!(place.exec("go").ok().stderr.contains("AGENTS.md links to a file outside"));
    assert!(!server.last().mentions("hunter2"));
}

#[test]
fn small_models_get_a_narrow_set_of_tools_and_a_short_prompt() {
    let server = Server::replying([Reply::call("write", json!({ "path": "x", "content": "x" })), Reply::text("Done.")]);
    let place = Place::new(&server, Wire::Chat);
    place.run(&["exec", "-c", "tools=['shell']", "-c", "system_prompt=Be brief.", "go"]).ok();
    assert_eq!(
        (&server.last().tools[..], server.last().texts(Kind::System)),
        (&["shell".to_owned()][..], vec!["Be brief."])
    );
    assert!(server.last().last(Kind::Result).contains("no tool `write`") && !place.project.join("x").exists());
}

#[test]
fn a_repeated_read_points_at_the_first_until_it_is_asked_for_again() {
    let read = || Reply::call("read", json!({ "path": "a.txt" }));
    let server = Server::replying([read(), read(), read(), Reply::text("Done.")]);
    let place = Place::new(&server, Wire::Responses);
    place.write("a.txt", "some plain words\n".repeat(100));
    place.exec("go").ok();
    let last = server.last();
    let results = last.texts(Kind::Result);
    assert!(results[1].starts_with("Unchanged since") && results[2] == results[0], "{results:?}");
}

#[test]
fn cut_off_and_empty_replies_are_continued_a_bounded_number_of_times() {
    let server = Server::replying([Reply::text("First half, ").ending(Ending::CutShort), Reply::text("second half.")]);
    assert_eq!(Place::new(&server, Wire::Responses).exec("go").ok().stdout, "First half, second half.\n");
    let server = Server::start(|_| Reply::text(""));
    let ran = Place::new(&server, Wire::Chat).exec("go");
    assert!(ran.status == Some(1) && ran.stderr.contains("empty replies") && server.count() == 5, "{ran:?}");
}

#[test]
fn piped_input_joins_the_prompt_and_a_closed_pipe_is_quiet() {
    let gate = Gate::default();
    let server = Server::replying([Reply::text("Done.").behind(&gate)]);
    let place = Place::new(&server, Wire::Chat);
    let mut child = place
        .command(&["exec", "explain"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all("\u{feff}a log\n".as_bytes()).unwrap();
    assert_eq!(server.request(0).last(Kind::User), "explain\n\na log");
    drop(child.stdout.take());
    gate.open();
    assert_eq!(Ran::from(child.wait_with_output().unwrap()).ok().stderr, "");
}

#[test]
fn an_interrupt_exits_130_and_leaves_a_valid_history() {
    let server =
        Server::replying([shell("echo early; touch began; sleep 60").thinking("Wait.", 0), Reply::text("Done.")]);
    let place = Place::new(&server, Wire::Messages);
    let child = place.command(&["exec", "go"]).stderr(Stdio::null()).spawn().unwrap();
    place.wait_for_file("began");
    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    assert_eq!(child.wait_with_output().unwrap().status.code(), Some(130));
    place.resume("go on").ok();
    assert!(server.last().last(Kind::Result).contains("early"));
}

#[test]
fn limits_on_steps_and_cost_stop_a_run_cleanly() {
    let server = Server::start(|_| shell("true"));
    let place = Place::new(&server, Wire::Responses);
    let end = &place.run(&["exec", "--json", "--max-steps", "3", "go"]).events("end")[0];
    assert_eq!((end["status"].as_str(), server.count()), (Some("stopped"), 3));
    assert!(place.run(&["exec", "--max-cost", "1", "go"]).stderr.contains("has no prices"));

    let server = Server::start(|_| shell("true").thinking("Hm.", 2_000));
    let ran = Place::new(&server, Wire::Responses).run(&[
        "exec",
        "--json",
        "--model",
        "gpt-6.2-sol",
        "--max-cost",
        "0.1",
        "go",
    ]);
    let prices =
        crate::support::dialogue::catalogue("", "".as_ref(), &[]).model("gpt-6.2-sol").unwrap().prices.unwrap();
    let cost = ran.events("end")[0]["cost"].as_f64().unwrap();
    assert!(
        ran.status == Some(1) && (0.1..0.14).contains(&cost) && (cost - prices.cost(&server.billed())).abs() < 1e-9,
        "{cost}"
    );
}

#[test]
fn a_failed_check_goes_back_to_the_model() {
    let server = Server::replying([
        shell("echo no > state"),
        Reply::text("Done."),
        shell("echo yes > state"),
        Reply::text("Fixed."),
        Reply::text("Chat."),
    ]);
    let place = Place::new(&server, Wire::Chat);
    place.write(place.own("config.toml"), "verify = 'grep yes state || { echo still-broken; exit 1; }'");
    assert_eq!(place.exec("go").ok().stdout, "Fixed.\n");
    assert!(server.request(2).last(Kind::User).contains("still-broken"));
    assert!(!place.resume("thanks").ok().stderr.contains("Verified"), "a turn that changes nothing isn't checked");
}

#[test]
fn a_change_of_model_keeps_all_but_the_reasoning() {
    let first = Server::replying([shell("echo kept").thinking("Sealed.", 900), Reply::text("One.")]);
    let place = Place::new(&first, Wire::Responses);
    place.exec("go").ok();
    let second = Server::replying([Reply::text("Two.")]);
    let ran = place.with("TRANSOM_BASE_URL", second.url()).with("TRANSOM_WIRE", "Messages").resume("again").ok();
    assert!(ran.stderr.contains("of reasoning can't be carried over"), "{ran:?}");
    assert!(
        second.last().texts(Kind::Reasoning).is_empty()
            && second.last().mentions("kept")
            && second.last().mentions("One.")
    );
}

#[test]
fn server_side_state_sends_only_what_is_new() {
    let server = Server::replying([shell("echo a").thinking("Hm.", 0), Reply::text("One."), Reply::text("Two.")]);
    let place = Place::new(&server, Wire::Responses);
    place.write(place.own("config.toml"), "store = true");
    place.exec("go").ok();
    assert_eq!(server.last().json()["input"].as_array().unwrap().len(), 1);
    server.expire_responses();
    assert_eq!(place.resume("again").ok().stdout, "Two.\n");
    assert!(server.last().mentions("One."));
}

#[test]
fn a_key_never_reaches_the_journal_or_the_model() {
    let server = Server::replying([shell("cat leak"), Reply::text("Done.")]);
    let place = Place::new(&server, Wire::Chat);
    place.write("leak", KEY);
    place.run(&["exec", "--pin", "leak", &format!("my key is {KEY}")]).ok();
    assert!(!server.last().body.contains(KEY) && !place.read(&place.journals()[0]).contains(KEY));
}

#[test]
fn a_silent_stdin_is_named_and_still_read_when_it_speaks() {
    let server = Server::replying([Reply::text("Done.")]);
    let place = Place::new(&server, Wire::Chat);
    let mut command = place.command(&["exec", "explain"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let said = BufReader::new(child.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(said.contains("Waiting for input on stdin"), "{said}");
    child.stdin.take().unwrap().write_all(b"a slow log").unwrap();
    assert!(child.wait().unwrap().success() && server.last().last(Kind::User) == "explain\n\na slow log");
}

#[test]
fn input_too_large_for_the_window_spills() {
    let server = Server::replying([Reply::text("Done.")]).with_window(40_000);
    let place = Place::new(&server, Wire::Chat).with("TRANSOM_WINDOW", 40_000);
    let log: String = (0..100_000).map(|n| format!("line {n}\n")).collect();
    place.write("log", &log);
    let input = std::fs::File::open(place.project.join("log")).unwrap();
    let ran = Ran::from(place.command(&["exec", "explain"]).stdin(input).output().unwrap()).ok();
    let last = server.last();
    let sent = last.last(Kind::User);
    assert!(ran.stderr.contains("too large") && sent.contains("explain\n\nline 0\n") && sent.ends_with("line 99999"));
    let path = sent.split_once("All of it is in ").unwrap().1.split_once(" (").unwrap().0;
    assert!(place.read(path) == format!("explain\n\n{}", log.trim_end()));
}

#[test]
fn a_turn_whose_output_is_lost_does_not_exit_0() {
    let server = Server::start(|_| Reply::text("Done."));
    let place = Place::new(&server, Wire::Chat);
    let closed = std::io::pipe().unwrap().1;
    let ran = Ran::from(place.command(&["exec", "--json", "go"]).stdout(closed).output().unwrap());
    assert_eq!((ran.status, &*ran.stderr), (Some(130), ""));
    if let Ok(full) = std::fs::File::options().write(true).open("/dev/full") {
        let ran = Ran::from(place.command(&["exec", "go"]).stdout(full).output().unwrap());
        assert!(ran.status == Some(1) && ran.stderr.contains("can't write the output"), "{ran:?}");
    }
}

#[test]
fn a_reply_that_is_paused_for_ever_ends_the_turn() {
    let server = Server::start(|_| Reply::text("Wait.").ending(Ending::Paused));
    let ran = Place::new(&server, Wire::Messages).run(&["exec", "--max-steps", "20", "go"]);
    assert!(ran.stderr.contains("keeps pausing") && server.count() == 5, "{ran:?}");
    server.take_violations();
}

#[test]
fn piped_input_follows_a_command_whatever_arguments_it_takes() {
    let server = Server::replying([Reply::text("Done.")]);
    let place = Place::new(&server, Wire::Chat);
    place.write(".claude/commands/fix.md", "Fix issue $1.");
    place.write("log", "it's a log");
    let input = std::fs::File::open(place.project.join("log")).unwrap();
    Ran::from(place.command(&["exec", "/fix 12"]).stdin(input).output().unwrap()).ok();
    assert_eq!(server.last().last(Kind::User), "Fix issue 12.\n\nit's a log");
}

#[test]
fn a_call_that_was_running_at_a_kill_is_answered_as_interrupted() {
    let server = Server::replying([shell("echo once >> began; sleep 60"), Reply::text("Done.")]);
    let place = Place::new(&server, Wire::Responses);
    let mut child = place.command(&["exec", "go"]).spawn().unwrap();
    place.wait_for_file("began");
    child.kill().and_then(|()| child.wait()).unwrap();
    place.resume("go on").ok();
    assert!(server.last().last(Kind::Result).contains("may or may not") && place.read("began").lines().count() <= 1);
}
