//! Noticing that anymq's own exchange has been deleted, and leading it to the groups' queues again.
//!
//! Three internal exchanges are made with it. The first two are witnesses: each has one binding, to that exchange, and the broker
//! deletes it with that binding. So they tell of a deletion even if the exchange is back, and even to a new process.
//!
//! | Exchange | After a deletion | So it tells |
//! |---|---|---|
//! | [`INTACT`] | It is made again once all running subscribers have noticed | Whether a deletion is still to be mended |
//! | [`ORIGINAL`] | It is never made again | Whether there has ever been one |
//! | [`BACKUP`] | It stays, with a copy of each group's binding | That the witnesses have existed, since it is made last |
//!
//! Once there has been a deletion, whoever uses a topic binds the backup to the exchange by that topic's key. That also reaches the
//! groups which have no running member. A queue that is reached both ways gets one copy.

use anymq_core::{ErrorKind, Result};
use lapin::{
    ExchangeKind,
    options::ExchangeDeclareOptions,
    types::{FieldTable, ShortString},
};

use super::channel::{AdminChannel, exchange_exists};
use crate::{
    error,
    names::{BACKUP, EXCHANGE, INTACT, ORIGINAL},
};

/// Says whether the witnesses must be declared, and notes a deletion. It fails while subscribers may still be unaware of one.
pub(super) async fn are_missing(admin: &mut AdminChannel<'_>) -> Result<bool> {
    Ok(if_allowed(look(admin).await)?.unwrap_or(false))
}

async fn look(admin: &mut AdminChannel<'_>) -> Result<bool> {
    let connection = admin.connection.clone();
    let seen = &connection.seen_exchanges;
    let (knew_intact, knew_backup) = (seen.contains(&INTACT.into()), seen.contains(&BACKUP.into()));
    // In this order, a process that is just making both is not taken for a deletion.
    let has_backup = knew_backup || find(admin, BACKUP).await?;
    if find(admin, INTACT).await? {
        return Ok(!has_backup);
    }
    // If only the backup was known, an earlier look has noted this deletion.
    let is_news = knew_intact || (has_backup && !knew_backup);
    if is_news {
        seen.remove(&EXCHANGE.into());
        admin.client.deleted_exchanges.insert(&EXCHANGE.into());
    }
    admin.client.deleted_exchanges.check_may_create(&EXCHANGE.into())?;
    Ok(true)
}

/// Asks whether an exchange exists, and remembers the answer.
async fn find(admin: &mut AdminChannel<'_>, name: &str) -> Result<bool> {
    let name = name.into();
    let exists = exchange_exists(admin.channel().await?, &name).await?;
    let seen = &admin.connection.seen_exchanges;
    if exists {
        seen.insert(&name);
    } else {
        seen.remove(&name);
    }
    Ok(exists)
}

pub(super) async fn declare(admin: &mut AdminChannel<'_>) -> Result<()> {
    let declaring = async {
        declare_witness(admin, INTACT).await?;
        if !has_backup(admin) {
            declare_witness(admin, ORIGINAL).await?;
            declare_internal(admin, BACKUP, false).await?;
            admin.connection.seen_exchanges.insert(&BACKUP.into());
        }
        Ok(())
    };
    if_allowed(declaring.await).map(drop)
}

async fn declare_witness(admin: &mut AdminChannel<'_>, name: &str) -> Result<()> {
    declare_internal(admin, name, true).await?;
    admin.bind_exchange(EXCHANGE.into(), name.into(), "".into(), FieldTable::default()).await?;
    admin.connection.seen_exchanges.insert(&name.into());
    Ok(())
}

async fn declare_internal(admin: &mut AdminChannel<'_>, name: &str, auto_delete: bool) -> Result<()> {
    let options = ExchangeDeclareOptions { durable: true, internal: true, auto_delete, ..Default::default() };
    let channel = admin.channel().await?;
    let declared =
        channel.exchange_declare(name.into(), ExchangeKind::Direct, options, FieldTable::default());
    declared.await.map_err(error::interrupted)
}

/// Keeps a copy of a group's binding.
pub(super) async fn back_up(
    admin: &mut AdminChannel<'_>,
    queue: ShortString,
    key: ShortString,
) -> Result<()> {
    if !has_backup(admin) {
        return Ok(());
    }
    let bound = admin.bind(queue, BACKUP.into(), key).await;
    check_backup(admin, bound)
}

/// Sends a topic's messages through the backup too, if the exchange has ever been deleted.
pub(super) async fn restore_route(admin: &mut AdminChannel<'_>, key: ShortString) -> Result<()> {
    if !has_backup(admin) || if_allowed(find(admin, ORIGINAL).await)? != Some(false) {
        return Ok(());
    }
    bind_backup(admin, EXCHANGE.into(), key, FieldTable::default()).await
}

/// Has the backup take these messages of another exchange.
pub(crate) async fn bind_backup(
    admin: &mut AdminChannel<'_>,
    source: ShortString,
    key: ShortString,
    headers: FieldTable,
) -> Result<()> {
    if !has_backup(admin) {
        return Ok(());
    }
    let bound = admin.bind_exchange(BACKUP.into(), source, key, headers).await;
    check_backup(admin, bound)
}

fn has_backup(admin: &AdminChannel<'_>) -> bool {
    admin.connection.seen_exchanges.contains(&BACKUP.into())
}

/// A binding may have failed because the backup itself was deleted, so the next try looks for that again.
fn check_backup(admin: &AdminChannel<'_>, bound: Result<()>) -> Result<()> {
    if_allowed(bound).map(drop).inspect_err(|_| _ = admin.connection.seen_exchanges.remove(&BACKUP.into()))
}

/// A user who has no right to these exchanges goes on without them.
fn if_allowed<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(refusal) if refusal.kind() == ErrorKind::Auth => Ok(None),
        outcome => outcome.map(Some),
    }
}
