//! What a backend is given from `mq.toml`, and the kinds of value that all backends read alike.

mod address;
mod backend_settings;
mod credentials;
pub(crate) mod file;
mod secret;
pub(crate) mod section;
mod tls;
mod units;

pub use address::{Address, Endpoint, Schemes, Url};
pub use backend_settings::Settings;
pub use credentials::{CredentialSource, Credentials};
pub use secret::Secret;
pub use section::Section;
pub use tls::Tls;
pub use units::{Size, Span};
