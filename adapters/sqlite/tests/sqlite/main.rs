//! The backend on real files. `integration` has what needs several processes.

mod files;
mod format;
mod members;
mod retention;

use std::path::PathBuf;

use anymq::{MessageQueueConfig, MessageQueueFactory, Mq, QueueMessage, Subscribe, Subscription};
use anymq_sqlite::SqliteBackend;
use anymq_testkit::Seen;
use rusqlite::Connection;
use tempfile::TempDir;

mod conformance {
    use anymq_core::{Backend, MessageQueue, Result, Settings, async_trait};

    use super::*;

    /// Keeps its folder for as long as a case runs.
    struct InFolder {
        _site: Site,
    }

    #[async_trait]
    impl Backend for InFolder {
        fn name(&self) -> &str {
            "sqlite"
        }

        async fn connect(&self, settings: &Settings) -> Result<std::sync::Arc<dyn MessageQueue>> {
            SqliteBackend::default().connect(settings).await
        }
    }

    fn target() -> anymq_testkit::Target {
        let site = Site::new();
        let config = site.config("");
        anymq_testkit::Target::new(InFolder { _site: site }, config)
    }

    anymq_testkit::conformance!(target());
}

/// A folder for one database.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("anymq.db")
    }

    /// `more` goes into the backend's table.
    fn config(&self, more: &str) -> MessageQueueConfig {
        format!("backend = 'sqlite'\n[backends.sqlite]\npath = {:?}\n{more}", self.path()).parse().unwrap()
    }

    async fn connect(&self, more: &str) -> anymq::Result<Mq> {
        MessageQueueFactory::new().register(SqliteBackend::default()).create(&self.config(more)).await
    }

    async fn mq(&self) -> Mq {
        self.connect("").await.unwrap()
    }

    /// Another program's connection.
    fn sql(&self) -> Connection {
        Connection::open(self.path()).unwrap()
    }

    fn number(&self, query: &str) -> i64 {
        self.sql().query_row(query, [], |row| row.get(0)).unwrap()
    }
}

async fn listen(subscribe: Subscribe) -> (Subscription, Seen<QueueMessage>) {
    let seen = Seen::default();
    let noted = seen.clone();
    let started = subscribe.start(move |delivery| {
        noted.push(delivery.into_message());
        async { Ok(()) }
    });
    (started.await.unwrap(), seen)
}

fn bodies(messages: &[QueueMessage]) -> Vec<&str> {
    messages.iter().map(|message| message.decode_text().unwrap()).collect()
}
