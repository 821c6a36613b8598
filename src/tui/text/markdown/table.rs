//! Fits a Markdown table to a width: columns that wrap or, where even those don't fit, a record for each row.

use pulldown_cmark::Alignment;
use ratatui::text::Span;

use crate::tui::text::wrap;
use crate::tui::text::wrap::spans_width;
use crate::tui::theme::Theme;

type Spans = Vec<Span<'static>>;

const GAP: &str = "  ";
const NARROWEST_COLUMN: usize = 8;

pub(super) struct Table {
    alignments: Vec<Alignment>,
    /// Row by row, the head first.
    cells: Vec<Spans>,
}

impl Table {
    pub fn new(alignments: Vec<Alignment>) -> Table {
        Table { alignments, cells: Vec::new() }
    }

    pub fn push(&mut self, cell: Spans) {
        self.cells.push(cell);
    }

    pub fn rows(&self, width: usize, theme: &Theme) -> Vec<Spans> {
        let Some(widths) = self.column_widths(width) else { return self.records(width, theme) };
        let rule = widths.iter().map(|&width| "─".repeat(width)).collect::<Vec<_>>().join(GAP);
        let records: Vec<Vec<Spans>> = self.cells.chunks(widths.len()).map(|row| self.record(row, &widths)).collect();
        // Once cells wrap, only a rule shows where one row ends.
        let ruled = records.iter().skip(1).any(|record| record.len() > 1);
        let mut rows = Vec::new();
        for (index, record) in records.into_iter().enumerate() {
            if index == 1 || index > 1 && ruled {
                rows.push(vec![Span::styled(rule.clone(), theme.border)]);
            }
            rows.extend(record);
        }
        rows
    }

    /// Narrow columns get what they need, and wide ones share the rest.
    fn column_widths(&self, width: usize) -> Option<Vec<usize>> {
        let count = self.alignments.len();
        let mut room = width.checked_sub(GAP.len() * count.checked_sub(1)?)?;
        let mut widths = vec![1; count];
        for (index, cell) in self.cells.iter().enumerate() {
            widths[index % count] = widths[index % count].max(spans_width(cell));
        }
        let mut narrowest_first: Vec<usize> = (0..count).collect();
        narrowest_first.sort_by_key(|&column| widths[column]);
        for (placed, column) in narrowest_first.into_iter().enumerate() {
            let share = room / (count - placed);
            if share < widths[column].min(NARROWEST_COLUMN) {
                return None;
            }
            widths[column] = widths[column].min(share);
            room -= widths[column];
        }
        Some(widths)
    }

    fn record(&self, cells: &[Spans], widths: &[usize]) -> Vec<Spans> {
        let wrapped: Vec<_> = cells.iter().zip(widths).map(|(cell, &width)| wrap(cell.clone().into(), width)).collect();
        let mut rows = vec![Spans::new(); wrapped.iter().map(Vec::len).max().unwrap_or(0)];
        for (column, lines) in wrapped.into_iter().enumerate() {
            let mut lines = lines.into_iter();
            for row in &mut rows {
                let text = lines.next().unwrap_or_default().spans;
                let spare = widths[column] - spans_width(&text);
                let before = match self.alignments[column] {
                    Alignment::Right => spare,
                    Alignment::Center => spare / 2,
                    Alignment::Left | Alignment::None => 0,
                };
                row.push(Span::raw(" ".repeat(before + if column > 0 { GAP.len() } else { 0 })));
                row.extend(text);
                row.push(Span::raw(" ".repeat(spare - before)));
            }
        }
        rows
    }

    fn records(&self, width: usize, theme: &Theme) -> Vec<Spans> {
        let count = self.alignments.len().max(1);
        let mut rows = Vec::new();
        for (index, cell) in self.cells.iter().enumerate().skip(count) {
            if index % count == 0 && index > count {
                rows.push(Spans::new());
            }
            let field = [&self.cells[index % count][..], &[Span::styled(": ", theme.dim)], cell].concat();
            rows.extend(wrap(field.into(), width).into_iter().map(|line| line.spans));
        }
        rows
    }
}
