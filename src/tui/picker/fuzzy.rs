//! Fuzzy matching, for every list that narrows as the user types.

use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher, Utf32Str};
use ratatui::style::Style;
use ratatui::text::Span;
use unicode_segmentation::UnicodeSegmentation;

use crate::tui::text::mark;

pub(crate) struct Fuzzy {
    pattern: Pattern,
    config: Config,
    /// Made at the first match, since it allocates a good deal.
    matcher: Option<Matcher>,
    scratch: Vec<char>,
}

impl Fuzzy {
    pub fn for_names() -> Fuzzy {
        let mut config = Config::DEFAULT;
        config.prefer_prefix = true;
        Fuzzy { pattern: Pattern::default(), config, matcher: None, scratch: Vec::new() }
    }

    pub fn for_paths() -> Fuzzy {
        Fuzzy { config: Config::DEFAULT.match_paths(), ..Fuzzy::for_names() }
    }

    /// Every word of `query` must match. No character is special, so a longer query never matches more.
    pub fn set_query(&mut self, query: &str) {
        self.pattern = Pattern::new(query, CaseMatching::Smart, Normalization::Smart, AtomKind::Fuzzy);
    }

    pub fn score(&mut self, text: &str) -> Option<u32> {
        if self.pattern.atoms.is_empty() {
            return Some(0);
        }
        let matcher = self.matcher.get_or_insert_with(|| Matcher::new(self.config.clone()));
        self.pattern.score(Utf32Str::new(text, &mut self.scratch), matcher)
    }

    /// `text` in `style`, with `matched` laid over the characters that match.
    pub fn spans(&mut self, text: &str, style: Style, matched: Style) -> Vec<Span<'static>> {
        let mut indices = Vec::new();
        if !self.pattern.atoms.is_empty() {
            let matcher = self.matcher.get_or_insert_with(|| Matcher::new(self.config.clone()));
            self.pattern.indices(Utf32Str::new(text, &mut self.scratch), matcher, &mut indices);
        }
        let graphemes = (0..).zip(text.grapheme_indices(true)).filter(|(index, _)| indices.contains(index));
        mark(&[Span::styled(text, style)], graphemes.map(|(_, (at, grapheme))| at..at + grapheme.len()), matched)
    }
}
