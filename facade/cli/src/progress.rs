//! Progress on stderr. It shows only on a terminal, and is cleared when it is dropped.

use std::{sync::LazyLock, time::Duration};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Takes the progress off the screen while something else is written.
pub(crate) fn suspended<T>(write: impl FnOnce() -> T) -> T {
    if BARS.is_hidden() { write() } else { BARS.suspend(write) }
}

/// For work whose size is not known.
pub(crate) fn spinner(doing: impl Into<String>) -> ProgressBar {
    start(None, "{spinner:.green} {msg} ({elapsed})", doing.into())
}

/// For messages whose number is not known.
pub(crate) fn counter(done: &str) -> ProgressBar {
    start(None, "{spinner:.green} {human_pos} {msg} ({elapsed})", done.into())
}

pub(crate) fn bar(total: u64, done: &str) -> ProgressBar {
    start(
        Some(total),
        "{spinner:.green} {bar:30.cyan} {human_pos}/{human_len} {msg} ({elapsed})",
        done.into(),
    )
}

fn start(total: Option<u64>, template: &str, message: String) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = BARS.add(total.map_or_else(ProgressBar::no_length, ProgressBar::new));
    let bar = bar.with_style(style).with_message(message).with_finish(ProgressFinish::AndClear);
    if !BARS.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}
