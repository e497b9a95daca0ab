//! The page of one group: its oldest messages, and its dead letters by error.

use anymq::{ErrorCount, ErrorSummary, GroupId, GroupInfo, QueueMessage};
use ratatui::{
    Frame,
    crossterm::event::KeyCode,
    layout::{Constraint, Layout, Rect},
    style::{Style, Stylize},
    text::Line,
    widgets::{Block, Borders, HighlightSpacing, Paragraph, Row, Table, TableState, Wrap},
};

use super::format::{self, or_unknown};
use crate::output::{count, excerpt};

/// More than a line of most screens.
const LINE_CHARS: usize = 300;

pub(super) enum Action {
    Peek,
    /// The letters of this error, or all.
    Redrive(Option<String>),
    Close,
    Quit,
}

/// Something that is asked of the broker.
pub(super) enum Load<T> {
    /// Not asked for, since that has this side effect.
    Withheld(&'static str),
    Pending,
    Ready(T),
    Failed(String),
}

impl<T> From<anymq::Result<T>> for Load<T> {
    fn from(outcome: anymq::Result<T>) -> Self {
        outcome.map_or_else(|error| Self::Failed(error.to_string()), Self::Ready)
    }
}

impl<T> Load<T> {
    /// Draws a titled box. Gives the value with the room for it, or else draws why there is none.
    fn draw_box(&self, frame: &mut Frame<'_>, area: Rect, title: &str) -> Option<(&T, Rect)> {
        let block = Block::new().borders(Borders::TOP).title(format!("{title} ").bold());
        let inner = block.inner(area);
        frame.render_widget(block, area);
        let text = match self {
            Self::Ready(value) => return Some((value, inner)),
            Self::Withheld(side_effect) => format!("{side_effect}. Press p to look all the same."),
            Self::Pending => "reading...".into(),
            Self::Failed(why) => excerpt(why.as_bytes(), LINE_CHARS),
        };
        frame.render_widget(Paragraph::new(text).wrap(Wrap { trim: true }), inner);
        None
    }
}

enum Mode {
    Looking,
    /// Whether to redrive so many letters: those of one error, or all.
    Asking(u64, Option<String>),
    Redriving,
    /// How the redrive has ended.
    Telling(String),
}

pub(super) struct Details {
    pub(super) id: GroupId,
    pub(super) waiting: Load<Vec<QueueMessage>>,
    pub(super) letters: Load<ErrorSummary>,
    errors: TableState,
    mode: Mode,
}

impl Details {
    pub(super) fn new(id: GroupId, side_effect_of_peek: Option<&'static str>) -> Self {
        Self {
            id,
            waiting: side_effect_of_peek.map_or(Load::Pending, Load::Withheld),
            letters: Load::Pending,
            errors: TableState::default(),
            mode: Mode::Looking,
        }
    }

    pub(super) fn end_redrive(&mut self, outcome: String) {
        self.mode = Mode::Telling(outcome);
    }

    pub(super) fn press(&mut self, key: KeyCode) -> Option<Action> {
        match (std::mem::replace(&mut self.mode, Mode::Looking), key) {
            (Mode::Asking(_, error), KeyCode::Char('y')) => {
                (self.mode, self.letters) = (Mode::Redriving, Load::Pending);
                return Some(Action::Redrive(error));
            }
            (Mode::Asking(..), _) => {}
            (Mode::Redriving, _) => self.mode = Mode::Redriving,
            (_, KeyCode::Char('q')) => return Some(Action::Quit),
            (_, KeyCode::Esc | KeyCode::Backspace | KeyCode::Left) => return Some(Action::Close),
            (_, KeyCode::Up | KeyCode::Char('k')) => self.errors.select_previous(),
            (_, KeyCode::Down | KeyCode::Char('j')) => self.errors.select_next(),
            (_, KeyCode::Char('p')) if !matches!(self.waiting, Load::Pending) => {
                self.waiting = Load::Pending;
                return Some(Action::Peek);
            }
            (_, KeyCode::Char('r')) => {
                if let Some(error) = self.chosen_error() {
                    self.mode = Mode::Asking(error.count(), Some(error.error_msg().into()));
                }
            }
            (_, KeyCode::Char('R')) => {
                if let Load::Ready(summary) = &self.letters {
                    self.mode = Mode::Asking(summary.total(), None);
                }
            }
            _ => {}
        }
        None
    }

    fn chosen_error(&self) -> Option<&ErrorCount> {
        let Load::Ready(summary) = &self.letters else { return None };
        summary.errors().get(self.errors.selected()?)
    }

    /// The group has no `figures` once it is removed.
    pub(super) fn draw(&mut self, frame: &mut Frame<'_>, figures: Option<&GroupInfo>) {
        let [title_area, waiting_area, letters_area, keys_area] = Layout::vertical([
            Constraint::Length(2),
            Constraint::Fill(1),
            Constraint::Fill(1),
            Constraint::Length(2),
        ])
        .areas(frame.area());
        let name = Line::from(format!("{} {}", self.id.topic(), self.id.group())).bold();
        let figures = Line::from(figures.map_or("the group is gone".into(), figures_line));
        frame.render_widget(Paragraph::new(vec![name, figures]), title_area);

        if let Some((messages, area)) = self.waiting.draw_box(frame, waiting_area, "Oldest waiting messages")
        {
            frame.render_widget(waiting_table(messages), area);
        }
        if let Some((summary, area)) = self.letters.draw_box(frame, letters_area, "Dead letters by error") {
            self.errors.select(self.errors.selected().or(Some(0)));
            frame.render_stateful_widget(errors_table(summary), area, &mut self.errors);
        }
        let prompt = match &self.mode {
            Mode::Looking => String::new(),
            Mode::Asking(letters, None) => format!("Redrive all {}? y/n", count(*letters, "dead letter")),
            Mode::Asking(letters, Some(_)) => {
                format!("Redrive the {} of this error? y/n", count(*letters, "dead letter"))
            }
            Mode::Redriving => "redriving...".into(),
            Mode::Telling(outcome) => excerpt(outcome.as_bytes(), LINE_CHARS),
        };
        let keys = "↑↓ choose   r redrive these   R redrive all   p peek   Esc back   q quit";
        frame.render_widget(
            Paragraph::new(vec![Line::from(prompt).bold(), Line::from(keys).dim()]),
            keys_area,
        );
    }
}

fn figures_line(group: &GroupInfo) -> String {
    let figures = [
        ("backlog", group.backlog()),
        ("unacked", group.unacked()),
        ("members", group.members()),
        ("retries", group.waiting_retries()),
        ("dead letters", group.dead_letters()),
    ];
    figures.map(|(name, figure)| format!("{name} {}", or_unknown(figure.map(format::number)))).join("   ")
}

fn waiting_table(messages: &[QueueMessage]) -> Table<'static> {
    let row = |message: &QueueMessage| {
        Row::new([
            excerpt(message.message_id().as_bytes(), LINE_CHARS),
            or_unknown(message.timestamp_ms().map(format::ago)),
            excerpt(message.key().unwrap_or_default().as_bytes(), LINE_CHARS),
            excerpt(message.body(), LINE_CHARS),
        ])
    };
    // An id is shown whole if it is no longer than a UUID, so that it can be copied for `anymq skip`.
    let id_width =
        messages.iter().map(|message| message.message_id().len().min(36)).max().unwrap_or(0).max(2);
    let widths = [
        Constraint::Length(id_width as u16),
        Constraint::Length(4),
        Constraint::Fill(1),
        Constraint::Fill(4),
    ];
    Table::new(messages.iter().map(row), widths).header(Row::new(["ID", "AGE", "KEY", "PAYLOAD"]).bold())
}

fn errors_table(summary: &ErrorSummary) -> Table<'static> {
    let row = |error: &ErrorCount| {
        Row::new([
            format::number(error.count()),
            format::ago(error.last_ms()),
            excerpt(error.error_msg().as_bytes(), LINE_CHARS),
        ])
    };
    Table::new(
        summary.errors().iter().map(row),
        [Constraint::Length(5), Constraint::Length(4), Constraint::Fill(1)],
    )
    .header(Row::new(["COUNT", "LAST", "ERROR"]).bold())
    .row_highlight_style(Style::new().reversed())
    .highlight_symbol(">")
    .highlight_spacing(HighlightSpacing::Always)
}
