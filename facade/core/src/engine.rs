//! What only anymq's own crates use. It is no part of the API, and may change in any release.

#[cfg(feature = "internal-rustls")]
pub use crate::rustls_config::rustls_config;
pub use crate::{
    json_text::{outside_strings, to_json},
    message::lifecycle::{Lifecycle, delay_of_level, origin},
    pace::CommitPace,
    settings::section::{Sources, nearest},
    turns::Turns,
};
