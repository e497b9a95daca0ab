//! A consumer that outlives outages. Subscriptions, servers and inboxes all receive through one.

mod ack;
mod reconnecting;
mod size;

pub(crate) use ack::AckHandle;
pub(crate) use reconnecting::{Received, ReconnectingConsumer, Refresh, URGENT_REFRESH_WAIT};
pub(crate) use size::weight;
