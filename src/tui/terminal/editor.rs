//! Runs the user's editor.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Opens `path` in `$VISUAL` or `$EDITOR`, and waits.
pub(super) fn run(path: &Path, line: Option<u64>) -> io::Result<()> {
    let set = |name: &str| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    let editor = set("VISUAL").or_else(|| set("EDITOR")).unwrap_or_else(|| "vi".into());
    let words = shlex::split(&editor).unwrap_or_default();
    let (program, options) = words.split_first().ok_or_else(|| failure(&editor, "has an unclosed quote"))?;
    // An absolute path can't be taken for an option or a command.
    let status = Command::new(program).args(options).args(place(program, std::path::absolute(path)?, line)).status();
    match status {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(failure(&editor, &format!("ended with {status}"))),
        Err(error) => Err(failure(&editor, &format!("did not start ({error}); set EDITOR to the one you use"))),
    }
}

fn failure(editor: &str, what: &str) -> io::Error {
    io::Error::other(format!("the editor `{editor}` {what}"))
}

/// The arguments that make `program` open a file at a line.
fn place(program: &str, mut path: PathBuf, line: Option<u64>) -> Vec<PathBuf> {
    let Some(line) = line else { return vec![path] };
    let before = match program.rsplit('/').next().unwrap_or(program) {
        "code" | "code-insiders" | "codium" | "cursor" => Some("--goto".into()),
        "subl" | "zed" | "hx" | "helix" => None,
        _ => return vec![format!("+{line}").into(), path],
    };
    path.as_mut_os_string().push(format!(":{line}"));
    before.into_iter().chain([path]).collect()
}
