//! Log events on stderr, in the form of the command's own warnings.

use std::{
    fmt::{self, Write},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use anstyle::Style;
use tracing::{Event, Level, Subscriber, field::Field, level_filters::LevelFilter};
use tracing_subscriber::{Layer, filter::Targets, layer::Context, prelude::*};

use crate::output;

/// How the targets of all anymq's crates begin.
const OWN_TARGETS: &str = "anymq";

/// Client libraries' events below warnings are never shown, since those may hold a URL with its password.
pub(crate) fn install(verbose: bool) {
    let (ours, theirs) =
        if verbose { (LevelFilter::DEBUG, LevelFilter::WARN) } else { (LevelFilter::WARN, LevelFilter::OFF) };
    let targets = Targets::new().with_target(OWN_TARGETS, ours).with_default(theirs);
    _ = tracing_subscriber::registry().with(ToStderr).with(targets).try_init();
}

static IS_MUTED: AtomicBool = AtomicBool::new(false);

/// For a command that has the whole screen.
pub(crate) fn set_muted(is_muted: bool) {
    IS_MUTED.store(is_muted, Relaxed);
}

struct ToStderr;

impl<S: Subscriber> Layer<S> for ToStderr {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if IS_MUTED.load(Relaxed) {
            return;
        }
        let mut message = String::new();
        let mut fields = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(fields, ", {name}={value:?}"),
            };
        });
        let text = message + &fields;
        let target = event.metadata().target();
        // A client library's error is often one that anymq expects, so it carries the library's name.
        match (*event.metadata().level(), target.starts_with(OWN_TARGETS)) {
            (Level::ERROR, true) => output::error(text),
            (Level::WARN, true) => output::warning(text),
            _ => output::labelled(target, Style::new().dimmed(), text),
        }
    }
}
