//! The outbox's tables, in a schema of the benchmark's own.

use anyhow::Result;
use anymq_sql::Store;
use sqlx::{AssertSqlSafe, PgPool, postgres::PgConnectOptions};

const SCHEMA: &str = "anymq_bench";

pub const KEYS: usize = 1000;

pub struct Database {
    pub pool: PgPool,
}

impl Database {
    pub async fn create() -> Result<Self> {
        let url = std::env::var("ANYMQ_TEST_POSTGRES_URL");
        let options: PgConnectOptions =
            url.as_deref().unwrap_or("postgres://postgres:anymq@127.0.0.1:25432/postgres").parse()?;
        let database = Self { pool: PgPool::connect_with(options.options([("search_path", SCHEMA)])).await? };
        database.execute(format!("DROP SCHEMA IF EXISTS {SCHEMA} CASCADE; CREATE SCHEMA {SCHEMA}")).await?;
        Store::new(database.pool.clone()).init().await?;
        // A vacuum would fall into some rounds and not into others.
        database.execute("ALTER TABLE anymq_outbox SET (autovacuum_enabled = false)".into()).await?;
        Ok(database)
    }

    /// Leaves just these rows in the outbox, with ids from 1. They are as `Outbox::publish` writes them.
    pub async fn fill(&self, topic: &str, rows: usize, bytes: usize) -> Result<()> {
        self.execute("TRUNCATE anymq_outbox RESTART IDENTITY".into()).await?;
        let message = format!(
            r#"'{{"message_id":"' || gen_random_uuid() || '","payload_text":"' || repeat('x', {bytes}) ||
               '","error_code":0,"error_msg":"","key":"' || n % {KEYS} ||
               '","app_id":"anymq-bench-outbox","producer":"host-12345-abcdef","timestamp_ms":' ||
               floor(extract(epoch FROM now()) * 1000) || '}}'"#
        );
        let insert = format!(
            "INSERT INTO anymq_outbox (topic, message) SELECT '{topic}', {message} FROM generate_series(1, {rows}) n"
        );
        self.execute(insert).await?;
        self.execute("CHECKPOINT".into()).await
    }

    pub async fn has_row(&self, id: usize) -> Result<bool> {
        let query = sqlx::query("SELECT 1 FROM anymq_outbox WHERE id = $1").bind(id as i64);
        Ok(query.fetch_optional(&self.pool).await?.is_some())
    }

    pub async fn remove(self) -> Result<()> {
        self.execute(format!("DROP SCHEMA {SCHEMA} CASCADE")).await
    }

    pub async fn execute(&self, sql: String) -> Result<()> {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&self.pool).await?;
        Ok(())
    }
}
