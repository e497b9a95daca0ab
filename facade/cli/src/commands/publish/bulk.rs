//! `--lines` and `--jsonl`: whatever stdin has ready leaves as one batch.

use anymq::{MessageQueueConfig, Mq, QueueMessage};

use super::Properties;
use crate::{
    failure::{Failure, Outcome},
    input::{self, Line},
    output::{self, count},
    progress,
    session::Session,
};

const BATCH: usize = 1000;

#[derive(Clone, Copy)]
pub(super) enum Format {
    Payloads,
    JsonForms,
}

impl Format {
    fn longest_line(self, config: &MessageQueueConfig) -> usize {
        match self {
            Self::Payloads => config.max_payload(),
            // JSON spells a control character in six bytes.
            Self::JsonForms => config.max_payload().saturating_add(config.max_headers()).saturating_mul(6),
        }
    }

    fn read(self, line: Vec<u8>) -> Result<Option<QueueMessage>, String> {
        match self {
            Self::Payloads => Ok(Some(QueueMessage::new(line))),
            Self::JsonForms => json_form(&line),
        }
    }
}

fn json_form(line: &[u8]) -> Result<Option<QueueMessage>, String> {
    let text = str::from_utf8(line).ok().filter(|text| !text.contains('\0'));
    // Files that were joined have a byte-order mark where each began.
    let text = text.ok_or("it is not UTF-8; save the file as UTF-8")?.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Ok(None);
    }
    serde_json::from_str(text).map(Some).map_err(|error| {
        let why = error.to_string().replace(" at line 1 column ", " at column ");
        format!(
            "it is not a message: {why}; write one such as {{\"payload\": ...}} on each line, \
             or use --lines to publish the lines themselves"
        )
    })
}

pub(super) async fn publish(
    session: &Session,
    mq: &Mq,
    topic: &str,
    format: Format,
    properties: &Properties,
) -> Outcome {
    let mut bulk = Bulk { session, mq, topic, format, properties, confirmed: 0 };
    let (mut lines, mut ready) = (input::lines(format.longest_line(&session.config)), Vec::new());
    // A counter would overwrite what is being typed.
    let counter = (!input::is_typed()).then(|| progress::counter("published"));
    let mut interrupted = false;
    loop {
        tokio::select! {
            biased;
            // What has been read is still published.
            () = session.stop.asked(), if !lines.is_closed() => {
                interrupted = true;
                lines.close();
            }
            received = lines.recv_many(&mut ready, BATCH) => {
                if received == 0 {
                    break;
                }
                bulk.send(&mut ready).await?;
                counter.iter().for_each(|counter| counter.set_position(bulk.confirmed));
            }
        }
    }
    drop(counter);
    let published = format!("published {}", count(bulk.confirmed, "message"));
    if interrupted {
        return Err(Failure::failed(format!("interrupted before the end of stdin; {published}")));
    }
    output::note(published);
    Ok(())
}

struct Bulk<'a> {
    session: &'a Session,
    mq: &'a Mq,
    topic: &'a str,
    format: Format,
    properties: &'a Properties,
    confirmed: u64,
}

impl Bulk<'_> {
    /// Publishes these lines, up to the first bad one.
    async fn send(&mut self, lines: &mut Vec<Line>) -> Outcome {
        let (mut numbers, mut messages, mut bad) = (Vec::new(), Vec::new(), None);
        for Line { number, content, .. } in lines.drain(..) {
            match content.and_then(|line| self.format.read(line)) {
                Ok(None) => {}
                Ok(Some(message)) => {
                    numbers.push(number);
                    messages.push(self.properties.apply(message));
                }
                Err(why) => {
                    bad = Some((number, Failure::failed(why)));
                    break;
                }
            }
        }
        // `publish_all` would go on after an invalid message.
        let tried =
            self.session.rehearsal.run(async |mq| Ok(mq.publish_all(self.topic, messages.clone()).await));
        if let Some((at, error)) = first_error(tried.await?) {
            messages.truncate(at);
            bad = Some((numbers[at], error.into()));
        }
        let sent = messages.len();
        if let Some((at, error)) = first_error(self.mq.publish_all(self.topic, messages).await) {
            self.confirmed += at as u64;
            let rest = match numbers[at + 1..sent].last() {
                Some(last) => format!("those up to line {last} may or may not be stored"),
                None => "nothing after it was sent".into(),
            };
            return Err(self.stopped_at(numbers[at], error.into(), &rest));
        }
        self.confirmed += sent as u64;
        bad.map_or(Ok(()), |(number, why)| Err(self.stopped_at(number, why, "nothing after it was sent")))
    }

    fn stopped_at(&self, line: u64, why: Failure, rest: &str) -> Failure {
        let confirmed = count(self.confirmed, "message");
        why.reword(|why| format!("line {line}: {why}\n{confirmed} confirmed before line {line}; {rest}"))
    }
}

fn first_error(results: anymq::Published) -> Option<(usize, anymq::Error)> {
    results.into_iter().enumerate().find_map(|(at, result)| Some((at, result.err()?)))
}
