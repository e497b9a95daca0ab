//! The loop that joins the readings, the keys and the screen.

use std::{pin::pin, time::Duration};

use anymq::{ErrorSummary, GroupId, GroupInfo, Listed, Look, Mq, QueueMessage, Result};
use futures::{
    FutureExt, Stream, StreamExt,
    future::LocalBoxFuture,
    stream::{self, FuturesUnordered},
};
use ratatui::{
    Frame,
    crossterm::event::{Event, KeyCode, KeyEventKind, KeyModifiers},
};
use tokio::{sync::Notify, time::timeout};

use super::{
    details::{self, Details, Load},
    list::{self, List},
    screen::{self, Screen},
};
use crate::{commands::groups, failure::Outcome, output::count};

/// More than fit on most screens.
const PEEKED: usize = 20;

/// What a job of the open group has brought.
enum Answer {
    Waiting(Result<Vec<QueueMessage>>),
    Letters(Result<ErrorSummary>),
    Redriven(Result<u64>),
}

struct App<'a> {
    mq: &'a Mq,
    list: List,
    details: Option<Details>,
    jobs: FuturesUnordered<LocalBoxFuture<'a, Answer>>,
}

pub(super) async fn run(mq: &Mq, topic: Option<&str>, interval: Duration) -> Outcome {
    let changed = Notify::new();
    let mut readings = pin!(readings(mq, topic, interval, &changed));
    let mut ended = pin!(screen::hang_up_or_quit()?);
    let mut app =
        App { mq, list: List::new(mq.config().backend()), details: None, jobs: FuturesUnordered::new() };
    let mut screen = Screen::open()?;
    loop {
        screen.draw(|frame| app.draw(frame))?;
        tokio::select! {
            () = &mut ended => return Ok(()),
            Some(reading) = readings.next() => match reading {
                Ok(groups) => app.list.show(groups.items(), groups::shortfall(mq, &groups)),
                Err(error) if error.is_temporary() => app.list.show_outage(&error),
                Err(error) => return Err(error.into()),
            },
            Some(answer) = app.jobs.next() => {
                if matches!(answer, Answer::Redriven(_)) {
                    changed.notify_one();
                }
                app.take(answer);
            }
            event = screen.next_event() => {
                let Event::Key(key) = event? else { continue };
                let is_ctrl_c = key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL);
                if is_ctrl_c || (key.kind != KeyEventKind::Release && !app.press(key.code)) {
                    return Ok(());
                }
            }
        }
    }
}

/// One at each interval, and a whole new one when something has `changed`.
fn readings<'a>(
    mq: &Mq,
    topic: Option<&str>,
    interval: Duration,
    changed: &'a Notify,
) -> impl Stream<Item = Result<Listed<GroupInfo>>> + use<'a> {
    stream::unfold((mq.watch_groups(topic), Duration::ZERO), move |(mut watch, wait)| async move {
        if timeout(wait, changed.notified()).await.is_ok() {
            watch.refresh();
        }
        Some((watch.read().await, (watch, interval)))
    })
}

impl App<'_> {
    fn draw(&mut self, frame: &mut Frame<'_>) {
        match &mut self.details {
            Some(details) => details.draw(frame, self.list.find(&details.id)),
            None => self.list.draw(frame),
        }
    }

    /// Says whether to go on.
    fn press(&mut self, key: KeyCode) -> bool {
        let Some(details) = &mut self.details else {
            match self.list.press(key) {
                Some(list::Action::Quit) => return false,
                Some(list::Action::Open(id)) => self.open(id),
                None => {}
            }
            return true;
        };
        let id = details.id.clone();
        match details.press(key) {
            Some(details::Action::Quit) => return false,
            Some(details::Action::Close) => {
                self.details = None;
                self.jobs.clear();
            }
            Some(details::Action::Peek) => self.peek(id),
            Some(details::Action::Redrive(error)) => self.redrive(&id, error),
            None => {}
        }
        true
    }

    fn open(&mut self, id: GroupId) {
        self.details = Some(Details::new(id.clone(), self.mq.side_effect(Look::Peek)));
        self.load_details(id);
    }

    /// A peek that would disturb the group waits until the user asks for it.
    fn load_details(&mut self, id: GroupId) {
        self.count_letters(&id);
        if self.mq.side_effect(Look::Peek).is_none() {
            self.peek(id);
        }
    }

    fn peek(&mut self, id: GroupId) {
        let mq = self.mq;
        self.jobs.push(
            async move { Answer::Waiting(mq.peek(id.topic(), id.group(), PEEKED).await) }.boxed_local(),
        );
    }

    fn count_letters(&mut self, id: &GroupId) {
        let letters = self.mq.dead_letters(id.topic(), id.group());
        self.jobs.push(async move { Answer::Letters(letters.summary(|| ()).await) }.boxed_local());
    }

    fn redrive(&mut self, id: &GroupId, error: Option<String>) {
        let mut letters = self.mq.dead_letters(id.topic(), id.group());
        if let Some(error) = error {
            letters = letters.error_is(error);
        }
        self.jobs.push(async move { Answer::Redriven(letters.redrive().await) }.boxed_local());
    }

    fn take(&mut self, answer: Answer) {
        let Some(details) = &mut self.details else { return };
        match answer {
            Answer::Waiting(messages) => details.waiting = Load::from(messages),
            Answer::Letters(summary) => details.letters = Load::from(summary),
            Answer::Redriven(outcome) => {
                details.end_redrive(match outcome {
                    Ok(letters) => format!("{} redriven", count(letters, "dead letter")),
                    Err(error) => error.to_string(),
                });
                let id = details.id.clone();
                self.load_details(id);
            }
        }
    }
}
