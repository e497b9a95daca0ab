//! The samples of `docs/unit-tests.md`. A test checks that the page has them as they are here.

use std::time::Duration;

use anymq::{
    Delivery, ErrorKind, HandlerError, HandlerResult, Mq, Request, RetryPolicy, Subscription, TestMq, Typed,
    TypedTopic,
};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Order {
    id: String,
    cents: u64,
}

async fn bill(invoices: TypedTopic<u64>, order: Typed<Order>) -> HandlerResult {
    if order.cents == 0 {
        return Err(HandlerError::permanent("nothing to bill"));
    }
    invoices.publish(&order.cents).id(format!("invoice-{}", order.id)).await?;
    Ok(())
}

async fn start_billing(mq: &Mq) -> anymq::Result<Subscription> {
    let orders = mq.topic("order.created")?.json::<Order>();
    let invoices = mq.topic("invoice.sent")?.json::<u64>();
    let hourly = RetryPolicy::schedule([Duration::from_secs(3600)]);
    orders.subscribe("billing").retry(hourly).state(invoices).start(bill).await
}

#[tokio::test]
async fn a_free_order_is_refused_for_good() -> anymq::Result<()> {
    let mq = TestMq::new().await?;
    let order = Order { id: "A1".into(), cents: 0 };
    let third_attempt = Typed::from_parts(order, Delivery::new("").with_attempt(3));

    let error = bill(mq.topic("invoice.sent")?.json(), third_attempt).await.unwrap_err();
    assert!(error.is_permanent());
    assert!(mq.published("invoice.sent")?.is_empty());
    Ok(())
}

async fn add_tax(request: Request<u64>) -> HandlerResult<u64> {
    Ok(request.payload() * 120 / 100)
}

#[tokio::test]
async fn a_quote_includes_tax() -> HandlerResult {
    assert_eq!(add_tax(Request::new(1000)).await?, 1200);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_repeated_order_repeats_its_invoice_under_the_same_id() -> anymq::Result<()> {
    let mq = TestMq::like("kafka").await?;
    let _billing = start_billing(&mq).await?;

    mq.duplicate_next_publish("order.created")?;
    mq.topic("order.created")?.json().publish(&Order { id: "A1".into(), cents: 1999 }).await?;
    mq.wait_until_idle("order.created", "billing").await?;

    let invoices = mq.published("invoice.sent")?;
    assert_eq!(invoices.iter().map(|sent| sent.message_id()).collect::<Vec<_>>(), ["invoice-A1"; 2]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_free_order_becomes_a_dead_letter() -> anymq::Result<()> {
    let mq = TestMq::new().await?;
    let _billing = start_billing(&mq).await?;

    mq.topic("order.created")?.json().publish(&Order { id: "A1".into(), cents: 0 }).await?;
    mq.wait_until_done("order.created", "billing").await?;

    let letters = mq.dead_letters("order.created", "billing").list().await?;
    assert_eq!(letters[0].error_msg(), "nothing to bill");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_invoice_that_cannot_be_sent_is_sent_an_hour_later() -> anymq::Result<()> {
    let mq = TestMq::like("amqp").await?;
    let _billing = start_billing(&mq).await?;

    mq.fail_next_publish("invoice.sent", ErrorKind::Unavailable)?;
    mq.topic("order.created")?.json().publish(&Order { id: "A1".into(), cents: 1999 }).await?;
    mq.wait_until_idle("order.created", "billing").await?;
    assert!(mq.published("invoice.sent")?.is_empty());

    mq.wait_until_done("order.created", "billing").await?; // the hour passes at once
    assert_eq!(mq.published("invoice.sent")?.len(), 1);
    Ok(())
}
