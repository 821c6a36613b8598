//! `transom doctor`, through the real binary.

use serde_json::json;
use transom::provider::Wire;

use crate::support::place::{KEY, Place, Ran};
use crate::support::server::{Kind, Reply, Server, WIRES};

fn calling() -> Server {
    let call = Reply::call("shell", json!({"command": "touch ran"})).thinking("Hm.", 10);
    Server::replying([call, Reply::text("It is 4.2.7.")])
}

#[track_caller]
fn assert_line(ran: &Ran, start: &str, advice: &str) {
    assert!(ran.stdout.lines().any(|line| line.starts_with(start) && line.contains(advice)), "{}", ran.stdout);
}

#[test]
fn a_working_setup_passes_with_a_real_call_that_runs_nothing() {
    for wire in WIRES {
        let server = calling().with_key(KEY);
        let place = Place::new(&server, wire);
        let ran = place.run(&["doctor"]).ok();
        assert_line(&ran, "✓ key", "from TRANSOM_API_KEY");
        assert_line(&ran, "✓ window", "272k");
        assert_line(&ran, "✓ tool call", "its result accepted");
        assert_eq!((server.last().last(Kind::Reasoning), server.last().last(Kind::Result)), ("Hm.", "4.2.7"));
        assert!(ran.stdout.contains(" sandbox ") && !place.project.join("ran").exists() && place.journals().is_empty());
    }
}

#[test]
fn a_local_servers_models_and_small_window_are_shown() {
    let models = serde_json::from_str(include_str!("../captures/llama.cpp/models.json")).unwrap();
    let server = calling().with_page("/v1/models", models);
    let ran = Place::bare().run(&["doctor", "--base-url", &server.url(), "--model", "smal"]).ok();
    assert_line(&ran, "! model", "smal is not among the server's 1 model: smol");
    assert_line(&ran, "! window", "Only 8.2k tokens, as the server loaded it");
}

#[test]
fn each_failure_comes_with_its_fix() {
    let (locked, talker) = (calling().with_key("another"), Server::replying([Reply::text("I can't.")]));
    let with_file = |name: &str, text: &str| {
        let place = Place::bare();
        place.write(place.own(name), text);
        place
    };
    for (place, start, advice) in [
        (Place::bare(), "✗ model", "set OPENAI_API_KEY"),
        (with_file("config.toml", "\nmodle = 'x'"), "✗ settings", "config.toml:2"),
        (with_file("config.toml", "theme = 'plaid'"), "✗ settings", "plaid"),
        (Place::new(&locked, Wire::Chat), "✗ tool call", "check TRANSOM_API_KEY"),
        (Place::new(&talker, Wire::Chat), "✗ tool call", "without calling the tool"),
    ] {
        let ran = place.run(&["doctor"]);
        assert_line(&ran, start, advice);
        assert!(ran.status == Some(1) && !ran.stdout.contains(KEY));
    }
}
