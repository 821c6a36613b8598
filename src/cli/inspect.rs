//! `transom inspect`: lists every agent's sessions, and reports on one or compares two.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::tell;
use crate::config::{Config, Flags};
use crate::inspect::{self, Homes, Report, Row};
use crate::session::Sessions;
use crate::tui;

/// A smaller file is read before a progress bar could be seen.
const SLOW_BYTES: u64 = 32 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// A session of transom, Codex or Claude Code: its file, the start of its id, or `last`
    #[arg(value_name = "FILE|ID")]
    session: Option<PathBuf>,
    /// A second session, to compare with the first
    #[arg(value_name = "OTHER")]
    other: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Change a setting, such as `context.budget=150000` for the what-if
    #[arg(short = 'c', long = "config", value_name = "KEY=VALUE")]
    set: Vec<String>,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let config = Config::load(&Flags { set: arguments.set, ..Flags::default() })?;
    let homes = Homes::new(Sessions::new(&config.paths.data));
    let names = arguments.session.iter().chain(&arguments.other);
    let paths = names.map(|name| homes.find(name, &config.paths.project)).collect::<Result<Vec<_>>>()?;
    if !arguments.json && paths.len() < 2 && io::stdout().is_terminal() && io::stdin().is_terminal() {
        return tui::inspect::run(config, &homes, paths.first().map(PathBuf::as_path));
    }
    let reports = paths.iter().map(|path| report(path, &config)).collect::<Result<Vec<_>>>()?;
    let text = match (reports.as_slice(), arguments.json) {
        ([], json) => {
            let found = homes.list(&config.paths.project);
            if found.is_empty() {
                tell(&homes.none_found());
                return Ok(ExitCode::SUCCESS);
            }
            let objects = found.iter().map(|session| Ok(serde_json::to_string(session)? + "\n"));
            if json { objects.collect::<Result<String>>()? } else { plain(inspect::listing(&found, SystemTime::now())) }
        }
        ([one], true) => serde_json::to_string_pretty(one)? + "\n",
        (both, true) => serde_json::to_string_pretty(both)? + "\n",
        ([one], false) => plain(one.rows()),
        ([first, second, ..], false) => plain(inspect::comparison(first, second)),
    };
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn plain(rows: Vec<Row>) -> String {
    rows.into_iter().map(|row| row.text + "\n").collect()
}

fn report(path: &Path, config: &Config) -> Result<Report> {
    let slow = path.metadata().is_ok_and(|file| file.len() > SLOW_BYTES);
    let bar = if slow { ProgressBar::new(100) } else { ProgressBar::hidden() };
    bar.set_style(ProgressStyle::with_template("Reading {wide_bar} {percent}%")?);
    let session = inspect::load(path, &inspect::models(&config.catalogue), &mut |_, share| {
        bar.set_position((share * 100.0) as u64);
    });
    let report = session.map(|session| Report::new(&session, &config.settings.context));
    bar.finish_and_clear();
    report
}
