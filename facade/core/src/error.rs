//! The one error type of anymq.

use std::{error::Error as StdError, fmt, sync::Arc};

/// A result whose error is anymq's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The numeric codes that anymq shares with openJiuwen.
pub mod codes {
    /// A failure that has no code of its own.
    pub const GENERIC: i32 = -1;
    /// The `Mq` or the server was shut down.
    pub const STOPPED: i32 = 110_002;
    /// An operation or a call timed out.
    pub const TIMEOUT: i32 = 110_100;
    /// The backend could not be configured or reached.
    pub const BACKEND: i32 = 110_200;
    /// Subscribing failed.
    pub const SUBSCRIBE: i32 = 110_210;
    /// Publishing failed.
    pub const PUBLISH: i32 = 110_211;
    /// A handler failed, or its result cannot be used.
    pub const HANDLER: i32 = 110_212;
    /// A remote handler failed and gave no code.
    pub const REMOTE_HANDLER: i32 = 110_213;
}

/// What went wrong, in terms that are the same on every backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The configuration, or an option given in code, is wrong.
    Config,
    /// A topic or group name breaks the naming rules.
    InvalidName,
    /// A property of the message is out of range or contradicts another.
    InvalidMessage,
    /// The payload or the headers exceed a limit.
    TooLarge,
    /// The program's own middleware refused the message. Nothing was sent.
    Rejected,
    /// The backend lacks the feature, or was not compiled in.
    Unsupported,
    /// The group or topic exists with other settings.
    Conflict,
    /// This `Mq` has a subscription to that topic and group already.
    AlreadySubscribed,
    /// The topic, group or message does not exist.
    NotFound,
    /// The broker cannot be reached, or cannot serve for now.
    Unavailable,
    /// The broker refused the credentials or the operation, or its certificate is not trusted.
    Auth,
    /// The deadline passed. Whether the operation took effect is unknown.
    Timeout,
    /// A group had no room for the message until the deadline. Nothing was stored.
    QueueFull,
    /// A limit on calls in flight or on buffered chunks was reached.
    Overloaded,
    /// The `Mq` or the subscription is shut down.
    Closed,
    /// Bytes do not have the form that was asked for.
    Decode,
    /// The handler of a call failed. [`Error::code`] and [`Error::message`] are the handler's.
    Remote,
    /// A stream lost chunks on the way.
    Incomplete,
    /// The broker refused for another reason, and asking again will not help.
    Backend,
}

/// An error from any part of anymq. Its text names the cause and what to change, and never holds a secret.
#[derive(Clone)]
pub struct Error(Box<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    message: String,
    code: Option<i32>,
    topic: Option<String>,
    operation: Option<&'static str>,
    broker_code: Option<i32>,
    may_be_stored: bool,
    is_stored_in_part: bool,
    source: Option<Arc<dyn StdError + Send + Sync>>,
}

impl Error {
    /// An error of this kind. The message should say what to change.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let may_be_stored = matches!(kind, ErrorKind::Unavailable | ErrorKind::Timeout);
        let message = message.into();
        Self(Box::new(Inner {
            kind,
            message,
            code: None,
            topic: None,
            operation: None,
            broker_code: None,
            may_be_stored,
            is_stored_in_part: false,
            source: None,
        }))
    }

    /// Attaches the underlying error. It must not print a secret.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        self.0.source = Some(Arc::from(source.into()));
        self
    }

    /// Replaces the code that the kind implies.
    #[must_use]
    pub fn with_code(mut self, code: i32) -> Self {
        self.0.code = Some(code);
        self
    }

    /// Sets [`topic`](Self::topic). The engine does that, so a backend need not.
    #[must_use]
    pub fn with_topic(mut self, topic: &str) -> Self {
        self.0.topic = Some(topic.into());
        self
    }

    /// Sets [`operation`](Self::operation). The engine does that, so a backend need not.
    #[must_use]
    pub fn with_operation(mut self, operation: &'static str) -> Self {
        self.0.operation = Some(operation);
        self
    }

    /// Sets [`broker_code`](Self::broker_code).
    #[must_use]
    pub fn with_broker_code(mut self, code: i32) -> Self {
        self.0.broker_code = Some(code);
        self
    }

    /// Marks the failure of a message that had been sent, so that the broker [may have it](Self::may_be_stored).
    #[must_use]
    pub fn with_may_be_stored(mut self) -> Self {
        self.0.may_be_stored = true;
        self
    }

    /// Marks the failure of a message that is [stored in part](Self::is_stored_in_part).
    #[must_use]
    pub fn with_stored_in_part(mut self) -> Self {
        self.0.is_stored_in_part = true;
        self.with_may_be_stored()
    }

    /// Puts what was being done in front of the message.
    #[must_use]
    pub fn context(mut self, doing: impl fmt::Display) -> Self {
        self.0.message = format!("{doing}: {}", self.0.message);
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The text of the error, as `Display` prints it.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The topic of the operation that failed, as the program names it.
    pub fn topic(&self) -> Option<&str> {
        self.0.topic.as_deref()
    }

    /// What failed, named after the method that began it: `connect`, `publish`, `subscribe`, `serve`, `invoke`, `stream`,
    /// `declare`, `redrive` and so on.
    pub fn operation(&self) -> Option<&str> {
        self.0.operation
    }

    /// The number in the broker's own refusal, if it gave one: Pulsar's `ServerError`, AMQP's reply code, RocketMQ's response
    /// code, Kafka's error code, or SQLite's extended result code.
    pub fn broker_code(&self) -> Option<i32> {
        self.0.broker_code
    }

    /// Whether the same operation may succeed later.
    pub fn is_temporary(&self) -> bool {
        use ErrorKind::{Incomplete, Overloaded, QueueFull, Timeout, Unavailable};
        matches!(self.0.kind, Unavailable | Timeout | QueueFull | Overloaded | Incomplete)
    }

    /// For a failed publish: whether the broker may have the message all the same. If not, it was never stored.
    ///
    /// It is true of every `Unavailable` and `Timeout`, and of any other error that follows a try without an answer.
    pub fn may_be_stored(&self) -> bool {
        self.0.may_be_stored
    }

    /// For a failed publish: whether some groups or replicas are likely to have the message, though not all that it needs.
    /// Each further try gives them another copy, so a publish makes only two more.
    pub fn is_stored_in_part(&self) -> bool {
        self.0.is_stored_in_part
    }

    /// The handler's own code for a failed call, else one of [`codes`].
    pub fn code(&self) -> i32 {
        self.0.code.unwrap_or(match self.0.kind {
            ErrorKind::Closed => codes::STOPPED,
            ErrorKind::Timeout => codes::TIMEOUT,
            ErrorKind::Config | ErrorKind::Unavailable | ErrorKind::Auth => codes::BACKEND,
            ErrorKind::Conflict | ErrorKind::AlreadySubscribed => codes::SUBSCRIBE,
            ErrorKind::InvalidMessage | ErrorKind::TooLarge | ErrorKind::Rejected | ErrorKind::QueueFull => {
                codes::PUBLISH
            }
            ErrorKind::Remote => codes::REMOTE_HANDLER,
            _ => codes::GENERIC,
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

// `fn main() -> Result<..>` prints this form, so it reads as a sentence too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)?;
        match &self.0.source {
            Some(source) => write!(f, " (caused by: {source})"),
            None => Ok(()),
        }
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
