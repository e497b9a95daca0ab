//! anymq's log lines, passed on to Python's `logging`.

use std::{
    fmt::{self, Write},
    sync::Arc,
};

use arc_swap::ArcSwapOption;
use pyo3::prelude::*;
use tracing::{Event, Level, Metadata, Subscriber, field::Field};
use tracing_subscriber::{Layer, filter::filter_fn, layer::Context, prelude::*};

use crate::{
    convert::defer,
    mailbox::{Callback, Mailbox, Sender},
};

/// A forked child replaces it, and must find no lock held.
static DESTINATION: ArcSwapOption<(Arc<Sender>, Callback)> = ArcSwapOption::const_empty();

#[pyfunction]
pub(crate) fn forward_logs(mailbox: &Mailbox, callback: Py<PyAny>) -> PyResult<()> {
    // What a child has inherited must not be dropped.
    std::mem::forget(DESTINATION.swap(Some(Arc::new((mailbox.sender()?, Arc::new(callback))))));
    let is_wanted = |what: &Metadata<'_>| {
        what.is_event() && what.target().starts_with("anymq") && *what.level() <= Level::DEBUG
    };
    // It fails in a child, which has inherited the subscriber.
    _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(Forward.with_filter(filter_fn(is_wanted))),
    );
    Ok(())
}

struct Forward;

impl<S: Subscriber> Layer<S> for Forward {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let Some(destination) = DESTINATION.load_full() else { return };
        let level = match *event.metadata().level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            Level::INFO => 20,
            _ => 10,
        };
        let (mut message, mut fields) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(fields, " {name}={value:?}"),
            };
        });
        let (sender, callback) = &*destination;
        sender.post(callback.clone(), defer((level, message + &fields)));
    }
}
