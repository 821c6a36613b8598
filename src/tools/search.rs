//! The `grep` and `glob` tools, in process and on every core.
//!
//! Results are sorted by path, so the same search gives the same text, and memory is bounded however
//! many lines match.

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use globset::{GlobBuilder, GlobMatcher};
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use ignore::{DirEntry, WalkBuilder, WalkState};

use super::args::{Glob, Grep, GrepMode};
use super::paths::{self, Place};
use super::{CallContext, Outcome, Workspace, lock, output};
use crate::context::{estimate, plural};

const TIME_LIMIT: Duration = Duration::from_secs(30);
/// Without a mode, matches that take no more tokens than this come as lines, which saves a step.
const FEW_TOKENS: u32 = 800;
const LONGEST_LINE: usize = 300;
/// Matching lines are kept for the first files, up to this many bytes.
const KEPT_BYTES: usize = 4_000_000;
const LONGEST_SEARCHED_LINE: usize = 64_000_000;

/// A pattern without a slash matches names at any depth, and one that starts with `!` excludes.
struct Filter {
    matcher: GlobMatcher,
    negated: bool,
}

impl Filter {
    fn new(pattern: &str) -> Outcome<Self> {
        let (negated, pattern) = pattern.strip_prefix('!').map_or((false, pattern), |rest| (true, rest));
        let pattern = if pattern.contains('/') { pattern.trim_start_matches("./") } else { &format!("**/{pattern}") };
        let glob = GlobBuilder::new(pattern).literal_separator(true).build().map_err(|error| error.to_string())?;
        Ok(Self { matcher: glob.compile_matcher(), negated })
    }

    /// `inside` is a file's path from the folder searched, and `also` another way to write it.
    fn accepts(&self, inside: &Path, also: Option<&Path>) -> bool {
        // To exclude a folder is to exclude what it holds.
        let names = inside.ancestors().take(if self.negated { usize::MAX } else { 1 });
        names.chain(also).any(|name| self.matcher.is_match(name)) != self.negated
    }
}

/// Shows each file under `root` that git wouldn't ignore to a visitor, one for each thread.
/// Returns a note if it had to stop early.
fn walk<V: FnMut(&Path) + Send>(root: &Place, context: &CallContext, visitor: impl Fn() -> V) -> Outcome<String> {
    match root.real.metadata() {
        Ok(metadata) if metadata.is_dir() || metadata.is_file() => {}
        Ok(_) => return Err(format!("{root} is not a file or a folder.")),
        Err(_) => return Err(paths::missing(root)),
    }
    let deadline = Instant::now() + TIME_LIMIT;
    let mut builder = WalkBuilder::new(&root.real);
    // Rules from above a repository, such as `*` in a home folder's own, don't reach into it.
    builder.require_git(root.real.ancestors().any(|folder| folder.join(".git").exists()));
    builder.hidden(false).filter_entry(|entry| entry.file_name() != ".git");
    let is_file = |entry: &DirEntry| entry.file_type().is_some_and(|kind| kind.is_file());
    let is_content = |entry: DirEntry| is_file(&entry) && !entry.file_name().as_encoded_bytes().starts_with(b".");
    let must_stop = || context.cancel.is_cancelled() || Instant::now() > deadline;
    // Whoever names a folder whose content is all ignored, such as a virtual environment, means to search it.
    if !builder.build().flatten().take_while(|_| !must_stop()).any(is_content) {
        builder.standard_filters(false);
    }
    builder.build_parallel().run(|| {
        let mut visit = visitor();
        Box::new(move |entry| {
            if must_stop() {
                return WalkState::Quit;
            }
            if let Some(entry) = entry.ok().filter(is_file) {
                visit(entry.path());
            }
            WalkState::Continue
        })
    });
    if context.cancel.is_cancelled() {
        Err("Interrupted.".into())
    } else if Instant::now() > deadline {
        Ok(format!("[Stopped after {} s, so this is partial. Give a narrower path.]\n", TIME_LIMIT.as_secs()))
    } else {
        Ok(String::new())
    }
}

pub fn glob(workspace: &Workspace, args: &Glob, context: &CallContext) -> Outcome {
    // The walk starts at the pattern's fixed folders, which may be absolute or ignored.
    let is_fixed = |part: &Component| !part.as_os_str().to_string_lossy().contains(['*', '?', '[', '{', '!']);
    let pattern = Path::new(&args.pattern);
    let fixed: PathBuf = pattern.parent().into_iter().flat_map(Path::components).take_while(is_fixed).collect();
    let rest = pattern.strip_prefix(&fixed).unwrap_or(pattern).to_string_lossy();
    let filter = Filter::new(&if fixed.as_os_str().is_empty() { rest.into_owned() } else { format!("./{rest}") })?;
    let root = workspace.place(Path::new(args.path.as_deref().unwrap_or_default()).join(fixed));

    let found = Mutex::new(Vec::new());
    let mut text = walk(&root, context, || {
        |path: &Path| {
            if filter.accepts(path.strip_prefix(&root.real).unwrap_or(path), None) {
                lock(&found).push(format!("{}\n", workspace.shown(path).display()));
            }
        }
    })?;
    let mut found = lock(&found);
    found.sort_unstable();
    text.extend(found.iter().map(String::as_str));
    if found.is_empty() {
        text += "No files match. Ignored files are skipped unless path names their folder.";
    }
    Ok(output::bound(text, context.bounds.whole, context).with_outcome(plural(found.len(), "file")))
}

/// The matches in one file.
#[derive(Default)]
struct Hits {
    count: usize,
    lines: String,
}

struct Collector<'a> {
    matcher: &'a RegexMatcher,
    context: &'a CallContext,
    hits: Hits,
    room: usize,
    /// One match is all that is wanted.
    first_only: bool,
}

impl Collector<'_> {
    fn add(&mut self, number: Option<u64>, mark: char, line: &[u8]) {
        if self.hits.lines.len() >= self.room {
            return;
        }
        let line = line.trim_ascii_end();
        let found = (line.len() > LONGEST_LINE).then(|| self.matcher.find(line).ok().flatten()).flatten();
        let start = found.map_or(0, |found| found.start().saturating_sub(LONGEST_LINE / 3));
        let end = line.len().min(start + LONGEST_LINE);
        let [before, after] = [start > 0, end < line.len()].map(|cut| if cut { "…" } else { "" });
        let text = String::from_utf8_lossy(&line[start..end]);
        self.hits.lines += &format!("{}{mark}{before}{text}{after}\n", number.unwrap_or_default());
    }
}

impl Sink for Collector<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        self.hits.count += 1;
        self.add(found.line_number(), ':', found.bytes());
        Ok(!self.first_only && (!self.hits.count.is_multiple_of(4096) || !self.context.cancel.is_cancelled()))
    }

    fn context(&mut self, _: &Searcher, near: &SinkContext<'_>) -> io::Result<bool> {
        self.add(near.line_number(), '-', near.bytes());
        Ok(true)
    }
}

#[derive(Default)]
struct Found {
    counts: Vec<(String, usize)>,
    lines: BTreeMap<String, String>,
    bytes: usize,
    /// Lines were dropped, from this file on.
    cut_at: Option<String>,
    /// Files that weren't searched, and why.
    skipped: Vec<String>,
}

impl Found {
    fn add(&mut self, path: String, hits: Hits) {
        self.counts.push((path.clone(), hits.count));
        if !hits.lines.is_empty() && self.cut_at.as_ref().is_none_or(|cut| path < *cut) {
            self.bytes += hits.lines.len();
            self.lines.insert(path, hits.lines);
        }
        while self.bytes > KEPT_BYTES && self.lines.len() > 1 {
            let Some((path, lines)) = self.lines.pop_last() else { break };
            self.bytes -= lines.len();
            self.cut_at = Some(path);
        }
    }
}

pub fn grep(workspace: &Workspace, root: &Place, args: &Grep, context: &CallContext) -> Outcome {
    let matcher = RegexMatcherBuilder::new()
        .case_insensitive(args.ignore_case.unwrap_or_default())
        .multi_line(true)
        .crlf(true)
        .build(&args.pattern)
        .map_err(|error| format!("{error}\nEscape ( [ {{ . * + ? | with a backslash to match them as text."))?;
    let filter = args.glob.as_deref().filter(|glob| !glob.is_empty()).map(Filter::new).transpose()?;
    let around = args.context.max(args.before).max(args.after).unwrap_or_default().min(100);
    let mode = args.mode.or((around > 0 || root.real.is_file()).then_some(GrepMode::Lines));
    let room = match mode {
        Some(GrepMode::Lines) => KEPT_BYTES,
        None => FEW_TOKENS as usize * 24,
        Some(_) => 0,
    };
    let layout = workspace.sandbox.layout();
    let found = Mutex::new(Found::default());
    let (searched, too_many) = (&AtomicBool::new(false), &AtomicBool::new(false));
    let mut text = walk(root, context, || {
        let mut searcher = SearcherBuilder::new()
            .binary_detection(BinaryDetection::quit(0))
            .line_terminator(grep_matcher::LineTerminator::crlf())
            .heap_limit(Some(LONGEST_SEARCHED_LINE))
            .line_number(room > 0)
            .before_context(around)
            .after_context(around)
            .build();
        let (matcher, filter, found) = (matcher.clone(), &filter, &found);
        move |path: &Path| {
            let named = path == root.real;
            // Models write the pattern from the folder searched or from the working folder.
            let accepts = |filter: &Filter| {
                filter.accepts(path.strip_prefix(&root.real).unwrap_or(path), Some(workspace.shown(path)))
            };
            if !named && !filter.as_ref().is_none_or(accepts) {
                return;
            }
            searched.store(true, Relaxed);
            let shown = || workspace.shown(path).display().to_string();
            if named {
                // A stray zero byte in a log or a spill mustn't end the search.
                searcher.set_binary_detection(BinaryDetection::none());
            } else if layout.is_secret(path) || layout.is_keys(path) {
                return lock(found).skipped.push(format!("{} (may hold secrets)", shown()));
            }
            let (room, first_only) = (if too_many.load(Relaxed) { 0 } else { room }, mode == Some(GrepMode::Files));
            let mut collector = Collector { matcher: &matcher, context, hits: Hits::default(), room, first_only };
            match searcher.search_path(&matcher, path, &mut collector) {
                Err(error) => lock(found).skipped.push(format!("{} ({error})", shown())),
                Ok(()) if collector.hits.count > 0 => {
                    let (name, mut found) = (shown(), lock(found));
                    found.add(name, collector.hits);
                    too_many.fetch_or(mode.is_none() && found.bytes >= room, Relaxed);
                }
                Ok(()) => {}
            }
        }
    })?;

    let mut found = lock(&found);
    found.counts.sort_unstable();
    found.skipped.sort_unstable();
    let (files, total) = (plural(found.counts.len(), "file"), found.counts.iter().map(|(_, count)| count).sum());
    let lines: String = found.lines.iter().map(|(path, lines)| format!("{path}\n{lines}")).collect();
    let counts = || found.counts.iter().map(|(path, count)| format!("{path}:{count}\n")).collect::<String>();
    text += &match mode {
        _ if filter.is_some() && !searched.load(Relaxed) => {
            "No file fits the glob, so nothing was searched. Write it like *.{ts,tsx} or src/**.\n".into()
        }
        _ if total == 0 => "No matches.\n".into(),
        Some(GrepMode::Files) => found.counts.iter().map(|(path, _)| format!("{path}\n")).collect(),
        Some(GrepMode::Count) => counts(),
        Some(GrepMode::Lines) if found.cut_at.is_some() || found.bytes >= KEPT_BYTES => {
            format!("{lines}[Only the first of {total} lines in {files} are kept. Narrow the pattern, path or glob.]\n")
        }
        Some(GrepMode::Lines) => lines,
        None if lines.len() < room && estimate(&lines) <= FEW_TOKENS => lines,
        None => format!("{}[{} in {files}. To see them, use mode=\"lines\".]\n", counts(), plural(total, "line")),
    };
    if let Some(first) = found.skipped.first() {
        let more =
            if found.skipped.len() > 1 { format!(" and {} more", found.skipped.len() - 1) } else { String::new() };
        text += &format!("[Not searched: {first}{more}.]\n");
    }
    let outcome = if total == 0 { "no matches".into() } else { files };
    Ok(output::bound(workspace.redact(&text).into_owned(), context.bounds.whole, context).with_outcome(outcome))
}
