//! The calling end. From top to bottom:
//!
//! 1. `remote` and `chunks`: what a program holds and awaits.
//! 2. `call`: sends one request, and reads its replies.
//! 3. `caller`: limits the calls in flight, and owns the inbox.
//! 4. `inbox`: the task that receives the published replies. It also runs `signals`, which sends cancellations and credits.
//! 5. `pending`: the table that routes a reply to its call, whose `assembler` puts the replies in order. `nearby` lets a server in
//!    the same process reach that table.

mod assembler;
mod call;
mod caller;
mod chunks;
mod inbox;
mod nearby;
mod pending;
mod remote;
mod signals;

pub(crate) use call::{CallSpec, invoke};
pub(crate) use caller::Caller;
pub use chunks::Chunks;
pub(super) use nearby::find_call;
pub(super) use pending::PendingCall;
pub use remote::{Invoke, MqRemoteClient, OpenStream};
