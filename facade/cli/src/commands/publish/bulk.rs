//! `--lines` and `--jsonl`: whatever stdin has ready leaves as one batch.

use anymq::{MessageQueueConfig, Mq, QueueMessage};

use super::properties::Properties;
use crate::{
    failure::{Failure, Outcome},
    input::{self, Line},
    json_form,
    output::{self, count},
    progress,
    session::Session,
};

const MAX_BATCH: usize = 1000;

#[derive(Clone, Copy)]
pub(super) enum Format {
    Payloads,
    JsonForms,
}

impl Format {
    fn longest_line(self, config: &MessageQueueConfig) -> usize {
        match self {
            Self::Payloads => config.max_payload(),
            Self::JsonForms => json_form::longest_line(config),
        }
    }

    fn read(self, line: Vec<u8>) -> Result<Option<QueueMessage>, String> {
        match self {
            Self::Payloads => Ok(Some(QueueMessage::new(line))),
            Self::JsonForms => json_form::read(
                &line,
                "write one such as {\"payload\": ...} on each line, or use --lines to publish the lines themselves",
            ),
        }
    }
}

pub(super) async fn publish(
    session: &Session,
    mq: &Mq,
    topic: &str,
    group: Option<&str>,
    format: Format,
    properties: &Properties,
) -> Outcome {
    let mut publisher = LinePublisher { session, mq, topic, group, format, properties, confirmed: 0 };
    let mut lines = input::lines(format.longest_line(&session.config));
    let mut ready = Vec::new();
    // A counter would overwrite what is being typed.
    let counter = (!input::is_terminal()).then(|| progress::counter("published"));
    let mut interrupted = false;
    loop {
        tokio::select! {
            biased;
            // What has been read is still published.
            () = session.stop.requested(), if !lines.is_closed() => {
                interrupted = true;
                lines.close();
            }
            received = lines.recv_many(&mut ready, MAX_BATCH) => {
                if received == 0 {
                    break;
                }
                publisher.send(&mut ready).await?;
                if let Some(counter) = &counter {
                    counter.set_position(publisher.confirmed);
                }
            }
        }
    }
    drop(counter);
    let published = format!("published {}", count(publisher.confirmed, "message"));
    if interrupted {
        return Err(Failure::failed(format!("interrupted before the end of stdin; {published}")));
    }
    output::note(published);
    Ok(())
}

struct LinePublisher<'a> {
    session: &'a Session,
    mq: &'a Mq,
    topic: &'a str,
    /// The one group that the messages are for, if any.
    group: Option<&'a str>,
    format: Format,
    properties: &'a Properties,
    confirmed: u64,
}

impl LinePublisher<'_> {
    /// Publishes these lines, up to the first bad one.
    async fn send(&mut self, lines: &mut Vec<Line>) -> Outcome {
        let mut numbers = Vec::new();
        let mut messages = Vec::new();
        let mut bad_line = None;
        for Line { number, content, .. } in lines.drain(..) {
            match content.and_then(|line| self.format.read(line)) {
                Ok(None) => {}
                Ok(Some(message)) => {
                    numbers.push(number);
                    messages.push(self.properties.apply(message));
                }
                Err(why) => {
                    bad_line = Some((number, Failure::failed(why)));
                    break;
                }
            }
        }
        // `publish_all` goes on after an invalid message, so the first of those is found beforehand.
        let tried =
            self.session.validator.dry_run(async |mq| Ok(mq.publish_all(self.topic, messages.clone()).await));
        if let Some((index, error)) = first_error(tried.await?) {
            messages.truncate(index);
            bad_line = Some((numbers[index], error.into()));
        }
        let sent = messages.len();
        let mut publishing = self.mq.publish_all(self.topic, messages);
        if let Some(group) = self.group {
            publishing = publishing.to_group(group);
        }
        if let Some((index, error)) = first_error(publishing.await) {
            self.confirmed += index as u64;
            let rest = match numbers[index + 1..sent].last() {
                Some(last) => format!("those up to line {last} may or may not be stored"),
                None => "nothing after it was sent".into(),
            };
            return Err(self.stopped_at(numbers[index], error.into(), &rest));
        }
        self.confirmed += sent as u64;
        match bad_line {
            Some((number, why)) => Err(self.stopped_at(number, why, "nothing after it was sent")),
            None => Ok(()),
        }
    }

    fn stopped_at(&self, line: u64, why: Failure, rest: &str) -> Failure {
        let confirmed = count(self.confirmed, "message");
        why.reword(|why| format!("line {line}: {why}\n{confirmed} confirmed before line {line}; {rest}"))
    }
}

fn first_error(results: anymq::Published) -> Option<(usize, anymq::Error)> {
    results.into_iter().enumerate().find_map(|(index, result)| Some((index, result.err()?)))
}
