//! From a URL to a pool. No error repeats the URL, which may hold a password.

use std::{sync::Arc, time::Duration};

use anymq::{Error, ErrorKind, Result};
use sqlx::{ConnectOptions, Connection, pool::PoolOptions};
use tokio::time::timeout;
use url::Url;

use crate::sql::{AnyPool, Database, Dialect, error::explain};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A relay reads or deletes on one while it renews its lease on another.
const CONNECTIONS: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MissingFile {
    Refuse,
    Create,
}

pub(super) async fn connect(url: &str, missing_file: MissingFile) -> Result<Arc<dyn AnyPool>> {
    let url = url.trim();
    let dialect = Dialect::of_url(url)?;
    let place = match dialect {
        Dialect::Sqlite => url.split('?').next().unwrap_or_default().to_owned(),
        _ => address(url)?,
    };
    let opened = match dialect {
        #[cfg(feature = "postgres")]
        Dialect::Postgres => open::<sqlx::Postgres>(url.parse().map_err(explain)?).await,
        #[cfg(feature = "mysql")]
        Dialect::MySql => open::<sqlx::MySql>(url.parse().map_err(explain)?).await,
        #[cfg(feature = "sqlite")]
        Dialect::Sqlite => open::<sqlx::Sqlite>(sqlite_options(url, missing_file)?).await,
        #[allow(unreachable_patterns, reason = "it depends on the features")]
        _ => {
            let feature = format!("{dialect:?}").to_lowercase();
            Err(Error::new(
                ErrorKind::Unsupported,
                format!("build with the cargo feature `{feature}` of anymq-sql"),
            ))
        }
    };
    _ = missing_file;
    opened.map_err(|error: Error| error.context(format_args!("cannot open the database at {place}")))
}

#[cfg(feature = "sqlite")]
fn sqlite_options(url: &str, missing_file: MissingFile) -> Result<sqlx::sqlite::SqliteConnectOptions> {
    let options: sqlx::sqlite::SqliteConnectOptions = url.parse().map_err(explain)?;
    // Such a database would end with the pool.
    if options.get_filename().as_os_str().is_empty()
        || url.contains(":memory:")
        || !url.starts_with("sqlite:")
    {
        return Err(Error::new(
            ErrorKind::Config,
            "the database's URL names no file; write it as sqlite:app.db",
        ));
    }
    Ok(if missing_file == MissingFile::Create { options.create_if_missing(true) } else { options })
}

/// The host and the port.
fn address(url: &str) -> Result<String> {
    let bad = |why: &str| {
        let text = format!(
            "the database's URL cannot be read ({why}); write it as postgres://user:password@host:port/name, with any \
             / ? # or @ in the password percent-encoded"
        );
        Error::new(ErrorKind::Config, text)
    };
    let url = Url::parse(url).map_err(|error| bad(&error.to_string()))?;
    if !url.has_authority() {
        return Err(bad("it has no //"));
    }
    // Such a character in a password ends the login early. A part of the password would then be shown as the port or the name.
    let is_in_option_name = |(name, _): (std::borrow::Cow<'_, str>, _)| name.contains('@');
    if url.path().contains('@') || url.fragment().is_some() || url.query_pairs().any(is_in_option_name) {
        return Err(bad("an @ or # comes after its host"));
    }
    // sqlx logs each option that it does not know, with its value.
    if url.query_pairs().any(|(name, _)| name != "password" && name.to_lowercase().contains("pass")) {
        let text = "the database's URL has a password option that sqlx lacks, such as `sslpassword`; use a key that is not encrypted";
        return Err(Error::new(ErrorKind::Config, text));
    }
    let host = url.host_str().unwrap_or("localhost");
    Ok(url.port().map_or_else(|| host.into(), |port| format!("{host}:{port}")))
}

/// A pool would try for 30 s, and then not say what was wrong. So a lone connection comes first.
async fn open<DB: Database>(options: <DB::Connection as Connection>::Options) -> Result<Arc<dyn AnyPool>> {
    let no_answer =
        |_| Error::new(ErrorKind::Unavailable, "it does not answer; check that it runs, and its URL");
    let first = timeout(CONNECT_TIMEOUT, options.connect()).await.map_err(no_answer)?.map_err(explain)?;
    _ = first.close().await;
    let pool = PoolOptions::<DB>::new().max_connections(CONNECTIONS).acquire_timeout(CONNECT_TIMEOUT);
    Ok(Arc::new(pool.connect_lazy_with(options)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_password_is_taken_for_the_address() {
        assert_eq!(address("postgres://app:p%2Fw@db.example:5433/shop?user=a@b").unwrap(), "db.example:5433");
        for password in ["4711/secret", "4711?secret", "4711#secret", "secret/4711"] {
            let error =
                address(&format!("postgres://app:{password}@db.example/shop")).unwrap_err().to_string();
            assert!(
                error.contains("percent-encoded") && !error.contains("4711") && !error.contains("secret"),
                "{error}"
            );
        }
    }
}
