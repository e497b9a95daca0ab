//! What `consume` does with a message: print it, or run a command.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use anymq::{Delivery, HandlerError, HandlerResult};

use super::activity::Activity;
use crate::{
    child::{self, Child},
    failure::{Failure, Outcome},
    json, output,
};

pub(super) struct Handlers {
    pub(super) activity: Activity,
    /// Why the command cannot go on, through no fault of a message.
    fatal: OnceLock<Failure>,
}

impl Handlers {
    pub(super) fn new(activity: Activity) -> Self {
        Self { activity, fatal: OnceLock::new() }
    }

    pub(super) fn outcome(&self) -> Outcome {
        self.fatal.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) async fn print(self: Arc<Self>, batch: Vec<Delivery>, as_json: bool) -> HandlerResult {
        let (_running, mut lines) = (self.activity.begin(1), Vec::new());
        for message in batch.iter().map(Delivery::message) {
            if as_json {
                json::push_line(&mut lines, message)?;
            } else {
                lines.extend_from_slice(message.body());
                lines.push(b'\n');
            }
        }
        output::data(lines).await.map_err(|failure| self.give_back(failure))
    }

    pub(super) async fn exec(self: Arc<Self>, script: Arc<str>, delivery: Delivery) -> HandlerResult {
        let (message, running) = (delivery.message(), self.activity.begin(delivery.attempt()));
        let variables = [
            ("ANYMQ_MESSAGE_ID", message.message_id()),
            ("ANYMQ_KEY", message.key().unwrap_or_default()),
            ("ANYMQ_ATTEMPT", &delivery.attempt().to_string()),
        ];
        let payload = message.payload().cloned().unwrap_or_default();
        let mut child = Child::spawn(&script, payload, &variables).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidInput | io::ErrorKind::ArgumentListTooLong => HandlerError::permanent(
                format!("the message's id or key cannot be put in a variable: {error}"),
            ),
            _ => self.give_back(Failure::failed(format!("cannot run sh: {error}"))),
        })?;
        // If it wrote to our stdout itself, a closed pipe would fail it, and dead-letter the whole backlog.
        while let Some(piece) = child::next_piece(&mut child.stdout, child::PIECE).await? {
            output::data(piece).await.map_err(|failure| self.give_back(failure))?;
        }
        child.finish().await.inspect_err(|_| running.failed())
    }

    fn give_back(&self, failure: Failure) -> HandlerError {
        HandlerError::release(self.fatal.get_or_init(|| failure).clone())
    }
}
