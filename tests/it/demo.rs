//! `transom demo`, played through as its replies tell the user to.

use std::fs;

use crate::support::place::Place;
use crate::support::terminal::Terminal;

fn start(place: &Place) -> Terminal {
    let scratch = place.home.join("tmp");
    fs::create_dir(&scratch).unwrap();
    Terminal::spawn(place.command(&["demo"]).env("TMPDIR", scratch), 140, 50)
}

/// Sends a message once the turn is over, so that it starts the next one.
fn say(terminal: &mut Terminal, text: &str) {
    terminal.wait_for("enter send");
    terminal.paste(text);
    terminal.keys("enter");
}

#[test]
fn the_demo_spills_explores_pins_fixes_and_compacts_and_leaves_nothing_behind() {
    let place = Place::bare();
    let mut terminal = start(&place);
    terminal.wait_for("This model is scripted");
    terminal.wait_for("Tell me to fix it");
    terminal.wait_for("enter send");
    for text in ["MB spilled", "Where is the charge's key made?", "When is a charge retried?"] {
        terminal.wait_for(text);
    }

    let (column, _) = terminal.find("Context").unwrap();
    let choose = |terminal: &mut Terminal, label: &str| {
        let in_pane = |line: &str| line.chars().skip(column.into()).collect::<String>().contains(label);
        let row = terminal.screen().lines().position(in_pane).unwrap();
        terminal.click(column + 10, row as u16);
    };
    choose(&mut terminal, "docs/gateway.md");
    terminal.keys("p");
    terminal.wait_for("⚑");
    terminal.keys("esc");

    say(&mut terminal, "Fix it");
    terminal.wait_for("Fixed in shop/checkout.py");
    say(&mut terminal, "/compact");
    terminal.wait_for("Refund the customers");
    terminal.wait_for_gone("writing…");
    terminal.keys("ctrl+s");
    say(&mut terminal, "Thanks");
    terminal.wait_for("That is the end of my script");
    say(&mut terminal, "/quit");

    assert!(terminal.wait_for_exit().success());
    assert!(!terminal.raw().contains("transom resume"));
    assert!(!place.own("").exists());
    assert_eq!(fs::read_dir(place.home.join("tmp")).unwrap().count(), 0);
}

#[test]
fn the_model_claims_no_result_that_it_did_not_get() {
    let place = Place::bare();
    place.write("bin/python3", "#!/bin/sh\nexit 127\n");
    let fake = place.project.join("bin/python3");
    fs::set_permissions(&fake, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", fake.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let place = place.with("PATH", path);
    let terminal = start(&place);
    terminal.wait_for("didn't end as my script expects");
    assert!(!terminal.screen().contains("It reproduces"));
}
