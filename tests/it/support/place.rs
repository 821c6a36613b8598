//! A throwaway home and project, and the real binary pointed at them and at a test server.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;
use transom::provider::Wire;

use super::server::Server;
use super::terminal::Terminal;

pub const KEY: &str = "test-key-0123456789abcdef";

pub struct Place {
    pub root: TempDir,
    pub home: PathBuf,
    pub project: PathBuf,
    pub environment: Vec<(String, String)>,
}

/// How one run of the binary went.
#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, Some(0), "{self:#?}");
        self
    }

    /// The `--json` events of one type.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let events = self.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter(|event| event["type"] == kind).collect()
    }
}

impl Place {
    /// With no model set up. It is outside the temporary folder, which the sandbox leaves writable.
    pub fn bare() -> Self {
        let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let real = root.path().canonicalize().unwrap();
        let (home, project) = (real.join("home"), real.join("home/shop"));
        fs::create_dir_all(&project).unwrap();
        assert!(Command::new("git").args(["init", "-q", "-b", "main"]).arg(&project).status().unwrap().success());
        let place = Self { root, home: home.clone(), project, environment: Vec::new() };
        place
            .with("HOME", home.display())
            .with("TRANSOM_HOME", home.join("transom").display())
            .with("PATH", std::env::var("PATH").unwrap())
            .with("TERM", "xterm-256color")
            .with("LANG", "C.UTF-8")
    }

    pub fn new(server: &Server, wire: Wire) -> Self {
        Self::bare()
            .with("TRANSOM_BASE_URL", server.url())
            .with("TRANSOM_WIRE", wire)
            .with("TRANSOM_MODEL", "test-model")
            .with("TRANSOM_WINDOW", 272_000)
            .with("TRANSOM_API_KEY", KEY)
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.environment.retain(|(set, _)| set != name);
        self.environment.push((name.to_owned(), value.to_string()));
        self
    }

    /// `path` is relative to the project, or absolute.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.project.join(path)).unwrap()
    }

    /// A file in transom's own home, such as `config.toml`.
    pub fn own(&self, name: &str) -> PathBuf {
        self.home.join("transom").join(name)
    }

    /// The main journals, oldest first.
    pub fn journals(&self) -> Vec<PathBuf> {
        let listed = transom::session::Sessions::new(&self.own("")).list(None);
        listed.into_iter().rev().map(|session| session.store.journal).collect()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let installed = std::env::var_os("TRANSOM_TEST_BINARY");
        let mut command = Command::new(installed.unwrap_or(env!("CARGO_BIN_EXE_transom").into()));
        command
            .args(arguments)
            .current_dir(&self.project)
            .env_clear()
            .envs(self.environment.clone())
            .stdin(Stdio::null());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        self.command(arguments).output().unwrap().into()
    }

    /// The workbench, in a pseudo-terminal.
    pub fn open(&self, arguments: &[&str], columns: u16, rows: u16) -> Terminal {
        Terminal::spawn(&self.command(arguments), columns, rows)
    }

    pub fn wait_for_file(&self, path: &str) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !self.project.join(path).exists() {
            assert!(Instant::now() < deadline, "{path} never appeared");
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn exec(&self, prompt: &str) -> Ran {
        self.run(&["exec", prompt])
    }

    pub fn resume(&self, prompt: &str) -> Ran {
        self.run(&["exec", "--resume", "last", prompt])
    }
}

impl Terminal {
    /// Types a line and presses Enter.
    pub fn send(&mut self, line: &str) {
        self.type_text(line);
        self.keys("enter");
    }
}
