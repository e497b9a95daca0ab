//! An order is saved and announced in one transaction, and billed once, though its message comes twice.
//!
//!     cargo run -p anymq-sql --features sqlite --example outbox

use anymq::{Delivery, HandlerResult, MessageQueueConfig, MessageQueueFactory, QueueMessage};
use anymq_sql::{Dedup, Outbox, Store};
use sqlx::{Sqlite, Transaction, sqlite::SqlitePoolOptions};

async fn bill(tx: &mut Transaction<'_, Sqlite>, delivery: Delivery) -> HandlerResult {
    let order = delivery.message().decode_text()?;
    sqlx::query("INSERT INTO invoices VALUES (?)").bind(order).execute(&mut **tx).await?;
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mq = MessageQueueFactory::new().create(&MessageQueueConfig::memory()).await?;
    let pool = SqlitePoolOptions::new().max_connections(1).connect("sqlite::memory:").await?;
    sqlx::raw_sql("CREATE TABLE orders (id TEXT); CREATE TABLE invoices (id TEXT)").execute(&pool).await?;
    Store::new(pool.clone()).init().await?;

    let dedup = Dedup::new(pool.clone());
    let billing = mq.subscribe("order.created", "billing").limit(2).start(dedup.handler(bill)).await?;

    let outbox = Outbox::new(&mq);
    let relay = outbox.relay(pool.clone()).start().await?;
    let mut tx = pool.begin().await?;
    sqlx::query("INSERT INTO orders VALUES ('A1025')").execute(&mut *tx).await?;
    let message = outbox.publish(&mut tx, "order.created", QueueMessage::text("A1025")).await?;
    tx.commit().await?; // only now can it be published

    mq.publish("order.created", message).await?; // a copy, as after a crash
    billing.closed().await?;
    let invoices: i64 = sqlx::query_scalar("SELECT count(*) FROM invoices").fetch_one(&pool).await?;
    println!("2 deliveries, {invoices} invoice");

    relay.close().await?;
    Ok(mq.shutdown().await?)
}
