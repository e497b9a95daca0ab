//! A toolkit for writing a backend. Nothing in it is required, and anymq's own backends use nothing else.
//!
//! | To | Use |
//! |---|---|
//! | Give one result per message, and stop a key at its first failure | [`BatchResults`] |
//! | Keep a producer, a channel or a route for each topic | [`TopicCache`] |
//! | Choose a partition | [`RoundRobin`] without a key, [`java_string_hash`] with one |
//! | Turn acks into stored positions | [`OffsetTracker`], [`Committer`] and [`CommitThrottle`] |
//! | Tell a partition's next owner what is finished beyond the position | [`Progress`] |
//! | List the groups that `mq.toml` maps to names of the broker's | [`joined_groups`] |
//! | Peek through a browser | [`first_messages`] |
//! | Name the limit when the process is out of descriptors or threads | [`process_limits`] |
//! | Keep heartbeats and acks going while handlers block the program's runtime | [`IoThread`] |
//! | Have the routine checks of many idle consumers wake a thread once | [`next_check`] |
//! | Follow the engine's window, also behind a wrapper that does not pass it on | [`WindowFallback`] |
//! | Tell a live reply inbox from an abandoned one | [`heartbeat`] |
//! | Try again, or finish a request that the engine gave up | [`Backoff`], [`run_to_completion`] |
//! | Treat a missing topic or group as `None` | [`OptionalExt`] |
//! | Turn a RocketMQ delay level into a duration | [`delay_of_level`] |
//! | Name a broker that is older than those tested | [`Version`] |
//! | Ask a broker's HTTP API at its `admin_url` | `AdminApi`, with the Cargo feature `admin-api` |
//! | Get tokens as the `oauth2` table says | `OAuth2`, with the Cargo feature `oauth2` |
//! | Read what other producers compressed | `compression`, with the Cargo feature of that name |
//! | Turn the `tls` table into a client's settings | `rustls_config`, with the Cargo feature `rustls-0-23` |
//!
//! [`Settings::may_create`](crate::Settings::may_create) says whether a missing topic may be created, and
//! [`wire`](crate::wire) carries what a broker has no field for.

#[cfg(feature = "admin-api")]
mod admin_api;
mod backoff;
mod batch_results;
mod committer;
#[cfg(feature = "compression")]
pub mod compression;
pub mod heartbeat;
#[cfg(feature = "admin-api")]
mod http;
mod io_thread;
mod java;
mod joined_groups;
mod next_check;
#[cfg(feature = "oauth2")]
mod oauth2;
mod offsets;
mod optional;
mod peek;
pub mod process_limits;
mod progress;
mod round_robin;
#[cfg(feature = "rustls-0-23")]
mod rustls_config;
mod task;
mod topic_cache;
mod version;
mod window_fallback;

#[cfg(feature = "admin-api")]
pub use admin_api::AdminApi;
pub use backoff::Backoff;
pub use batch_results::BatchResults;
pub use committer::{CommitThrottle, Committer};
pub use io_thread::IoThread;
pub use java::java_string_hash;
pub use joined_groups::joined_groups;
pub use next_check::next_check;
#[cfg(feature = "oauth2")]
pub use oauth2::OAuth2;
pub use offsets::OffsetTracker;
pub use optional::OptionalExt;
pub use peek::first_messages;
pub use progress::Progress;
pub use round_robin::RoundRobin;
#[cfg(feature = "rustls-0-23")]
pub use rustls_config::rustls_config;
pub use task::run_to_completion;
pub use topic_cache::TopicCache;
pub use version::Version;
pub use window_fallback::WindowFallback;

pub use crate::message::lifecycle::delay_of_level;
