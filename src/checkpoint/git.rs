//! Runs git on the checkpoint store, unmoved by the user's environment and hooks.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::Checkpoints;

/// The user's own config still applies, for its list of ignored files, apart from these.
const SETTINGS: [&str; 10] = [
    "core.autocrlf=false",
    "core.compression=1",
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "core.ignoreStat=false",
    "core.quotePath=false",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "index.skipHash=true",
];

#[derive(Debug, thiserror::Error)]
#[error("git failed: {0}")]
pub struct Failure(String);

pub struct Git(Command);

impl Checkpoints {
    /// Git on our store, with the project as its work tree.
    pub(super) fn git(&self, arguments: &[&str]) -> Git {
        self.users_git(arguments).with("GIT_DIR", &self.store).with("GIT_WORK_TREE", &self.project)
    }

    /// Git on the project's own repository. Only for questions.
    pub(super) fn users_git(&self, arguments: &[&str]) -> Git {
        let mut command = Command::new("git");
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"GIT_")) {
            command.env_remove(name);
        }
        command.current_dir(&self.project).args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(arguments);
        Git(command).with("GIT_DIR", &self.project.join(".git"))
    }
}

impl Git {
    pub fn with(mut self, variable: &str, path: &Path) -> Self {
        self.0.env(variable, path);
        self
    }

    pub fn paths(mut self, paths: &[PathBuf]) -> Self {
        self.0.args(paths);
        self
    }

    pub fn run(self) -> Result<Vec<u8>> {
        self.feed(&[])
    }

    pub fn line(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run()?).trim_end().to_owned())
    }

    pub fn feed(mut self, input: &[u8]) -> Result<Vec<u8>> {
        let piped = self.0.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().context("checkpoints need git, which could not be started")?;
        let stdin = child.stdin.take().filter(|_| !input.is_empty());
        let output = std::thread::scope(|scope| {
            if let Some(mut stdin) = stdin {
                scope.spawn(move || stdin.write_all(input));
            }
            child.wait_with_output()
        })?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        Err(Failure(String::from_utf8_lossy(&output.stderr).lines().take(3).collect::<Vec<_>>().join(" ")).into())
    }
}

/// The fields of output made with `-z`.
pub fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|field| !field.is_empty())
}

pub fn as_path(name: &[u8]) -> &Path {
    OsStr::from_bytes(name).as_ref()
}

/// Input for `-z --stdin`.
pub fn list(paths: &[PathBuf]) -> Vec<u8> {
    paths.iter().flat_map(|path| path.as_os_str().as_bytes().iter().chain(&[0])).copied().collect()
}
