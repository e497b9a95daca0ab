//! The statements on `anymq_dedup`.

use std::time::Duration;

use anymq::Result;
use futures::TryStreamExt;
use sha2::{Digest, Sha256};

use crate::{
    sql::{AnyPool, Database, Dialect, FORMAT_VERSION, Statement},
    store::format,
};

/// What every database can have in a primary key.
const MAX_ID_BYTES: usize = 255;

const HASHED: &str = "sha256:";

/// Old ids go in small batches, which hold their locks only briefly.
const REMOVAL_BATCH: u64 = 1000;

/// One message, for one group.
pub(super) struct Id {
    topic: String,
    group: String,
    message: String,
}

impl Id {
    pub(super) fn new(topic: &str, group: &str, id: String) -> Self {
        let fits = id.len() <= MAX_ID_BYTES && !id.contains('\0') && !id.starts_with(HASHED);
        let hashed = |id: &str| {
            Sha256::digest(id).iter().fold(HASHED.to_owned(), |text, byte| format!("{text}{byte:02x}"))
        };
        Self { topic: topic.into(), group: group.into(), message: if fits { id } else { hashed(&id) } }
    }

    /// Records it, and says whether it is new. It waits for a transaction that has recorded it and is still open.
    pub(super) async fn record<DB: Database>(
        &self,
        connection: &mut DB::Connection,
        retention: Duration,
    ) -> Result<bool> {
        let insert = DB::DIALECT.insert_new(&format!(
            "anymq_dedup (topic, group_name, message_id, expires_at_ms)
             SELECT ?, ?, ?, {} + {} FROM anymq_format WHERE version = {FORMAT_VERSION}",
            DB::DIALECT.now_ms(),
            retention.as_millis()
        ));
        let is_new = DB::execute(connection, self.bound_to(insert)).await? > 0;
        if !is_new {
            format::check_version_in::<DB>(connection).await?;
        }
        Ok(is_new)
    }

    pub(super) async fn is_recorded<DB: Database>(&self, connection: &mut DB::Connection) -> Result<bool> {
        let query = "SELECT 1 FROM anymq_dedup WHERE topic = ? AND group_name = ? AND message_id = ?";
        let rows: Vec<_> = DB::fetch(connection, self.bound_to(query.into())).try_collect().await?;
        Ok(!rows.is_empty())
    }

    fn bound_to(&self, sql: String) -> Statement<'_> {
        Statement::new(sql).bind([self.topic.as_str(), &self.group, &self.message])
    }
}

pub(super) async fn remove_expired(pool: &dyn AnyPool) -> Result<()> {
    let now = pool.dialect().now_ms();
    let expired =
        format!("FROM anymq_dedup WHERE expires_at_ms <= {now} ORDER BY expires_at_ms LIMIT {REMOVAL_BATCH}");
    let key = "topic, group_name, message_id";
    let delete = match pool.dialect() {
        Dialect::MySql => format!("DELETE {expired}"),
        _ => format!(
            "DELETE FROM anymq_dedup WHERE ({key}) IN (SELECT {key} {expired}) AND expires_at_ms <= {now}"
        ),
    };
    while pool.execute(Statement::new(&delete)).await? == REMOVAL_BATCH {}
    Ok(())
}
