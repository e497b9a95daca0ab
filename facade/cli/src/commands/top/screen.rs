//! Having the whole terminal, and giving it back.

use std::io;

use ratatui::{
    DefaultTerminal, Frame,
    crossterm::event::{self, Event},
};
use tokio::sync::mpsc;

use crate::{
    failure::{Failure, Outcome},
    logs,
};

/// Dropping it restores the terminal. So does a panic.
pub(super) struct Screen {
    terminal: DefaultTerminal,
    events: mpsc::Receiver<io::Result<Event>>,
}

impl Screen {
    pub(super) fn open() -> Outcome<Self> {
        let terminal = ratatui::try_init().inspect_err(|_| _ = ratatui::try_restore()).map_err(failed)?;
        logs::set_muted(true);
        let (sender, events) = mpsc::channel(1);
        // A read cannot be cancelled, so it has a thread that nothing waits for.
        std::thread::spawn(move || while sender.blocking_send(event::read()).is_ok() {});
        Ok(Self { terminal, events })
    }

    pub(super) fn draw(&mut self, page: impl FnOnce(&mut Frame<'_>)) -> Outcome {
        self.terminal.draw(page).map(drop).map_err(failed)
    }

    pub(super) async fn next_event(&mut self) -> Outcome<Event> {
        self.events.recv().await.unwrap_or(Err(io::ErrorKind::UnexpectedEof.into())).map_err(failed)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        _ = ratatui::try_restore();
        logs::set_muted(false);
    }
}

fn failed(error: io::Error) -> Failure {
    Failure::failed(format!("cannot use the terminal: {error}; `anymq top | cat` prints a plain table"))
}

/// Waits for one of the signals that would otherwise end the process with the terminal as it is.
#[cfg(unix)]
pub(super) fn hang_up_or_quit() -> Outcome<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut hang_up, mut quit) =
        (signal(SignalKind::hangup()).map_err(failed)?, signal(SignalKind::quit()).map_err(failed)?);
    Ok(async move {
        tokio::select! {
            _ = hang_up.recv() => {}
            _ = quit.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub(super) fn hang_up_or_quit() -> Outcome<impl Future<Output = ()>> {
    Ok(std::future::pending())
}
