//! What only the whole program shows: the environment that commands get, and that none outlives it.

use serde_json::json;
use transom::provider::Wire;

use crate::support::place::{KEY, Place};
use crate::support::server::{Kind, Reply, Server};
use crate::tools_bench::{Tether, eventually, sh};

fn running(command: &str) -> Server {
    Server::replying([Reply::call("shell", json!({"command": command})), Reply::text("Done.")])
}

#[test]
fn commands_get_no_key_under_any_name() {
    for mode in ["auto", "full"] {
        // Reversed, so that masking the output can't pass the test for the environment.
        let server = running("env | cut -d= -f1; env | rev");
        let place = Place::new(&server, Wire::Chat).with("COPY", format!("Bearer {KEY}")).with("OTHER", "kept");
        place.run(&["exec", "--mode", mode, "go"]).ok();
        let request = server.last();
        let told = request.last(Kind::Result);
        assert!(told.contains("OTHER\n") && !told.contains("COPY") && !told.contains("TRANSOM_API_KEY"), "{told}");
        assert!(!told.contains(&KEY.chars().rev().collect::<String>()));
    }
}

#[test]
fn credentials_in_the_home_folder_are_hidden_from_commands() {
    let server = running("grep -rh . ~ --exclude-dir=transom --exclude-dir=shop");
    let place = Place::new(&server, Wire::Chat);
    sh(&place.home, "mkdir .ssh; echo made-up-secret | tee .ssh/id_rsa .netrc; echo readable > notes");
    place.exec("go").ok();
    assert!(server.last().mentions("readable") && !server.last().mentions("made-up-secret"));
}

#[test]
fn nothing_outlives_a_killed_transom() {
    for mode in ["auto", "full"] {
        let server = running("exec 9>tether; trap '' TERM HUP; sleep 100 & touch begun; sleep 100");
        let place = Place::new(&server, Wire::Chat);
        let tether = Tether::new(&place.project);
        let mut transom = place.command(&["exec", "--mode", mode, "go"]).spawn().unwrap();
        eventually("the command runs", || place.project.join("begun").exists());
        assert!(tether.is_held());
        transom.kill().unwrap();
        transom.wait().unwrap();
        eventually("its processes end", || !tether.is_held());
    }
}

#[test]
fn checkpoints_are_cleaned_up_only_when_the_user_agrees() {
    let server = running("echo new > file");
    let place = Place::new(&server, Wire::Chat);
    place.exec("go").ok();
    let stores = || sh(&place.home, "find . -name checkpoints");
    place.run(&["sessions", "clean", "--yes"]).ok();
    assert!(place.run(&["sessions", "clean", "--older-than", "0"]).stderr.contains("all checkpoints and caches"));
    assert!(!stores().is_empty());
    place.run(&["sessions", "clean", "--older-than", "0", "--yes"]).ok();
    assert!(stores().is_empty());
}
