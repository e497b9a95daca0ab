//! Each role with exactly the rights that its broker's page lists, on what an administrator has declared.
//!
//! The topic `t` has the group `g`, and the servers of `c` take calls.

mod amqp;
mod kafka;
mod pulsar;
mod rocketmq;

use anymq::{ErrorKind, HandlerError, Mq, Request, Role};
use anymq_integration::program::connect;
use futures::TryStreamExt;

/// The `mq.toml` of each user.
struct Users {
    administrator: String,
    publisher: String,
    consumer: String,
    caller: String,
    server: String,
}

/// What the refusal says to a publisher that consumes, and to a caller that publishes to another topic.
struct Refusals {
    consuming: &'static [&'static str],
    publishing: &'static [&'static str],
}

async fn declare_all(administrator: &str) -> Mq {
    let mq = connect(administrator).await;
    for (topic, group) in [("t", "g"), ("c", "default"), ("other", "g")] {
        mq.declare(topic, group).await.unwrap();
    }
    mq
}

async fn run_each_role(users: Users, refusals: Refusals) {
    let administrator = declare_all(&users.administrator).await;
    let restricted = async |toml: &str| connect(&format!("create_topics = false\n{toml}")).await;
    let (publisher, consumer) = (restricted(&users.publisher).await, restricted(&users.consumer).await);
    let (caller, server) = (restricted(&users.caller).await, restricted(&users.server).await);

    for (mq, topic, role) in [
        (&publisher, "t", Role::Publisher),
        (&consumer, "t", Role::Consumer("g")),
        (&caller, "c", Role::Caller),
        (&server, "c", Role::Server),
    ] {
        assert_eq!(first_failure(mq, topic, role).await.map(|error| error.to_string()), None, "{role:?}");
    }
    let undeclared = first_failure(&administrator, "t", Role::Consumer("other")).await.unwrap();
    assert_eq!(undeclared.kind(), ErrorKind::NotFound, "{undeclared}");
    assert_eq!(administrator.status("t", "other").await.unwrap_err().kind(), ErrorKind::NotFound);
    let status = administrator.status("t", "g").await.unwrap();
    assert_eq!((status.backlog(), status.dead_letters()), (0, 0), "trying a role has published");

    let member = consumer.subscribe("t", "g").limit(1).start(async |_| Err(HandlerError::permanent("no")));
    let member = member.await.unwrap();
    publisher.publish("t", "bad").await.unwrap();
    member.closed().await.unwrap();
    assert_eq!(administrator.status("t", "g").await.unwrap().dead_letters(), 1);

    let double = async |request: Request<u32>| Ok(2 * request.payload());
    let count = async |request: Request<u32>| Ok(futures::stream::iter((0..*request.payload()).map(Ok)));
    let _serving = server.serve("c").on_invoke(double).on_stream(count).start().await.unwrap();
    assert_eq!(caller.remote("c").invoke::<u32>(21).await.unwrap(), 42);
    // It is long enough to need the caller's credits.
    let chunks = caller.remote("c").stream::<u32>(3000).await.unwrap();
    assert_eq!(chunks.try_collect::<Vec<_>>().await.unwrap().len(), 3000);

    let subscribing = publisher.subscribe("t", "g").start(async |_| Ok(())).await.unwrap_err();
    assert_fields(&subscribing, "subscribe", "t");
    let tried_consuming = first_failure(&publisher, "t", Role::Consumer("g")).await.unwrap();
    for refusal in [subscribing, tried_consuming] {
        assert_names(&refusal, refusals.consuming);
    }
    let publishing = caller.publish("other", "x").await.unwrap_err();
    assert_fields(&publishing, "publish", "other");
    let tried_publishing = first_failure(&caller, "other", Role::Publisher).await.unwrap();
    for refusal in [publishing, tried_publishing] {
        assert_names(&refusal, refusals.publishing);
    }
    for mq in [publisher, consumer, caller, server] {
        mq.health().await.unwrap();
        mq.shutdown().await.unwrap();
    }
}

async fn first_failure(mq: &Mq, topic: &str, role: Role<'_>) -> Option<anymq::Error> {
    let needs = mq.check_role(topic, role).await.unwrap();
    assert!(needs[0].was_tried(), "{needs:?}");
    needs.iter().find_map(|need| need.failure().cloned())
}

fn assert_names(refusal: &anymq::Error, words: &[&str]) {
    assert_eq!(refusal.kind(), ErrorKind::Auth, "{refusal}");
    assert!(words.iter().all(|word| refusal.message().contains(word)), "{refusal} lacks one of {words:?}");
}

fn assert_fields(refusal: &anymq::Error, operation: &str, topic: &str) {
    assert_eq!((refusal.operation(), refusal.topic()), (Some(operation), Some(topic)), "{refusal}");
    assert!(refusal.broker_code().is_some(), "{refusal}");
}
