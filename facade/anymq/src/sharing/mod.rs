//! Work goes to whoever is free.
//!
//! A log gives each partition to one member, and a broker that pushes gives messages to a member before it knows that they
//! will wait. So a member whose messages wait for its handlers lends them to members that are idle. The lender keeps a message
//! unacked until the borrower says that it is done, so a loan can repeat a message and never lose one.
//!
//! `exchange` makes and follows the loans of one member, by the signals in `signal`. They travel on a control topic that all
//! members read: servers have theirs, and `group` opens one for a group once any member is busy. Members that know nothing of
//! this neither lend nor borrow. `finishing` uses the same topic to keep a hand-over from repeating what is still running.

mod exchange;
mod finishing;
mod group;
mod signal;

pub(crate) use exchange::{Exchange, LoanEnd, Wish, Workers};
pub(crate) use finishing::{ANNOUNCE_INTERVAL, Elsewhere, Finishing};
pub(crate) use group::share_in_group;
pub(crate) use signal::Lane;
