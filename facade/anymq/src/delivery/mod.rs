//! A message's way from the backend to a handler and back, the same on every backend. From top to bottom:
//!
//! 1. `subscribe` checks the options, and `subscription` runs the steps below until the drain is over.
//! 2. `receive` takes messages from the backend, and acks those that are not meant for this group.
//! 3. `scheduler` holds them as jobs, and decides which may be attempted next: by delay, key, priority and backoff.
//!    `gate` holds them back for a pause or a rate limit, and `timers` ends their waits. `dispatcher` shares all that among
//!    tasks, and wakes them.
//! 4. `workers` run the program's handler, or `stream` hands the program each delivery. `member` has what they share.
//! 5. `settle` ends each attempt: it acks, or does what `retry` decides, which may be to write a `dead_letter`.

mod attempt;
mod dead_letter;
mod dispatcher;
mod gate;
mod member;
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
mod workers;

pub use attempt::Delivery;
pub(crate) use dead_letter::EXPIRED;
pub use retry_policy::RetryPolicy;
pub use stats::SubscriptionStats;
pub use stream::{Deliveries, PendingDelivery};
pub use subscribe::Subscribe;
pub use subscription::Subscription;
