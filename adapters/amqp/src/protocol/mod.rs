//! What lies under and beside the `lapin` client: its socket, the frames on that socket, and AMQP's field values.

mod frames;
pub(crate) mod socket;
pub(crate) mod values;
