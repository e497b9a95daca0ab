//! The program's callback for credentials, as a backend gets it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anymq_core::{
    Error, ErrorKind, Result,
    settings::{CredentialSource, Credentials},
};
use futures::future::BoxFuture;
use tokio::runtime::Handle;

pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(crate) type Callback = Arc<dyn Fn() -> BoxFuture<'static, Result<Credentials, Failure>> + Send + Sync>;

/// The callback for one `Mq`.
pub(crate) struct Supplied {
    pub(crate) source: CredentialSource,
    was_asked: Arc<AtomicBool>,
}

impl Supplied {
    /// The callback runs on the present runtime, whichever thread of the backend asks.
    pub(crate) fn new(callback: Callback, limit: Duration) -> Self {
        let was_asked = Arc::new(AtomicBool::new(false));
        let asked = was_asked.clone();
        let source =
            CredentialSource::spawned("the credentials callback", Handle::current(), limit, move || {
                asked.store(true, Relaxed);
                let fetching = callback();
                async {
                    fetching.await.map_err(|failure| {
                        let text = format!("the credentials callback failed: {failure}");
                        Error::new(ErrorKind::Unavailable, text).with_source(failure)
                    })
                }
            });
        Self { source, was_asked }
    }

    /// A backend that has connected without asking is older than the callback.
    pub(crate) fn check_asked(&self, backend: &str) -> Result<()> {
        if self.was_asked.load(Relaxed) {
            return Ok(());
        }
        let text =
            format!("the {backend} backend takes no credentials from a callback; put them in its table");
        Err(Error::new(ErrorKind::Unsupported, text))
    }
}
