//! What only the `anymq` crate uses. It is no part of the API, and may change in any release.

pub use crate::{
    excerpt::excerpt,
    json_text::{outside_strings, to_json},
    message::lifecycle::{Lifecycle, origin},
    settings::{
        file::{MAX_FILE_BYTES, read_file},
        section::{Sources, nearest},
    },
};
