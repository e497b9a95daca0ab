//! The crash limit. A handler plays the death of its process by cutting its connection off for good.

use anymq::{Delivery, HandlerError};
use futures::future::join;
use tokio::time::sleep;

use super::support::*;
use crate::{kit::Kit, seen::Seen};

const LIMIT: u32 = 2;

pub(super) async fn a_message_that_kills_its_process_becomes_the_only_dead_letter(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    mq.declare(&topic, "g").await.unwrap();
    let innocent = names(0..20);
    let mut messages = Vec::from_iter(innocent.iter().map(named));
    messages.insert(6, named("poison"));
    send(&mq, &topic, messages).await;

    let handled = Seen::default();
    let mut crashes = 0;
    loop {
        let (process, tap) = kit.tapped().await;
        let (note, running_on) = (handled.clone(), tap.clone());
        let handler = move |delivery: Delivery| {
            let (note, tap) = (note.clone(), running_on.clone());
            async move {
                if id(&delivery) == "poison" {
                    tap.crash();
                }
                // Long enough for others to run beside the poison, and to die with it.
                tokio::select! {
                    () = tap.has_crashed() => return Err(HandlerError::release("the process is dead")),
                    () = sleep(SECOND / 20) => note.push(id(&delivery)),
                }
                Ok(())
            }
        };
        let options = process.subscribe(&topic, "g").concurrency(4).crash_limit(LIMIT);
        let subscription = options.start(handler).await.unwrap();
        tokio::select! {
            () = tap.has_crashed() => drop(subscription.closed().await),
            _ = join(all_of(&handled, &innocent), dead_letters(&mq, &topic, 1)) => break,
        }
        crashes += 1;
        assert!(crashes <= LIMIT + 2, "the crash loop does not end");
    }
    assert!(crashes >= LIMIT, "it was given up after {crashes} crashes");
    let letters = mq.dead_letters(&topic, "g").list().await.unwrap();
    assert_eq!(ids(&letters), ["poison"]);
    assert!(letters[0].error_msg().contains("killed its process"), "{letters:?}");
}
