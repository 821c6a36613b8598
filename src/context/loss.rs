//! The loss check: the paths, identifiers and errors of a stretch, to compare with its summary.

use std::collections::HashMap;

use super::{Body, Effect, Item, ItemId, first_line};

const MOST: usize = 200;
const ERRORS_PER_RESULT: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FactKind {
    Error,
    Path,
    Identifier,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fact {
    pub kind: FactKind,
    pub text: String,
    /// The latest item that holds it.
    pub source: ItemId,
    weight: u32,
}

impl Fact {
    /// A file counts as mentioned by its name, and an error by half of its longer words.
    pub fn is_in(&self, summary: &str) -> bool {
        match self.kind {
            FactKind::Identifier => summary.contains(self.text.trim_end_matches("()")),
            FactKind::Path => summary.contains(self.text.rsplit('/').next().unwrap_or(&self.text)),
            FactKind::Error => {
                let words = self.text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.len() > 3);
                let (found, all) =
                    words.fold((0, 0), |(found, all), word| (found + summary.contains(word) as u32, all + 1));
                found * 2 > all || summary.contains(&self.text)
            }
        }
    }
}

fn is_error(line: &str) -> bool {
    let line = line.to_ascii_lowercase();
    ["error", "panicked", "failed", "exception", "fatal"].iter().any(|word| line.contains(word))
}

fn kind_of(word: &str) -> Option<FactKind> {
    let plain = word.chars().all(|c| c.is_alphanumeric() || "_-./:()".contains(c));
    let named =
        plain && (4..80).contains(&word.len()) && word.chars().any(char::is_alphabetic) && word.rfind('/') != Some(0);
    named.then(|| if word.contains('/') { FactKind::Path } else { FactKind::Identifier })
}

/// The facts in `items`, most important first. What the model changed or named outweighs what it only read.
pub fn facts<'a>(items: impl IntoIterator<Item = &'a Item>) -> Vec<Fact> {
    let mut found: HashMap<String, Fact> = HashMap::new();
    for item in items {
        let mut note = |kind: FactKind, text: String, weight: u32| {
            let fact = found.entry(text.clone()).or_insert(Fact { kind, text, source: item.id, weight: 0 });
            (fact.source, fact.weight) = (item.id, fact.weight + weight);
        };
        match &item.body {
            Body::Result(result) => {
                for effect in &result.effects {
                    match effect {
                        Effect::Read { path, .. } => note(FactKind::Path, path.display().to_string(), 1),
                        Effect::Changed { path, .. } => note(FactKind::Path, path.display().to_string(), 4),
                        _ => {}
                    }
                }
                let errors = result.text.lines().filter(|line| result.failed && is_error(line));
                errors.take(ERRORS_PER_RESULT).for_each(|line| note(FactKind::Error, first_line(line, 140), 3));
            }
            Body::Assistant(_) | Body::Reasoning(_) | Body::Summary(_) => {
                let text = match &item.body {
                    Body::Summary(summary) => summary.text.as_str().into(),
                    said => said.sent_text(),
                };
                let prose = text.lines().filter(|line| !line.trim_start().starts_with("```"));
                for quoted in prose.flat_map(|line| line.split('`').skip(1).step_by(2)) {
                    let quoted = super::citations_in(quoted).first().map_or(quoted, |(path, _)| path);
                    kind_of(quoted).into_iter().for_each(|kind| note(kind, quoted.to_owned(), 2));
                }
            }
            _ => {}
        }
    }
    let mut facts: Vec<Fact> = found.into_values().collect();
    facts.sort_by(|a, b| (b.weight, a.kind, b.source, &a.text).cmp(&(a.weight, b.kind, a.source, &b.text)));
    facts.truncate(MOST);
    facts
}
