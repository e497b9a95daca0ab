//! What happens to a message on its way: it is sealed for publishing, retried, lent, dead-lettered, and redriven.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{fields::Fields, origin::Origin, queue_message::QueueMessage};
use crate::{
    error::{Error, ErrorKind, Result},
    json_text::property_json,
};

/// The longest delay that every backend can hold.
pub const MAX_DELAY: Duration = Duration::from_secs(72 * 3600);

/// Later times overflow some brokers' fields. This is the end of the year 9999.
const END_OF_TIME_MS: u64 = 253_402_300_799_999;

/// The most bytes of a failure's text that a dead letter keeps.
const MAX_ERROR_TEXT: usize = 2048;

/// The delay that a RocketMQ level from 1 to 18 stands for.
pub fn delay_of_level(level: u8) -> Option<Duration> {
    const SECONDS: [u64; 18] =
        [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];
    SECONDS.get(usize::from(level).checked_sub(1)?).copied().map(Duration::from_secs)
}

/// A failure in `group` on `topic`, seen by the instance `consumer`.
pub fn origin(topic: &str, group: &str, consumer: &str, failed_at_ms: u64, attempts: u32) -> Origin {
    Origin {
        topic: topic.into(),
        group: group.into(),
        consumer: consumer.into(),
        failed_at_ms,
        attempts,
        ..Origin::default()
    }
}

/// What the copy for a scheduled retry carries in `anymq-retry`: the count, and the times that the message itself has.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Retry {
    attempts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deliver_at_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delay_level: Option<u8>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    transient: bool,
}

/// The changes that only the engine makes to a message.
pub trait Lifecycle: Sized {
    /// Fills in what publishing supplies, makes times absolute, and checks that they make sense.
    fn seal(self, now_ms: u64, app_id: &str, producer: &str, new_id: impl FnOnce() -> String)
    -> Result<Self>;

    /// The dead letter for this message: persistent, with the failure, and with its times moved to the origin.
    #[must_use]
    fn into_dead_letter(self, origin: Origin, code: i32, text: &str) -> Self;

    /// A dead letter as a fresh message that only `group` will handle.
    #[must_use]
    fn into_redriven(self, group: &str) -> Self;

    /// Sets [`QueueMessage::only_group`].
    #[must_use]
    fn with_only_group(self, group: Option<&str>) -> Self;

    /// The persistent copy of a message that has had so many attempts. The broker holds it until `due_ms`, and does not let it
    /// expire.
    #[must_use]
    fn into_retry(self, attempts: u32, due_ms: Option<u64>) -> Self;

    /// The message that a retry's copy was made from, and the attempts that it has had. Any other message has had none.
    fn restore_from_retry(self) -> (Self, u32);

    /// What one member says to the others with this message, on a control topic.
    fn signal(&self) -> Option<&str>;

    /// Sets [`signal`](Self::signal), which is a JSON object.
    #[must_use]
    fn with_signal(self, signal: Option<String>) -> Self;
}

impl Lifecycle for QueueMessage {
    fn seal(
        self,
        now_ms: u64,
        app_id: &str,
        producer: &str,
        new_id: impl FnOnce() -> String,
    ) -> Result<Self> {
        let mut outcome = Ok(());
        let sealed = self.edit(|fields| {
            if fields.message_id.is_empty() {
                fields.message_id = new_id().into();
            }
            fields.id_is_stand_in.0 = false;
            fields.timestamp_ms.get_or_insert(now_ms);
            fields.app_id.get_or_insert_with(|| app_id.into());
            fields.producer.get_or_insert_with(|| producer.into());
            outcome = fields.resolve(now_ms).map_err(|why| Error::new(ErrorKind::InvalidMessage, why));
        });
        outcome.map(|()| sealed)
    }

    fn into_dead_letter(self, mut origin: Origin, code: i32, text: &str) -> Self {
        let kept = &text[..text.floor_char_boundary(MAX_ERROR_TEXT)];
        self.with_error(code, kept).edit(|fields| {
            origin.expires_at_ms = fields.expires_at_ms.take();
            origin.deliver_at_ms = fields.deliver_at_ms.take();
            fields.delay_level = None;
            fields.transient = false;
            fields.rare.only_group = None;
            fields.rare.origin = Some(Box::new(origin));
        })
    }

    fn into_redriven(self, group: &str) -> Self {
        self.with_error(0, "").edit(|fields| fields.rare.origin = None).with_only_group(Some(group))
    }

    fn with_only_group(self, group: Option<&str>) -> Self {
        self.edit(|fields| fields.rare.only_group = group.map(Into::into))
    }

    fn into_retry(self, attempts: u32, due_ms: Option<u64>) -> Self {
        self.edit(|fields| {
            let retry = Retry {
                attempts,
                expires_at_ms: fields.expires_at_ms.take(),
                deliver_at_ms: std::mem::replace(&mut fields.deliver_at_ms, due_ms),
                delay_level: fields.delay_level.take(),
                transient: std::mem::take(&mut fields.transient),
            };
            fields.rare.retry = Some(property_json(&retry).into());
        })
    }

    fn restore_from_retry(self) -> (Self, u32) {
        let Some(Ok(retry)) = self.0.rare.retry.as_deref().map(serde_json::from_str::<Retry>) else {
            return (self, 0);
        };
        let restored = self.edit(|fields| {
            fields.rare.retry = None;
            fields.expires_at_ms = retry.expires_at_ms;
            fields.deliver_at_ms = retry.deliver_at_ms;
            fields.delay_level = retry.delay_level;
            fields.transient = retry.transient;
        });
        (restored, retry.attempts)
    }

    fn signal(&self) -> Option<&str> {
        self.0.rare.signal.as_deref()
    }

    fn with_signal(self, signal: Option<String>) -> Self {
        self.edit(|fields| fields.rare.signal = signal.map(Into::into))
    }
}

impl Fields {
    fn resolve(&mut self, now_ms: u64) -> Result<(), String> {
        if self.priority > 9 {
            return Err(format!("priority {} is out of range; use 0 to 9", self.priority));
        }
        let (delay_ms, ttl_ms) = self.rare.written_mut().map_or((None, None), |rare| {
            rare.only_group = None;
            rare.retry = None;
            rare.signal = None;
            (rare.delay_ms.take(), rare.ttl_ms.take())
        });
        let mut delay_ms = delay_ms.filter(|&delay| delay > 0);
        if let Some(level) = self.delay_level {
            let delay = delay_of_level(level)
                .ok_or_else(|| format!("delay level {level} is out of range; use 1 to 18"))?;
            if self.deliver_at_ms.is_none() {
                delay_ms = Some(delay.as_secs() * 1000);
            }
        }
        if let Some(delay) = delay_ms {
            // `now_ms` is rounded down; one more keeps the delay from falling short.
            self.deliver_at_ms = Some(now_ms.saturating_add(delay).saturating_add(1));
        }
        if self.deliver_at_ms.is_some_and(|at| at > now_ms + MAX_DELAY.as_secs() * 1000 + 1) {
            return Err(
                "the delay is longer than 72 hours, the most that every broker can hold; shorten it".into()
            );
        }
        if let Some(ttl) = ttl_ms {
            if ttl == 0 {
                return Err(
                    "a TTL of zero would expire the message at once; use a longer one, or none".into()
                );
            }
            self.expires_at_ms = Some(now_ms.saturating_add(ttl).min(END_OF_TIME_MS));
        }
        if self.timestamp_ms.max(self.expires_at_ms) > Some(END_OF_TIME_MS) {
            return Err("a time is after the year 9999; give it in milliseconds since 1970".into());
        }
        match (self.expires_at_ms, self.deliver_at_ms) {
            (Some(expires), Some(due)) if expires <= due => {
                Err("the message would expire before its delay ends; make the TTL longer than the delay"
                    .into())
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn seal(message: QueueMessage) -> Result<QueueMessage> {
        message.seal(5000, "app", "host-1", || "fresh".into())
    }

    #[test]
    fn sealing_fills_only_what_is_unset() {
        let filled = seal(QueueMessage::default()).unwrap();
        assert_eq!((filled.message_id(), filled.timestamp_ms()), ("fresh", Some(5000)));
        assert_eq!((filled.app_id(), filled.producer()), (Some("app"), Some("host-1")));

        let given = QueueMessage::default().with_message_id("m").with_timestamp_ms(1).with_app_id("a");
        assert_eq!(seal(given.clone()).unwrap(), given.with_producer("host-1"));
    }

    #[test]
    fn ttl_and_delay_count_from_the_publish() {
        let sealed = seal(QueueMessage::default().with_ttl(9 * SECOND).with_delay_level(2)).unwrap();
        assert_eq!((sealed.deliver_at_ms(), sealed.expires_at_ms()), (Some(10_001), Some(14_000)));
        assert_eq!(sealed.clone().seal(7000, "", "", String::new).unwrap(), sealed);
        let for_ever = seal(QueueMessage::default().with_ttl(Duration::MAX)).unwrap();
        assert_eq!(for_ever.expires_at_ms(), Some(END_OF_TIME_MS));
        assert!(seal(QueueMessage::default().with_delay(MAX_DELAY)).is_ok());
    }

    #[test]
    fn senseless_properties_are_refused_with_the_reason() {
        let message = QueueMessage::default;
        for (bad, why) in [
            (message().with_priority(10), "0 to 9"),
            (message().with_delay_level(19), "1 to 18"),
            (message().with_delay(MAX_DELAY + SECOND), "72 hours"),
            (message().with_delay(Duration::MAX), "72 hours"),
            (message().with_ttl(Duration::ZERO), "zero"),
            (message().with_ttl(SECOND).with_delay(SECOND), "longer than the delay"),
            (message().with_timestamp_ms(u64::MAX), "9999"),
        ] {
            let error = seal(bad).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidMessage);
            assert!(error.message().contains(why), "{error}");
        }
    }

    #[test]
    fn a_dead_letter_is_persistent_timeless_and_bounded() {
        let message =
            QueueMessage::text("x").with_persistent(false).with_expires_at_ms(9).with_deliver_at_ms(3);
        let letter = message.into_dead_letter(origin("t", "g", "c", 7, 2), 5, &"上".repeat(1000));
        assert_eq!((letter.error_code(), letter.error_msg().len()), (5, 2046));
        assert_eq!((letter.persistent(), letter.expires_at_ms(), letter.deliver_at_ms()), (true, None, None));
        let origin = letter.origin().unwrap();
        assert_eq!((origin.expires_at_ms(), origin.deliver_at_ms()), (Some(9), Some(3)));
        assert_eq!(letter.into_redriven("g"), QueueMessage::text("x").with_only_group(Some("g")));
    }
}
