//! How a handler fails.

use std::{any::Any, error::Error as StdError, fmt, panic::AssertUnwindSafe, time::Duration};

use anymq_core::{Error, ErrorKind};
use futures::FutureExt;

/// What a handler returns.
pub type HandlerResult<T = ()> = Result<T, HandlerError>;

/// Why a handler failed, and what should happen to its message.
///
/// `?` builds one from text, or from any error that is `Send` and `Sync`. The message is then retried, and dead-lettered
/// after the last attempt. A failure to decode, from anymq or `serde_json`, is permanent, and the failure of a nested
/// call keeps its code.
///
/// **That includes a failure to parse something other than the message**, such as a web service's answer. Wrap that in
/// [`new`](Self::new), or subscribe to a [`TypedTopic`](crate::TypedTopic), where `?` never makes a failure permanent.
pub struct HandlerError {
    cause: Box<dyn StdError + Send + Sync>,
    code: Option<i32>,
    pub(crate) verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Retry,
    RetryAfter(Duration),
    Permanent,
    /// `?` has met a failure to decode, which is taken for the message's fault.
    Undecodable,
    Release,
}

/// A [`HandlerError`] as a plain error. It cannot be one itself, since it converts from all of them.
#[derive(Debug)]
struct Boxed {
    error: HandlerError,
    mark: Mark,
}

impl fmt::Display for Boxed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl StdError for Boxed {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&self.mark)
    }
}

/// The source of a [`Boxed`]. Wrappers such as anyhow's hide the error that they hold, and show only its sources.
#[derive(Clone, Copy, Debug)]
struct Mark {
    code: Option<i32>,
    verdict: Verdict,
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.verdict {
            Verdict::Retry | Verdict::RetryAfter(_) => "the handler's failure may be retried",
            Verdict::Permanent | Verdict::Undecodable => "the handler's failure is permanent",
            Verdict::Release => "the handler has released its message",
        })
    }
}

impl StdError for Mark {}

impl HandlerError {
    /// A failure that another attempt may overcome. Give it an error, or just text. Unlike `?`, it makes even a failure to
    /// decode worth a retry.
    pub fn new(cause: impl Into<Self>) -> Self {
        Self { verdict: Verdict::Retry, ..cause.into() }
    }

    /// A failure that no attempt will overcome: the message is dead-lettered at once.
    pub fn permanent(cause: impl Into<Self>) -> Self {
        Self { verdict: Verdict::Permanent, ..cause.into() }
    }

    /// A failure whose next attempt, if one is left, comes after `wait` in place of the policy's backoff.
    pub fn retry_after(wait: Duration, cause: impl Into<Self>) -> Self {
        Self { verdict: Verdict::RetryAfter(wait), ..cause.into() }
    }

    /// Stops the subscription and gives the message back to its group, without counting a failure.
    /// [`Mq::health`](crate::Mq::health) then fails until the subscription is dropped.
    pub fn release(cause: impl Into<Self>) -> Self {
        Self { verdict: Verdict::Release, ..cause.into() }
    }

    /// Sets the `error_code` that the dead letter or the caller gets. Zero, which means success on the wire, sets none.
    #[must_use]
    pub fn with_code(self, code: i32) -> Self {
        Self { code: Some(code).filter(|&code| code != 0), ..self }
    }

    /// The code, if one was set.
    pub fn code(&self) -> Option<i32> {
        self.code
    }

    /// Whether the message becomes a dead letter at once. That is also true of a failure to decode that `?` has converted, though
    /// the subscription of a [`TypedTopic`](crate::TypedTopic) retries it.
    pub fn is_permanent(&self) -> bool {
        matches!(self.verdict, Verdict::Permanent | Verdict::Undecodable)
    }

    /// The wait that was given to [`retry_after`](Self::retry_after).
    pub fn wait(&self) -> Option<Duration> {
        match self.verdict {
            Verdict::RetryAfter(wait) => Some(wait),
            _ => None,
        }
    }

    /// The error that this was built from.
    pub fn cause(&self) -> &(dyn StdError + Send + Sync + 'static) {
        &*self.cause
    }

    /// The error that this was built from, without what should happen to the message.
    pub fn into_cause(self) -> Box<dyn StdError + Send + Sync> {
        self.cause
    }

    /// A boxed error that keeps the code, and what should happen to the message. `?` or `HandlerError::from` restores those,
    /// also from an error that wraps this one, as anyhow's does.
    ///
    /// ```
    /// # use anymq::HandlerError;
    /// let boxed = HandlerError::permanent("no such customer").into_boxed();
    /// assert!(HandlerError::from(boxed).is_permanent());
    /// ```
    pub fn into_boxed(self) -> Box<dyn StdError + Send + Sync> {
        Box::new(Boxed { mark: Mark { code: self.code, verdict: self.verdict }, error: self })
    }

    /// For a handler that got its payload decoded: whatever it failed to decode was not the message.
    pub(crate) fn after_decoding(self) -> Self {
        if self.verdict == Verdict::Undecodable { Self::new(self) } else { self }
    }

    fn panicked(panic: Box<dyn Any + Send>) -> Self {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Self::new(format!("the handler panicked: {}", text.unwrap_or("no message")))
    }
}

impl<E: Into<Box<dyn StdError + Send + Sync>>> From<E> for HandlerError {
    fn from(error: E) -> Self {
        let cause = match error.into().downcast::<Boxed>() {
            Ok(boxed) => return boxed.error,
            Err(cause) => cause,
        };
        let mark = sources(&*cause).find_map(|source| source.downcast_ref().copied());
        if let Some(Mark { code, verdict }) = mark {
            return Self { cause, code, verdict };
        }
        let ours = cause.downcast_ref::<Error>();
        let undecodable = ours.is_some_and(|error| error.kind() == ErrorKind::Decode)
            || cause.downcast_ref::<serde_json::Error>().is_some_and(|error| !error.is_io());
        let code = ours.filter(|error| error.kind() == ErrorKind::Remote).map(Error::code);
        Self { cause, code, verdict: if undecodable { Verdict::Undecodable } else { Verdict::Retry } }
    }
}

/// As [`HandlerError::into_boxed`], so that `?` works in a `main` or a test that calls a handler.
impl From<HandlerError> for Box<dyn StdError> {
    fn from(error: HandlerError) -> Self {
        error.into_boxed()
    }
}

fn sources(error: &dyn StdError) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    std::iter::successors(error.source(), |&error| error.source())
}

/// The error and its chain of sources.
impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.cause)?;
        sources(&*self.cause)
            .filter(|source| !source.is::<Mark>())
            .try_for_each(|source| write!(f, ": {source}"))
    }
}

impl fmt::Debug for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HandlerError({:?}, code {:?}: {self})", self.verdict, self.code)
    }
}

/// Runs users' code, and turns its panic into a failure.
pub(crate) fn catch_panic<T>(
    work: impl Future<Output = HandlerResult<T>>,
) -> impl Future<Output = HandlerResult<T>> {
    let caught = AssertUnwindSafe(work).catch_unwind();
    caught.map(|outcome| outcome.unwrap_or_else(|panic| Err(HandlerError::panicked(panic))))
}
