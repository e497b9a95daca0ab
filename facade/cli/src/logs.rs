//! Log events on stderr, in the form of the command's own warnings.

use std::fmt::{self, Write};

use anstyle::Style;
use tracing::{Event, Level, Subscriber, field::Field, level_filters::LevelFilter};
use tracing_subscriber::{Layer, filter::Targets, layer::Context, prelude::*};

use crate::output;

/// The client libraries never log below warnings, where they may print a URL with its password.
pub(crate) fn install(verbose: bool) {
    let (ours, theirs) =
        if verbose { (LevelFilter::DEBUG, LevelFilter::WARN) } else { (LevelFilter::WARN, LevelFilter::OFF) };
    let targets = Targets::new().with_target("anymq", ours).with_default(theirs);
    _ = tracing_subscriber::registry().with(ToStderr).with(targets).try_init();
}

struct ToStderr;

impl<S: Subscriber> Layer<S> for ToStderr {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut message, mut fields) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(fields, ", {name}={value:?}"),
            };
        });
        let text = message + &fields;
        match *event.metadata().level() {
            Level::ERROR => output::error(text),
            Level::WARN => output::warning(text),
            _ => output::labelled(event.metadata().target(), Style::new().dimmed(), text),
        }
    }
}
