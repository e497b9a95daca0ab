//! Transactional messages.

use anymq::{QueueMessage, Resolution};

use super::support::*;
use crate::{kit::Kit, seen::Seen};

pub(super) async fn a_half_message_is_delivered_only_once_it_is_committed(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    mq.declare(&topic, "g").ordered(true).await.unwrap();
    let producer = mq.transactions(&kit.topic(), async |_| Ok(Resolution::Unknown)).await.unwrap();
    let rolled_back = producer.begin(&topic, keyed("k", "rolled back")).await.unwrap();
    let committed = producer.begin(&topic, keyed("k", "committed").with_header("h", "v")).await.unwrap();
    assert!(
        !committed.transaction_id().is_empty() && committed.transaction_id() != rolled_back.transaction_id()
    );

    let overtaking = mq.publish(&topic, keyed("k", "overtakes")).await.unwrap();
    rolled_back.roll_back().await.unwrap();
    let receipt = committed.commit().await.unwrap();
    let seen = take(mq.subscribe(&topic, "g").ordered(true), 2).await;
    assert_eq!(seen, [overtaking.message().clone(), receipt.message().clone()]);
    assert!(seen[1].transaction_id().is_some());
}

pub(super) async fn another_producer_settles_what_was_left_open(kit: Kit) {
    let (first, second) = (kit.mq().await, kit.mq().await);
    let (topic, group) = (kit.topic(), kit.topic());
    let (_subscription, delivered) = listen(second.subscribe(&topic, "g")).await;
    let producer = first.transactions(&group, async |_| Ok(Resolution::Unknown)).await.unwrap();
    let mut left_open = Vec::new();
    for name in ["undone", "done"] {
        left_open.push(producer.begin(&topic, keyed("k", name)).await.unwrap().message().clone());
    }
    first.shutdown().await.unwrap();

    let asked = Seen::default();
    let noted = asked.clone();
    let check = move |message: QueueMessage| {
        noted.push(message.clone());
        async move { Ok(if message.message_id() == "done" { Resolution::Commit } else { Resolution::RollBack }) }
    };
    let _producer = second.transactions(&group, check).await.unwrap();
    asked.until("both checks", |asked| left_open.iter().all(|message| asked.contains(message))).await;
    assert_eq!(set(delivered.at_least(1).await), set(["done".to_owned()]));
}
