//! Large pastes, each of which stands in the composer as a short label until the message is sent.

use std::sync::Arc;

const MOST_LINES: usize = 10;
const MOST_BYTES: usize = 1000;
const OPENING: &str = "[paste ";

/// Labels with their texts. A chip is kept after its label is deleted, since an undo can bring that back.
#[derive(Clone, Default)]
pub(super) struct Chips(Vec<(Arc<str>, Arc<str>)>);

impl Chips {
    /// What to insert for `text`: itself, or a new chip's label.
    pub fn fold(&mut self, text: &str) -> String {
        let size = match text.lines().count() {
            lines if lines <= MOST_LINES && text.len() <= MOST_BYTES => return text.into(),
            0 | 1 => format!("{} characters", text.chars().count()),
            lines => format!("{lines} lines"),
        };
        let label = format!("{OPENING}{}: {size}]", self.0.len() + 1);
        self.0.push((label.as_str().into(), text.into()));
        label
    }

    pub fn labels(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(label, _)| &**label)
    }

    /// `text` with each label replaced, in one pass: a paste may itself hold something like a label.
    pub fn expand(&self, mut text: &str) -> String {
        let mut expanded = String::new();
        while let Some(at) = text.find(OPENING) {
            let chip = self.0.iter().find(|(label, _)| text[at..].starts_with(&**label));
            let (label, pasted) = chip.map_or((OPENING, OPENING), |(label, pasted)| (label, pasted));
            expanded.extend([&text[..at], pasted]);
            text = &text[at + label.len()..];
        }
        expanded + text
    }
}
