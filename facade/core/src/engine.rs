//! What only the `anymq` crate uses. It is no part of the API, and may change in any release.

pub use crate::{
    json_text::{outside_strings, to_json},
    message::lifecycle::{Lifecycle, origin},
    settings::section::{Sources, nearest},
};
