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
        match self.fatal.get() {
            Some(failure) => Err(failure.clone()),
            None => Ok(()),
        }
    }

    pub(super) async fn print(self: Arc<Self>, batch: Vec<Delivery>, as_json: bool) -> HandlerResult {
        let _running = self.activity.begin(1);
        let mut lines = Vec::new();
        for message in batch.iter().map(Delivery::message) {
            if as_json {
                json::push_line(&mut lines, message)?;
            } else {
                lines.extend_from_slice(message.body());
                lines.push(b'\n');
            }
        }
        output::data(lines).await.map_err(|failure| self.release(failure))
    }

    pub(super) async fn exec(self: Arc<Self>, script: Arc<str>, delivery: Delivery) -> HandlerResult {
        let running = self.activity.begin(delivery.attempt());
        let message = delivery.message();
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
            _ => self.release(Failure::failed(format!("cannot run sh: {error}"))),
        })?;
        // The command's output is copied. If it wrote to our stdout itself, a closed pipe would make it fail for every
        // message, and the whole backlog would become dead letters.
        while let Some(line) = child::next_line(&mut child.stdout, child::MAX_LINE_BYTES).await? {
            output::data(line).await.map_err(|failure| self.release(failure))?;
        }
        let outcome = child.finish().await;
        if outcome.is_err() {
            running.failed();
        }
        outcome
    }

    /// Ends the subscription with this failure. The message goes back to its group, and counts as no attempt.
    fn release(&self, failure: Failure) -> HandlerError {
        HandlerError::release(self.fatal.get_or_init(|| failure).clone())
    }
}
