//! Short forms for tests that use anymq as a program does.

use std::time::Duration;

use anymq::{
    Delivery, HandlerError, MessageQueueFactory, Mq, QueueMessage, RetryPolicy, Subscribe, Subscription,
};
use anymq_testkit::{Seen, eventually};

/// Connects with this `mq.toml`.
pub async fn connect(toml: &str) -> Mq {
    MessageQueueFactory::new().create(&toml.parse().unwrap()).await.unwrap()
}

/// A subscription that acks every message, and remembers it.
#[derive(Debug)]
pub struct Reader {
    /// It runs until this is closed or dropped.
    pub subscription: Subscription,
    /// The messages so far.
    pub seen: Seen<QueueMessage>,
}

impl Reader {
    /// Starts the subscription.
    pub async fn start(subscribe: Subscribe) -> Self {
        let seen = Seen::default();
        let noted = seen.clone();
        let started = subscribe.start(move |delivery| {
            noted.push(delivery.into_message());
            async { Ok(()) }
        });
        Self { subscription: started.await.unwrap(), seen }
    }

    /// Waits until a message with each of these bodies has come.
    pub async fn gets(&self, bodies: impl IntoIterator<Item = impl AsRef<str>>) {
        for body in bodies {
            let body = body.as_ref();
            self.seen.until(body, |seen| seen.iter().any(|message| message.body() == body.as_bytes())).await;
        }
    }

    /// Waits until the subscription has reported a loss.
    pub async fn reports_a_loss(&self) {
        eventually("a loss is reported", || async { self.subscription.stats().losses() > 0 }).await;
    }
}

/// `<stem>0`, `<stem>1` and so on.
pub fn bodies(stem: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{stem}{number}")).collect()
}

/// Publishes these bodies, and expects each to be confirmed.
pub async fn publish_all(mq: &Mq, topic: &str, bodies: &[String]) {
    for body in bodies {
        mq.publish(topic, body.as_str()).await.unwrap();
    }
}

/// Takes the one message that waits for a group through a scheduled retry, a dead letter and a redrive. It gives what the
/// handler saw on each of the three attempts.
pub async fn fail_and_redrive(mq: &Mq, topic: &str, group: &str) -> Vec<QueueMessage> {
    let seen = Seen::default();
    let noted = seen.clone();
    let failing = move |delivery: Delivery| {
        noted.push(delivery.into_message());
        async { Err(HandlerError::new("not now")) }
    };
    let schedule = RetryPolicy::schedule([Duration::from_millis(100)]);
    let subscription = mq.subscribe(topic, group).retry(schedule).start(failing).await.unwrap();
    eventually("it is a dead letter", || async { subscription.stats().dead_lettered() == 1 }).await;
    subscription.close().await.unwrap();
    assert_eq!(mq.dead_letters(topic, group).redrive().await.unwrap(), 1);
    let reader = Reader::start(mq.subscribe(topic, group)).await;
    let attempts = [seen.now(), reader.seen.at_least(1).await].concat();
    reader.subscription.close().await.unwrap();
    attempts
}
