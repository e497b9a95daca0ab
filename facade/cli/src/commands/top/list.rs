//! The page of all groups.

use std::{cmp::Reverse, collections::HashMap, time::Duration};

use anymq::{Error, GroupId, GroupInfo};
use ratatui::{
    Frame,
    crossterm::event::KeyCode,
    layout::{Constraint, Layout},
    style::{Style, Stylize},
    text::Line,
    widgets::{HighlightSpacing, Paragraph, Row, Table, TableState, Wrap},
};

use super::format::{self, or_unknown};
use crate::output::{count, excerpt};

/// The most readings in a graph, and its width on a narrow screen.
const GRAPH_WIDTH: u16 = 20;
const NARROW_GRAPH_WIDTH: u16 = 6;

/// From this many columns on, a graph has its whole width.
const WIDE_SCREEN: u16 = 110;

const PAGE_ROWS: isize = 10;

pub(super) enum Action {
    Open(GroupId),
    Quit,
}

#[derive(Clone, Copy)]
enum Sort {
    Backlog,
    DeadLetters,
    Age,
    RateIn,
    Name,
}

impl Sort {
    fn next(self) -> Self {
        match self {
            Self::Backlog => Self::DeadLetters,
            Self::DeadLetters => Self::Age,
            Self::Age => Self::RateIn,
            Self::RateIn => Self::Name,
            Self::Name => Self::Backlog,
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::Backlog => "backlog",
            Self::DeadLetters => "dead letters",
            Self::Age => "age",
            Self::RateIn => "rate in",
            Self::Name => "name",
        }
    }

    /// The highest goes first.
    fn rank(self, group: &GroupInfo) -> Option<u64> {
        match self {
            Self::Backlog => group.backlog(),
            Self::DeadLetters => group.dead_letters(),
            Self::Age => group.oldest_age().as_ref().map(Duration::as_secs),
            Self::RateIn => group.rate_in().map(|rate| (rate * 10.0) as u64),
            Self::Name => None,
        }
    }
}

pub(super) struct List {
    backend: String,
    /// By name. None until the first reading.
    groups: Option<Vec<GroupInfo>>,
    backlogs: HashMap<GroupId, Vec<u64>>,
    warning: Option<String>,
    sort: Sort,
    filter: String,
    is_typing: bool,
    /// It stays chosen when the order changes. Until a key chooses one, it is the first.
    chosen: Option<GroupId>,
    table: TableState,
}

impl List {
    pub(super) fn new(backend: &str) -> Self {
        Self {
            backend: backend.into(),
            groups: None,
            backlogs: HashMap::new(),
            warning: None,
            sort: Sort::Backlog,
            filter: String::new(),
            is_typing: false,
            chosen: None,
            table: TableState::default(),
        }
    }

    pub(super) fn show(&mut self, groups: &[GroupInfo], warning: Option<&str>) {
        let mut earlier = std::mem::take(&mut self.backlogs);
        for group in groups {
            let mut backlogs = earlier.remove(group.id()).unwrap_or_default();
            backlogs.extend(group.backlog());
            backlogs.drain(..backlogs.len().saturating_sub(GRAPH_WIDTH.into()));
            self.backlogs.insert(group.id().clone(), backlogs);
        }
        self.groups = Some(groups.to_vec());
        self.warning = warning.map(Into::into);
    }

    pub(super) fn show_outage(&mut self, error: &Error) {
        self.warning = Some(format!("These figures are out of date: {error}"));
    }

    pub(super) fn find(&self, id: &GroupId) -> Option<&GroupInfo> {
        self.groups.iter().flatten().find(|group| group.id() == id)
    }

    pub(super) fn press(&mut self, key: KeyCode) -> Option<Action> {
        match key {
            KeyCode::Char(typed) if self.is_typing => self.filter.push(typed),
            KeyCode::Backspace if self.is_typing => _ = self.filter.pop(),
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Esc => (self.filter, self.is_typing) = (String::new(), false),
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Char('s') => (self.sort, self.chosen) = (self.sort.next(), None),
            KeyCode::Char('q') => return Some(Action::Quit),
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::PageUp => self.step(-PAGE_ROWS),
            KeyCode::PageDown => self.step(PAGE_ROWS),
            KeyCode::Home => self.step(isize::MIN),
            KeyCode::End => self.step(isize::MAX),
            KeyCode::Enter => {
                self.step(0);
                return self.chosen.clone().map(Action::Open);
            }
            _ => {}
        }
        None
    }

    fn step(&mut self, rows: isize) {
        let shown = self.shown();
        let index = self.index_in(&shown).saturating_add_signed(rows);
        self.chosen = shown.get(index).or(shown.last()).map(|group| group.id().clone());
    }

    fn index_in(&self, shown: &[&GroupInfo]) -> usize {
        shown.iter().position(|group| Some(group.id()) == self.chosen.as_ref()).unwrap_or(0)
    }

    fn shown(&self) -> Vec<&GroupInfo> {
        let filter = self.filter.to_lowercase();
        let matches = |group: &&GroupInfo| {
            format!("{} {}", group.id().topic(), group.id().group()).to_lowercase().contains(&filter)
        };
        let mut shown: Vec<_> = self.groups.iter().flatten().filter(matches).collect();
        shown.sort_by_key(|group| Reverse(self.sort.rank(group)));
        shown
    }

    pub(super) fn draw(&mut self, frame: &mut Frame<'_>) {
        let width = frame.area().width;
        let warning = excerpt(self.warning.as_deref().unwrap_or_default().as_bytes(), 300);
        // Wrapping at words leaves a part of each line empty.
        let warning_height = (warning.len() as u16).div_ceil(width.saturating_sub(12).max(1));
        let [title_area, table_area, warning_area, keys_area] = Layout::vertical([
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(warning_height),
            Constraint::Length(2),
        ])
        .areas(frame.area());

        let shown = self.shown();
        let index = self.index_in(&shown);
        let graph_width = if width >= WIDE_SCREEN { GRAPH_WIDTH } else { NARROW_GRAPH_WIDTH };
        let rows: Vec<_> = shown.iter().map(|group| self.row(group, graph_width)).collect();
        let chosen = match shown.get(index) {
            Some(group) => format!("{} {}", group.id().topic(), group.id().group()),
            None => String::new(),
        };
        frame.render_widget(self.title(shown.len()), title_area);
        self.table.select(Some(index));
        frame.render_stateful_widget(table(rows, graph_width), table_area, &mut self.table);
        frame.render_widget(Paragraph::new(warning).wrap(Wrap { trim: true }).yellow(), warning_area);
        let keys = if self.is_typing {
            format!("Filter: {}_   Enter keeps it, Esc clears it", excerpt(self.filter.as_bytes(), 40))
        } else {
            "↑↓ choose   Enter open   s sort   / filter   q quit".into()
        };
        frame.render_widget(Paragraph::new(vec![Line::from(chosen), Line::from(keys).dim()]), keys_area);
    }

    fn title(&self, shown: usize) -> Line<'static> {
        let summary = match &self.groups {
            None => "reading the groups...".into(),
            Some(_) if self.filter.is_empty() => {
                format!("{}, by {}", count(shown as u64, "group"), self.sort.label())
            }
            Some(all) => {
                let filter = excerpt(self.filter.as_bytes(), 20);
                format!(
                    "{shown} of {} with \"{filter}\", by {}",
                    count(all.len() as u64, "group"),
                    self.sort.label()
                )
            }
        };
        Line::from(vec!["anymq top".bold(), format!("   {}   {summary}", self.backend).into()])
    }

    fn row(&self, group: &GroupInfo, graph_width: u16) -> Row<'static> {
        let figure = |figure: Option<String>| Line::from(or_unknown(figure)).right_aligned();
        let number = |number: Option<u64>| figure(number.map(format::number));
        let backlogs = self.backlogs.get(group.id()).map_or(&[][..], Vec::as_slice);
        let dead_letters = number(group.dead_letters());
        Row::new([
            Line::from(group.id().topic().to_owned()),
            Line::from(group.id().group().to_owned()),
            number(group.backlog()),
            Line::from(format::graph(backlogs, graph_width.into())).right_aligned().cyan(),
            figure(group.rate_in().map(format::rate)),
            figure(group.rate_out().map(format::rate)),
            figure(format::age_of(group)),
            number(group.members()),
            number(group.unacked()),
            number(group.waiting_retries()),
            if group.dead_letters() > Some(0) { dead_letters.red() } else { dead_letters },
        ])
    }
}

fn table(rows: Vec<Row<'static>>, graph_width: u16) -> Table<'static> {
    let figures = [
        ("BACKLOG", 7),
        ("", graph_width),
        ("IN/S", 5),
        ("OUT/S", 5),
        ("AGE", 4),
        ("MEM", 3),
        ("UNACK", 5),
        ("RETRY", 5),
        ("DEAD", 5),
    ];
    let headings = [Line::from("TOPIC"), Line::from("GROUP")]
        .into_iter()
        .chain(figures.map(|(heading, _)| Line::from(heading).right_aligned()));
    let widths = [Constraint::Fill(3), Constraint::Fill(2)]
        .into_iter()
        .chain(figures.map(|(_, width)| Constraint::Length(width)));
    Table::new(rows, widths)
        .header(Row::new(headings).bold())
        .row_highlight_style(Style::new().reversed())
        .highlight_symbol(">")
        .highlight_spacing(HighlightSpacing::Always)
}
