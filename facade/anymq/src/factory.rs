//! From a configuration to a connected [`Mq`].

use std::{fmt, sync::Arc, time::Duration};

use anymq_core::{
    Backend, Error, ErrorKind, Result,
    engine::{excerpt, nearest},
    settings::Credentials,
};
use futures::FutureExt;

use crate::{
    built_in,
    config::MessageQueueConfig,
    connection::Connection,
    context::Context,
    credentials::{Callback, Supplied},
    error::during,
    middleware::{Middleware, Stack},
    mq::Mq,
    publish::Identity,
    telemetry::Telemetry,
    time::show,
};

/// Creates an [`Mq`] on the backend that a configuration names.
///
/// A factory has one memory broker. Every `Mq` that it or its clones create on the memory backend shares that broker,
/// as several processes would share a real one.
#[derive(Clone)]
pub struct MessageQueueFactory {
    backends: Vec<Arc<dyn Backend>>,
    middleware: Stack,
    credentials: Option<Callback>,
}

impl MessageQueueFactory {
    /// A factory with the backends that were compiled in.
    pub fn new() -> Self {
        Self { backends: built_in::compiled(), middleware: Stack::default(), credentials: None }
    }

    /// Adds a backend, in place of any that has the same name.
    #[must_use]
    pub fn register(mut self, backend: impl Backend) -> Self {
        self.backends.retain(|known| known.name() != backend.name());
        self.backends.push(Arc::new(backend));
        self
    }

    /// Adds middleware to every `Mq` that is created from now on. Outgoing messages pass through them in the order in
    /// which they were added, and incoming ones in the opposite order.
    #[must_use]
    pub fn middleware(mut self, middleware: impl Middleware) -> Self {
        self.middleware.0.push(Arc::new(middleware));
        self
    }

    /// Has every `Mq` that is created from now on log in with what this gives, in place of the configured credentials.
    ///
    /// It is called for each new connection, and when a broker wants a fresh token, so let it keep what is costly to get. A
    /// failure counts as an outage.
    ///
    /// ```
    /// # async fn read_from_vault() -> std::io::Result<String> { Ok(String::new()) }
    /// let factory = anymq::MessageQueueFactory::new()
    ///     .credentials(async || Ok(anymq::Credentials::password("orders", read_from_vault().await?)));
    /// ```
    #[must_use]
    pub fn credentials<F>(mut self, callback: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
    {
        self.credentials = Some(Arc::new(move || callback().boxed()));
        self
    }

    /// Connects. A broker that is down is an error; there is no falling back to memory.
    pub async fn create(&self, config: &MessageQueueConfig) -> Result<Mq> {
        during("connect", None, self.connect(config)).await
    }

    async fn connect(&self, config: &MessageQueueConfig) -> Result<Mq> {
        let name = config.backend();
        let backend = self.find(name)?;
        let identity = Identity::new(config.app_id());
        let mut settings = config.settings(&format!("{}-{}", identity.app_id, identity.instance))?;
        let limit = settings.connect_timeout();
        let supplied = self.credentials.clone().map(|callback| Supplied::new(callback, limit));
        if let Some(supplied) = &supplied {
            settings = settings.with_credentials(supplied.source.clone());
        }
        // The backend has the same limit and a better error, so it gets a head start.
        let connected =
            tokio::time::timeout(limit + Duration::from_millis(500), backend.connect(&settings)).await;
        let queue = connected.unwrap_or_else(|_| {
            let text = format!(
                "{name} did not answer within {}; start it, or check `backends.{name}.url`",
                show(limit)
            );
            Err(Error::new(ErrorKind::Unavailable, text))
        })?;
        let connection = Connection::new(queue, config.clone());
        let required = config.required().iter().try_for_each(|&feature| connection.require(feature));
        let required = required.map_err(|error| error.context("`require` in the configuration is not met"));
        if let Err(error) = required.and(supplied.map_or(Ok(()), |supplied| supplied.check_asked(name))) {
            _ = tokio::time::timeout(config.timeouts().shutdown.get(), connection.close()).await;
            return Err(error);
        }
        warn_of_cluster_risks(&connection).await;
        let telemetry = Telemetry::new(name, built_in::messaging_system(name));
        Ok(Mq::new(Context::new(connection, identity, self.middleware.clone(), telemetry)))
    }

    fn find(&self, name: &str) -> Result<&dyn Backend> {
        if let Some(backend) = self.backends.iter().find(|backend| backend.name() == name) {
            return Ok(&**backend);
        }
        if built_in::has(name) {
            let text =
                format!("the {name} backend was not compiled in; build with anymq's cargo feature `{name}`");
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        let outside = self.backends.iter().map(|backend| backend.name()).filter(|name| !built_in::has(name));
        let known: Vec<_> = built_in::NAMES.into_iter().chain(outside).collect();
        let known_names = known.join(", ");
        // What does not look like a name may be an address with a password in it.
        let text = if name.chars().all(|c| c.is_alphanumeric() || matches!(c, '-' | '_' | ' ')) {
            let guess = nearest(name, &[&known[..], &built_in::ALIASES.map(|(alias, _)| alias)].concat());
            let guess = guess.map(|near| format!(" (did you mean `{near}`?)")).unwrap_or_default();
            format!("unknown backend {:?}{guess}; set `backend` to one of {known_names}", excerpt(name))
        } else {
            format!(
                "`backend` is not a name; set it to one of {known_names}, and put an address in `backends.<name>.url`"
            )
        };
        Err(Error::new(ErrorKind::Config, text))
    }
}

/// The answer may need a node that is down, so the start waits for it only briefly.
async fn warn_of_cluster_risks(connection: &Connection) {
    let backend = connection.backend.clone();
    let limit = connection.config.timeouts().admin.get();
    let operations = connection.operations();
    let warning = connection.runtime.spawn(async move {
        match tokio::time::timeout(limit, backend.cluster_risks()).await {
            Ok(Ok(risks)) => risks.iter().for_each(|risk| tracing::warn!("{risk}")),
            Ok(Err(error)) if !operations.is_closed() => {
                tracing::warn!("cannot tell whether the cluster survives the loss of a node: {error}");
            }
            _ => tracing::debug!("the broker did not tell whether it survives the loss of a node"),
        }
    });
    _ = tokio::time::timeout(Duration::from_secs(1), warning).await;
}

impl Default for MessageQueueFactory {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MessageQueueFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MessageQueueFactory")?;
        f.debug_list().entries(self.backends.iter().map(|backend| backend.name())).finish()
    }
}
