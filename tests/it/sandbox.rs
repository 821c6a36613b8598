//! Modes, approvals and the sandbox, on scratch folders and servers of the tests' own.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use transom::tools::{Answer, Detail, Mode, Toolbox};

use crate::tools_bench::{Bench, KEY, NEW_REPOSITORY, run, sh};

/// Whether this machine gives the whole sandbox. Tests of what a lesser one lacks are skipped there.
fn is_whole(bench: &Bench) -> bool {
    bench.shell("true");
    bench.workspace.unprotected().inspect(|shortfall| eprintln!("skipped: {shortfall}")).is_none()
}

#[track_caller]
fn blocked(bench: &Bench, command: &str) {
    bench.fails("shell", json!({"command": command}), "[exit ");
}

#[test]
fn commands_write_only_in_the_project_and_the_temporary_folder() {
    let bench = Bench::with(Mode::Auto, |setup, _| {
        sh(&setup.project, "mkdir ../extra; echo kept > ../outside; ln -s ../outside link");
        setup.settings.writable.push("../extra".into());
    });
    bench.shell("mkdir a && touch a/b ../extra/c $TMPDIR/d && mv a/b . && mktemp && echo >/dev/null");
    bench.ok("write", json!({"path": "$TMPDIR/e", "content": "shared\n"}));
    assert_eq!(bench.shell("cat $TMPDIR/e"), "shared\n");
    bench.fails("shell", json!({"command": "touch ../new"}), "call again with unsandboxed_reason");
    for command in ["echo x > link", "rm ../outside", "mv ../outside .", "touch ../home/config.toml"] {
        blocked(&bench, command);
    }
    for path in ["link", "../new", "a/../../new"] {
        bench.fails("write", json!({"path": path, "content": ""}), if path == "link" { "Read it" } else { "outside" });
    }
    bench.fails("edit", json!({"path": "link", "old_string": "kept", "new_string": ""}), "outside the project");
    assert_eq!(sh(&bench.root, "cat outside; ls | xargs"), "kept\nextra home outside project\n");
}

#[test]
fn git_works_but_its_hooks_and_config_cannot_change() {
    let bench = Bench::new(Mode::Auto);
    sh(&bench.project, &format!("{NEW_REPOSITORY}; mkdir -p .git/hooks .transom"));
    if !is_whole(&bench) {
        return;
    }
    bench.shell("echo a > a && git add a && git commit -qm one && git switch -qc b && echo b > a && git stash -q");
    // Saving the config from outside replaces the file that was guarded.
    sh(&bench.project, "git config some.thing 1; mkdir shared-hooks; git config core.hooksPath shared-hooks");
    for command in [
        "touch .git/hooks/pre-commit",
        "touch shared-hooks/pre-commit",
        "git config core.pager x",
        "echo >> .git/config",
        "mv .git other",
        "touch .transom/config.toml",
    ] {
        blocked(&bench, command);
    }
    // Git says that it has set up the tracking, and exits with 0.
    assert!(bench.shell("git branch --track c b; true").contains("unsandboxed_reason"));
    assert!(bench.shell("echo elsewhere > .git/commondir").contains("renamed") && !bench.has(".git/commondir"));
    for path in [".git/hooks/pre-commit", ".transom/config.toml", "sub/.git/config"] {
        bench.fails("write", json!({"path": path, "content": "x"}), "outside the sandbox");
    }
}

#[test]
fn a_worktree_can_commit() {
    let bench = Bench::with(Mode::Auto, |setup, _| {
        let script = format!("mkdir ../main; cd ../main; {NEW_REPOSITORY}; git commit -q --allow-empty -m one");
        sh(&setup.project, &format!("{script}; git worktree add -q ../project"));
    });
    bench.shell("touch a && git add a && git commit -qm two");
    blocked(&bench, "touch ../main/a");
    if is_whole(&bench) {
        blocked(&bench, "echo 'gitdir: elsewhere' > .git");
        blocked(&bench, "git config core.pager x");
    }
}

#[test]
fn stored_keys_are_out_of_reach_even_inside_the_project() {
    let bench = Bench::with(Mode::Auto, |setup, _| setup.project = setup.project.parent().unwrap().into());
    bench.shell("true");
    fs::write(bench.home.join("keys.toml"), format!("other = \"stored-secret\"\nused = \"{KEY}\"")).unwrap();
    bench.fails("read", json!({"path": "../home/keys.toml"}), "provider keys");
    bench.fails("grep", json!({"pattern": "no such text", "path": "/proc/self/environ"}), "provider keys");
    assert!(!bench.ok("grep", json!({"pattern": "stored", "path": ".."})).contains("stored-secret"));
    assert!(!bench.run("shell", json!({"command": "cat ../home/keys*"})).text.contains("stored-secret"));
    transom::checkpoint::Checkpoints::new(&bench.root, &bench.home).take().unwrap();
    blocked(&bench, "cat ../home/projects/*/checkpoints/HEAD");
    if is_whole(&bench) {
        blocked(&bench, "touch ../home/config.toml");
        blocked(&bench, "mv ../home ../moved");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn outside_servers_are_reached_only_once_the_network_is_allowed() {
    let bench = Bench::new(Mode::Auto);
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!("echo hello >/dev/tcp/127.0.0.1/{}", server.local_addr().unwrap().port());
    bench.fails("shell", json!({"command": connect}), "The sandbox blocks the network");
    bench.workspace.allow_network(true).unwrap();
    bench.shell(&connect);
    blocked(&bench, "touch ../new");
}

#[test]
#[cfg(target_os = "linux")]
fn commands_reach_their_own_servers_and_no_outside_socket() {
    let outside = tempfile::tempdir().unwrap();
    let socket = outside.path().join("socket");
    let _server = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    let bench = Bench::new(Mode::Auto);
    if !is_whole(&bench) || sh(&bench.project, "command -v perl || true").is_empty() {
        return;
    }
    let perl = |code: &str| format!("perl -MIO::Socket -e '{code}'");
    let serve = r#"@s = (IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 5),
        IO::Socket::UNIX->new(Local => "own", Listen => 5)); sleep 100"#;
    bench.ok("shell", json!({"command": perl(serve), "background": true}));
    bench.shell("until [ -e own ]; do sleep 0.02; done; echo hello >/dev/tcp/127.0.0.1/8000");
    bench.shell(&perl(r#"IO::Socket::UNIX->new("own") or die $!"#));
    blocked(&bench, &perl(&format!("IO::Socket::UNIX->new({socket:?}) or die $!")));
}

#[test]
fn read_only_mode_and_explorers_change_nothing() {
    let bench = Bench::new(Mode::Full);
    bench.write("a", "kept\n");
    let explorer = Toolbox::new(bench.workspace.clone(), true);
    for (tools, mode) in [(&explorer, Mode::Full), (&bench.tools, Mode::ReadOnly)] {
        bench.workspace.set_mode(mode);
        for (tool, arguments) in [
            ("write", json!({"path": "b", "content": ""})),
            ("shell", json!({"command": "rm a"})),
            ("shell", json!({"command": "rm a", "unsandboxed_reason": "please"})),
        ] {
            assert!(run(tools, tool, arguments, bench.context()).failed);
        }
        let sorted = run(tools, "shell", json!({"command": "cp a $TMPDIR/b && cat $TMPDIR/b"}), bench.context());
        assert_eq!(sorted.text, "kept\n");
    }
    assert!(bench.has("a") && !bench.has("b") && bench.asked() == 0);
}

#[test]
fn ask_mode_shows_the_diff_or_command_and_remembers_rules() {
    let bench = Bench::new(Mode::Ask);
    bench.shell("ls");
    bench.answer(Answer::Deny("use tabs".into()));
    bench.fails("write", json!({"path": "a", "content": "new\n"}), "saying: use tabs");
    assert!(matches!(&bench.questions.lock().unwrap()[0].detail, Detail::Diff(diff) if diff.contains("+new")));
    bench.answer(Answer::Once);
    bench.ok("write", json!({"path": "a", "content": "new\n"}));

    bench.answer(Answer::Always);
    bench.shell("touch b");
    bench.shell("ls && touch b");
    assert_eq!((bench.asked(), bench.workspace.rules()), (3, vec!["run touch b".into()]));
    bench.fails("shell", json!({"command": "touch b; rm a"}), "nobody to ask");
    bench.fails("shell", json!({"command": "touch b", "workdir": ".."}), "nobody to ask");
    bench.fails("shell", json!({"command": "touch b", "unsandboxed_reason": "x"}), "nobody to ask");

    let again = Bench::with(Mode::Ask, |setup, _| {
        (setup.project, setup.data_dir) = (bench.project.clone(), bench.home.clone())
    });
    again.workspace.forget_rule(&again.workspace.rules()[0]).unwrap();
    bench.fails("shell", json!({"command": "touch b"}), "nobody to ask");
}

#[test]
fn leaving_the_sandbox_and_reading_secrets_ask_first() {
    let bench = Bench::new(Mode::Auto);
    let leave = json!({"command": "touch ../new", "unsandboxed_reason": "It lives outside"});
    bench.fails("shell", leave.clone(), "nobody to ask");
    assert!(!bench.has("../new"));
    bench.answer(Answer::Once);
    bench.ok("shell", leave);
    assert!(bench.has("../new") && bench.questions.lock().unwrap()[1].why.contains("It lives outside"));

    sh(&bench.project, "echo TOKEN=hush > .env; echo TOKEN= > .env.example; ln -s .env settings");
    for path in [".env", "settings"] {
        bench.fails("read", json!({"path": path}), "secrets");
        bench.fails("grep", json!({"pattern": "T", "path": path}), "secrets");
        bench.fails("edit", json!({"path": path, "old_string": "TOKEN=hus!", "new_string": ""}), "secrets");
        bench.fails("shell", json!({"command": format!("echo $(cat {path})")}), "secrets");
    }
    bench.fails("shell", json!({"command": "cat .env*"}), "secrets");
    let found = bench.ok("grep", json!({"pattern": "TOKEN"}));
    assert_eq!(found, ".env.example\n1:TOKEN=\n[Not searched: .env (may hold secrets).]\n");
    bench.answer(Answer::Always);
    bench.ok("read", json!({"path": ".env"}));
    assert_eq!(bench.shell("cat .env"), "TOKEN=hush\n");
}

/// A bench whose helper is started by `script`, in which `$transom` is the real one.
fn wrapped(mode: Mode, script: &str) -> Bench {
    Bench::with(mode, |setup, helper| {
        let wrapper = setup.data_dir.join("wrapper");
        // A child writes it, so that no other test's fork holds it open when it is run.
        fs::write(wrapper.with_extension("txt"), format!("#!/bin/bash\ntransom={helper:?}\n{script}\n")).unwrap();
        sh(&setup.data_dir, "cp wrapper.txt wrapper");
        fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
        *helper = wrapper;
    })
}

#[test]
#[cfg(target_os = "linux")]
fn without_namespaces_landlock_holds_and_the_gap_is_stated() {
    if !is_whole(&Bench::new(Mode::Auto)) || sh("/".as_ref(), "unshare -U echo yes || true").is_empty() {
        return;
    }
    // A user with no mapping may make no further namespaces.
    let bench = wrapped(Mode::Auto, r#"exec unshare -U "$transom" "$@""#);
    fs::write(bench.home.join("keys.toml"), "stored-secret").unwrap();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    bench.shell("touch a && cat a && echo >/dev/stderr");
    assert!(bench.workspace.unprotected().unwrap().contains("git's hooks"));
    blocked(&bench, "touch ../new");
    blocked(&bench, "cat ../home/keys*");
    blocked(&bench, &format!("echo >/dev/tcp/127.0.0.1/{}", server.local_addr().unwrap().port()));
}

#[test]
#[cfg(target_os = "linux")]
fn without_any_sandbox_commands_ask() {
    // The first two starts are the two ways to confine.
    let bench = wrapped(Mode::Auto, r#"echo >> "$0.starts"; [ $(wc -l < "$0.starts") -gt 2 ] && exec "$transom" "$@""#);
    bench.shell("ls");
    assert!(bench.workspace.unprotected().unwrap().contains("no sandbox"));
    bench.fails("shell", json!({"command": "touch a"}), "There is no sandbox here");
    bench.answer(Answer::Once);
    bench.shell("touch a");
}
