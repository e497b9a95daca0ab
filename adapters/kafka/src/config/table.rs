//! The keys of `[backends.kafka]`, as they are written.

use std::num::NonZeroU16;

use anymq_core::settings::{Secret, Span, Tls, Url};
use serde::Deserialize;

use super::options::Options;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Table {
    pub(super) url: Option<Url>,
    pub(super) partitions: Option<NonZeroU16>,
    pub(super) replication: Option<NonZeroU16>,
    pub(super) username: Option<String>,
    pub(super) password: Option<Secret>,
    pub(super) sasl_mechanism: Option<String>,
    #[cfg(feature = "tls")]
    pub(super) oauth2: Option<anymq_core::adapter::OAuth2>,
    #[cfg(not(feature = "tls"))]
    pub(super) oauth2: Option<serde::de::IgnoredAny>,
    pub(super) tls: Option<Tls>,
    pub(super) session_timeout: Option<Span>,
    pub(super) options: Options,
}
