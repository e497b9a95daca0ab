//! Subscribing and browsing.

mod browser;
mod claim;
mod membership;
mod subscriber;

pub(crate) use self::{browser::Browser, subscriber::Subscriber};
