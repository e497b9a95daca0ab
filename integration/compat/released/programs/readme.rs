use anymq::{MessageQueueConfig, MessageQueueFactory, QueueMessage, Request};

#[tokio::main]
async fn main() -> anymq::Result<()> {
    let mq = MessageQueueFactory::new().create(&MessageQueueConfig::load("mq.toml")?).await?;

    let _billing = mq.subscribe("order.created", "billing").ordered(true).concurrency(16)
        .start(|delivery| async move {
            println!("billing {}", delivery.message().decode_text()?);
            Ok(()) // Ok acks; Err retries, then dead-letters
        }).await?;
    mq.publish("order.created", QueueMessage::text("A1025").with_key("A1025")).await?; // the broker has it

    let _server = mq.serve("agent.echo")
        .on_invoke(|request: Request<String>| async move { Ok(request.payload().to_uppercase()) })
        .start().await?;
    let loud: String = mq.remote("agent.echo").invoke("hi").await?;
    println!("{loud}");

    mq.shutdown().await
}
