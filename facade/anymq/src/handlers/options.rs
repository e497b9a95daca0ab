//! Gives a builder the options of the builder that it wraps, so that a program may set them in any order.

/// Writes each method as a call of the one in the field `inner`, which is documented at `$builder`.
macro_rules! forward {
    ($builder:ident: $($option:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[doc = concat!("As [`", stringify!($builder), "::", stringify!($option), "`](crate::", stringify!($builder), "::", stringify!($option), ").")]
        pub fn $option(self, $($argument: $type),*) -> Self {
            Self { inner: self.inner.$option($($argument),*), ..self }
        }
    )*};
}

macro_rules! subscription_options {
    () => {
        super::options::forward! {
            Subscribe:
            concurrency(concurrency: usize);
            ordered(ordered: bool);
            retry(retry: crate::delivery::RetryPolicy);
            handler_timeout(timeout: std::time::Duration);
            drain_timeout(timeout: std::time::Duration);
            tag(tag: impl Into<String>);
            start_at(start: anymq_core::Start);
            dead_letter_expired(dead_letter_expired: bool);
            prefetch(prefetch: usize);
            limit(messages: usize);
            rate_limit(attempts: u32, period: std::time::Duration);
            crash_limit(crashes: u32);
        }
    };
}

pub(super) use {forward, subscription_options};
