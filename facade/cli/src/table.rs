//! Aligned columns for people. Scripts use `--json`.

use std::fmt::{self, Display};

use anstyle::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

use crate::output;

pub(crate) struct Cell {
    text: String,
    style: Style,
}

impl Cell {
    pub(crate) fn new(text: impl Display) -> Self {
        Self::styled(text, Style::new())
    }

    pub(crate) fn styled(text: impl Display, style: Style) -> Self {
        Self { text: output::escape(text.to_string().as_bytes(), |_| false), style }
    }

    /// The start of a text that may be long, on one line.
    pub(crate) fn excerpt(text: &[u8], chars: usize) -> Self {
        Self::new(output::excerpt(text, chars))
    }

    /// A figure that the broker may not tell.
    pub(crate) fn figure(figure: Option<impl Display>) -> Self {
        figure.map_or(Self::new("unknown"), Self::new)
    }

    /// The same, in red if it is above zero.
    pub(crate) fn alarming(figure: Option<u64>) -> Self {
        let style = if figure > Some(0) { AnsiColor::Red.on_default() } else { Style::new() };
        Self { style, ..Self::figure(figure) }
    }
}

pub(crate) struct Table<const N: usize> {
    rows: Vec<[Cell; N]>,
    widths: [usize; N],
}

impl<const N: usize> Table<N> {
    pub(crate) fn new(headings: [&str; N]) -> Self {
        let mut table = Self { rows: Vec::new(), widths: [0; N] };
        table.push(headings.map(|heading| Cell::styled(heading, Style::new().bold())));
        table
    }

    pub(crate) fn push(&mut self, row: [Cell; N]) {
        for (width, cell) in self.widths.iter_mut().zip(&row) {
            *width = cell.text.width().max(*width);
        }
        self.rows.push(row);
    }

    /// Forgets the rows so far, headings included, so that later ones continue the same columns.
    pub(crate) fn clear(&mut self) {
        self.rows.clear();
    }
}

impl<const N: usize> Display for Table<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for row in &self.rows {
            let mut gap = 0;
            for (Cell { text, style }, width) in row.iter().zip(self.widths) {
                write!(f, "{}{style}{text}{style:#}", " ".repeat(gap))?;
                gap = width - text.width() + 2;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_under_wide_and_control_characters() {
        let mut table = Table::new(["ID", "TEXT"]);
        table.push([Cell::new("订单"), Cell::excerpt(b"one\ntwo three", 7)]);
        table.push([Cell::new("\x1b"), Cell::new("x")]);
        let plain = anstream::adapter::strip_str(&table.to_string()).to_string();
        assert_eq!(plain, "ID      TEXT\n订单    one two...\n\\u001b  x\n");
    }
}
