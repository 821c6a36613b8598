//! Turns text from users, models and tools into lines that are safe to draw and fit their width.
//!
//! Nothing that leaves this module holds a control character, other than the newlines that [`clean`] keeps.

mod ansi;
mod diff;
mod highlight;
mod markdown;
mod wrap;

use std::borrow::Cow;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

pub use ansi::ansi;
pub(crate) use diff::Diff;
pub use diff::diff;
pub(crate) use highlight::Code;
pub use highlight::{generation, set_waker};
pub use markdown::{CodeBlock, Markdown};
pub(crate) use wrap::{breaks, mark, split};
pub use wrap::{fit, width, wrap};

const TAB_STOP: usize = 4;

/// Makes text safe to draw without hiding any of it, so that a command shown for approval is the command that runs.
///
/// Colour codes go, tabs become spaces, CRLF becomes a newline, and any other control character becomes its symbol.
pub fn clean(text: &str) -> Cow<'_, str> {
    if !text.contains(|character| character != '\n' && is_unsafe(character)) {
        return Cow::Borrowed(text);
    }
    let mut cleaned = String::with_capacity(text.len());
    // The last place known to lie on a tab stop.
    let mut stop = 0;
    let mut rest = text;
    while let Some((at, character)) = rest.char_indices().find(|&(_, character)| is_unsafe(character)) {
        cleaned.push_str(&rest[..at]);
        rest = &rest[at + character.len_utf8()..];
        match character {
            '\n' => cleaned.push('\n'),
            '\t' => cleaned.push_str(padding_to_tab_stop(&cleaned[stop..])),
            '\r' if rest.is_empty() || rest.starts_with('\n') => {}
            '\x1b' if let Some(after) = after_colour_code(rest) => rest = after,
            '\0'..='\x1f' => cleaned.extend(char::from_u32(0x2400 + u32::from(character))),
            _ => cleaned.push(char::REPLACEMENT_CHARACTER),
        }
        if matches!(character, '\n' | '\t') {
            stop = cleaned.len();
        }
    }
    cleaned.push_str(rest);
    Cow::Owned(cleaned)
}

/// Draws `line` on row `row` of `area`, cut at its edge. A row outside the area is not drawn.
pub fn put(buf: &mut Buffer, area: Rect, row: u16, line: &Line) {
    let area = area.intersection(buf.area);
    if row >= area.height {
        return;
    }
    let (mut x, y) = (area.x, area.y + row);
    for span in line {
        let style = line.style.patch(span.style);
        // `Buffer::set_line` would do, but looking for graphemes in plain ASCII is much of a frame's time.
        for (grapheme, width) in wrap::cells(&span.content) {
            if width > usize::from(area.right() - x) {
                return;
            }
            if width > 0 && !grapheme.contains(char::is_control) {
                buf[(x, y)].set_symbol(grapheme).set_style(style);
                (x + 1..x + width as u16).for_each(|hidden| buf[(hidden, y)].reset());
                x += width as u16;
            }
        }
    }
}

/// Controls, and the marks that make a terminal break a line or reorder it.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn padding_to_tab_stop(since_stop: &str) -> &'static str {
    &"    "[width(since_stop) % TAB_STOP..]
}

fn after_colour_code(after_escape: &str) -> Option<&str> {
    after_escape.strip_prefix('[')?.trim_start_matches(|c: char| matches!(c, '0'..='9' | ';' | ':')).strip_prefix('m')
}

#[cfg(test)]
mod tests;
