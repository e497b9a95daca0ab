//! Telling that anymq's own exchange has been deleted, also in a process that never saw it, and also if it is back without its
//! bindings.
//!
//! Two exchanges that carry no messages are made with it. [`INTACT`] has one binding, to that exchange, and the broker deletes it
//! with that binding. [`MADE`] is made last, and stays.

use anymq_core::{ErrorKind, Result};
use lapin::{ExchangeKind, options::ExchangeDeclareOptions, types::FieldTable};

use super::channel::{AdminChannel, exchange_exists};
use crate::{
    error,
    names::{EXCHANGE, INTACT, MADE},
};

/// Says whether the witnesses must be declared, and notes a deletion. It fails while subscribers may still be unaware of one.
pub(super) async fn are_missing(admin: &mut AdminChannel<'_>) -> Result<bool> {
    match look(admin).await {
        Err(refusal) if refusal.kind() == ErrorKind::Auth => Ok(false),
        outcome => outcome,
    }
}

async fn look(admin: &mut AdminChannel<'_>) -> Result<bool> {
    let (intact, made) = (INTACT.into(), MADE.into());
    let connection = admin.connection.clone();
    let seen = &connection.seen_exchanges;
    // In this order, a process that is just making both is not taken for a deletion.
    let was_made = seen.contains(&made) || exchange_exists(admin.channel().await?, &made).await?;
    if exchange_exists(admin.channel().await?, &intact).await? {
        seen.insert(&intact);
        if was_made {
            seen.insert(&made);
        }
        return Ok(!was_made);
    }
    if seen.remove(&intact) || (was_made && !seen.contains(&made)) {
        seen.remove(&EXCHANGE.into());
        seen.insert(&made);
        admin.client.deleted_exchanges.insert(&EXCHANGE.into());
    }
    admin.client.deleted_exchanges.check_may_create(&EXCHANGE.into())?;
    Ok(true)
}

/// A user who may not do that goes on without them.
pub(super) async fn declare(admin: &mut AdminChannel<'_>) -> Result<()> {
    let channel = admin.channel().await?;
    let declare = |name: &str, auto_delete| {
        let options =
            ExchangeDeclareOptions { durable: true, internal: true, auto_delete, ..Default::default() };
        channel.exchange_declare(name.into(), ExchangeKind::Fanout, options, FieldTable::default())
    };
    let declaring = async {
        declare(INTACT, true).await?;
        channel
            .exchange_bind(
                EXCHANGE.into(),
                INTACT.into(),
                "".into(),
                Default::default(),
                FieldTable::default(),
            )
            .await?;
        declare(MADE, false).await
    };
    match declaring.await.map_err(error::interrupted) {
        Ok(()) => {
            [INTACT, MADE].into_iter().for_each(|name| admin.connection.seen_exchanges.insert(&name.into()))
        }
        Err(refusal) if refusal.kind() == ErrorKind::Auth => {}
        Err(error) => return Err(error),
    }
    Ok(())
}
