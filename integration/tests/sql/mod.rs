//! The outbox and de-duplication, on real databases.

/// Runs each of these `async fn<DB>(&Db<DB>)` as a test on PostgreSQL, MySQL and SQLite.
macro_rules! on_every_database {
    ($($case:ident),+ $(,)?) => {
        on_every_database!(@ postgres, $($case)+);
        on_every_database!(@ mysql, $($case)+);
        on_every_database!(@ sqlite, $($case)+);
    };
    (@ $database:ident, $($case:ident)+) => {
        mod $database {$(
            #[tokio::test]
            async fn $case() {
                let db = crate::sql::support::Db::$database().await;
                super::$case(&db).await;
                db.remove().await;
            }
        )+}
    };
}

/// The same without SQLite, for a test that has two writing transactions open at once.
macro_rules! on_every_server {
    ($($case:ident),+ $(,)?) => {
        mod servers {
            use super::{$($case),+};
            on_every_database!(@ postgres, $($case)+);
            on_every_database!(@ mysql, $($case)+);
        }
    };
}

mod brokers;
mod command;
mod dedup;
mod outbox;
mod parking;
mod rights;
pub(crate) mod support;
mod tables;
