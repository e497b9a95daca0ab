//! The worker of `docs/tutorial.md`.

use std::{collections::HashMap, path::PathBuf};

use anymq::{HandlerResult, MessageQueueConfig, MessageQueueFactory, Typed};

#[derive(serde::Serialize, serde::Deserialize)]
struct Order {
    id: String,
    amount: f64,
    currency: String,
}

async fn bill(rates_file: PathBuf, order: Typed<Order>) -> HandlerResult {
    let rates: HashMap<String, f64> = serde_json::from_slice(&std::fs::read(rates_file)?)?;
    let rate = rates.get(&order.currency).ok_or(format!("there is no rate for {:?}", order.currency))?;
    println!("billed {:?}: {:.2} EUR", order.id, order.amount * rate);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mq = MessageQueueFactory::new().create(&MessageQueueConfig::load("mq.toml")?).await?;
    let orders = mq.topic("order.created")?.json::<Order>();
    let _billing = orders.subscribe("billing").state(PathBuf::from("rates.json")).start(bill).await?;

    eprintln!("ready on {}", mq.config().backend());
    tokio::signal::ctrl_c().await?;
    Ok(mq.shutdown().await?)
}
