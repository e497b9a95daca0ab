//! A message's way from the backend to a handler and back, the same on every backend. From top to bottom:
//!
//! 1. `subscribe` gathers the `options`, and `subscription` runs the steps below until the drain is over.
//! 2. `receive` takes as many messages from the backend as the `window` asks for, and acks those that are not meant for this
//!    group. `lending` takes them from busy members, and gives them to idle ones.
//! 3. `scheduler` holds them as jobs, and decides which may be attempted next: by delay, key, priority and backoff.
//!    `gate` holds them back for a pause or a rate limit, and `timers` ends their waits. `dispatcher` shares all that among
//!    tasks, and wakes them.
//! 4. `workers` run the program's handler, or `stream` hands the program each delivery. `member` has what they share, and
//!    `crashes` keeps a message from killing one process after another.
//! 5. `settle` ends each attempt: it acks, or does what `retry` decides, which may be to write a `copy` of the message as a
//!    scheduled retry or a dead letter.

mod attempt;
mod copy;
mod crashes;
mod dispatcher;
mod gate;
mod lending;
mod member;
mod options;
mod receive;
mod retry;
mod retry_policy;
mod scheduler;
mod settle;
mod stats;
mod stream;
mod subscribe;
mod subscription;
mod timers;
mod window;
mod workers;

pub use attempt::Delivery;
pub use retry_policy::RetryPolicy;
pub(crate) use settle::EXPIRED;
pub use stats::SubscriptionStats;
pub use stream::{Deliveries, PendingDelivery};
pub use subscribe::Subscribe;
pub use subscription::Subscription;
