//! What the widgets' tests share.

use std::time::{Duration, Instant};

use crossterm::event::{KeyCode, KeyEvent};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ratatui::buffer::{Buffer, CellWidth};
use ratatui::layout::Rect;

use super::theme::{Depth, Theme};

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() }
}

pub fn theme() -> Theme {
    static THEME: std::sync::OnceLock<Theme> = std::sync::OnceLock::new();
    THEME.get_or_init(|| Theme::built_in("dark", Depth::True).unwrap()).clone()
}

pub fn keys(text: &str) -> impl Iterator<Item = KeyEvent> {
    text.chars().map(|character| KeyCode::Char(character).into())
}

/// Up to `most` of `pieces`, run together.
pub fn text_from(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(pieces), 0..most).prop_map(|pieces| pieces.concat())
}

/// Words of several scripts among controls and escape sequences.
pub fn awkward_text() -> impl Strategy<Value = String> {
    const WORDS: &[&str] = &[
        "a",
        "word",
        "averyveryverylongword",
        " ",
        "  ",
        "\n",
        "\r\n",
        "\r",
        "\t",
        "漢字",
        "，",
        "e\u{301}",
        "\u{301}",
        "👩‍👩‍👧",
        "❤\u{fe0f}",
        "ｶﾞ",
        "\x1b",
        "\x1b[31m",
        "\x1b[2J",
        "\x1b]0;title\x07",
        "\x08",
        "\0",
        "\u{9b}",
        "\u{202e}",
    ];
    text_from(WORDS, 30)
}

/// The rows that `draw` makes of an area. It must leave everything around the area alone, and draw no control.
pub fn drawn(width: u16, height: u16, draw: impl FnOnce(Rect, &mut Buffer, &Theme)) -> String {
    let (area, mut buf) = (Rect::new(2, 1, width, height), Buffer::empty(Rect::new(0, 0, width + 4, height + 2)));
    draw(area, &mut buf, &theme());
    for position in buf.area.positions() {
        assert!(!buf[position].symbol().contains(char::is_control));
        assert!(area.contains(position) || buf[position] == Default::default(), "drew at {position}, outside {area}");
    }
    let row = |y: u16| {
        let (mut row, mut x) = (String::new(), area.x);
        while x < area.right() {
            row.push_str(buf[(x, y)].symbol());
            x += buf[(x, y)].symbol().cell_width().max(1);
        }
        row.trim_end().to_string()
    };
    (area.y..area.bottom()).map(row).collect::<Vec<_>>().join("\n")
}

#[track_caller]
pub fn eventually(mut happened: impl FnMut() -> bool) {
    let due = Instant::now() + Duration::from_secs(30);
    while !happened() {
        assert!(Instant::now() < due, "gave up waiting");
        std::thread::sleep(Duration::from_millis(5));
    }
}
