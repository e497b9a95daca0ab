//! The engine, on the memory backend. The figures include making each message.

use std::future::ready;

use anyhow::Result;
use anymq::{MessageQueueConfig, MessageQueueFactory, Mq, QueueMessage, Request};

use crate::work::{count, message};

const MESSAGES: usize = 5000;

pub async fn run() -> Result<()> {
    let mq = MessageQueueFactory::new().create(&MessageQueueConfig::default().with_backend("memory")).await?;

    mq.declare("order.created", "billing").await?;
    count("Publish", MESSAGES, publish(&mq, "order.created", |_| message())).await?;
    count("Consume", MESSAGES, consume(&mq, "order.created", false)).await?;

    mq.declare("order.paid", "billing").ordered(true).await?;
    publish(&mq, "order.paid", |number| message().with_key(format!("key-{}", number % 64))).await?;
    count("Consume in order, 64 keys", MESSAGES, consume(&mq, "order.paid", true)).await?;

    let _server = mq
        .serve("echo")
        .on_invoke(|request: Request<String>| ready(Ok(request.into_payload())))
        .start()
        .await?;
    call(&mq, 100).await?;
    count("Call with 64 B", MESSAGES, call(&mq, MESSAGES)).await?;
    Ok(mq.shutdown().await?)
}

async fn publish(mq: &Mq, topic: &str, message: impl Fn(usize) -> QueueMessage) -> Result<()> {
    for number in 0..MESSAGES {
        mq.publish(topic, message(number)).await?;
    }
    Ok(())
}

async fn consume(mq: &Mq, topic: &str, ordered: bool) -> Result<()> {
    let subscription =
        mq.subscribe(topic, "billing").ordered(ordered).limit(MESSAGES).start(|_| ready(Ok(()))).await?;
    Ok(subscription.closed().await?)
}

async fn call(mq: &Mq, calls: usize) -> Result<()> {
    let (remote, text) = (mq.remote("echo"), "x".repeat(64));
    for _ in 0..calls {
        remote.invoke::<String>(&text).await?;
    }
    Ok(())
}
