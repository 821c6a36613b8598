//! Rows of text that fill the screen and scroll: the report, and the list of keys.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::inspect::{Row, Voice};
use crate::tui::chrome::{cut, frame, moved, padded, put_all};
use crate::tui::keymap::{Action, Keymap, Scope};
use crate::tui::text;
use crate::tui::theme::Theme;

pub struct Sheet {
    title: &'static str,
    rows: Vec<Row>,
    top: usize,
    /// The rows in view and the rows in all, at the last draw.
    extent: (u16, usize),
}

impl Sheet {
    pub fn new(title: &'static str, rows: Vec<Row>) -> Self {
        Self { title, rows, top: 0, extent: (0, 0) }
    }

    pub fn keys(keymap: &Keymap) -> Self {
        let unused = [Action::Left, Action::Right, Action::Select, Action::Palette, Action::Zoom];
        let mut bindings = keymap.bindings(Scope::Inspect);
        bindings.retain(|(action, _)| !unused.contains(action));
        for (scope, action) in [
            (Scope::Global, Action::NextPane),
            (Scope::Conversation, Action::ToggleExpand),
            (Scope::Context, Action::ShowRemoved),
            (Scope::Global, Action::Quit),
        ] {
            bindings.extend(keymap.key_for(scope, action).map(|key| (action, vec![key])));
        }
        let row = |(action, keys): (Action, Vec<String>)| Row {
            voice: Voice::Plain,
            text: format!("{:>18}  {}", keys.join(" "), action.describe()),
        };
        Self::new("Keys", bindings.into_iter().map(row).collect())
    }

    pub fn scroll(&mut self, action: Action) {
        let (height, count) = self.extent;
        let tops = count.saturating_sub(height.into()) + 1;
        self.top = moved(self.top, action, height.saturating_sub(1), tops).unwrap_or(self.top);
    }

    /// Tables are cut at the edge, and sentences wrap.
    pub fn draw(&mut self, area: Rect, buf: &mut Buffer, theme: &Theme) {
        let width = area.width.saturating_sub(4);
        let lines = self.rows.iter().flat_map(|row| {
            let style = match row.voice {
                Voice::Heading => theme.heading,
                Voice::Plain => theme.text,
                Voice::Quiet => theme.dim,
                Voice::Warning => theme.warning,
            };
            let span = Span::styled(row.text.as_str(), style);
            if row.text.trim_start().contains("  ") {
                vec![cut(vec![span], width.into()).into()]
            } else {
                text::wrap(span.into(), width)
            }
        });
        let lines: Vec<Line> = lines.collect();
        self.extent = (area.height.saturating_sub(2), lines.len());
        self.top = self.top.min(lines.len().saturating_sub(self.extent.0.into()));
        let more = if self.top + usize::from(self.extent.0) < lines.len() { "more below" } else { "" };
        let inside = padded(frame(area, buf, theme, self.title, more, true));
        put_all(buf, inside, &lines[self.top..]);
    }
}
