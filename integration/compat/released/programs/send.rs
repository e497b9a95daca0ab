// A program may give the future of any `async fn` to `tokio::spawn`. No signature says so, and so only the compiler
// can check it. This is compiled and never called.

use std::time::Duration;

use anymq::{
    DeadLetters, Deliveries, InvokeQueueMessage, MessageQueueConfig, MessageQueueFactory, Mq, Server,
    StreamQueueMessage, Subscription,
};

fn send(_: impl Send) {}

fn connection(factory: &MessageQueueFactory, config: &MessageQueueConfig, mq: &Mq) {
    send(factory.create(config));
    send(mq.health());
    send(mq.status("t", "g"));
    send(mq.remove_group("t", "g"));
    send(mq.remove_topic("t"));
    send(mq.stale_inboxes());
    send(mq.prune());
}

fn subscriptions(mq: &Mq, subscription: Subscription, deliveries: Deliveries) {
    send(mq.subscribe("t", "g").start(|_| async { Ok(()) }));
    send(mq.subscribe("t", "g").start_json(|_: u8, _| async { Ok(()) }));
    send(mq.subscribe("t", "g").start_batch(1, Duration::ZERO, |_| async { Ok(()) }));
    send(mq.subscribe("t", "g").start_stream());
    send(subscription.closed());
    send(subscription.close());
    send(deliveries.close());
}

fn dead_letters(letters: &DeadLetters) {
    send(letters.list());
    send(letters.try_for_each(|_| async { anymq::Result::<()>::Ok(()) }));
    send(letters.redrive());
    send(letters.purge());
}

fn calls(mq: &Mq, server: Server, mut invoke: InvokeQueueMessage, mut stream: StreamQueueMessage) {
    send(mq.serve("t").start());
    send(server.closed());
    send(server.close());
    send(invoke.send::<u8>(mq, "t"));
    send(stream.send::<u8>(mq, "t"));
}

fn testkit(target: &anymq_testkit::Target) {
    send(target.run());
    send(target.run_case("a case"));
}

fn iterators(headers: &anymq::Headers, section: &anymq_core::settings::Section) {
    send(anymq::Feature::all());
    send(headers.iter());
    send(section.keys());
}
