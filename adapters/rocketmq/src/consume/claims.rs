//! Claims, by which a live member keeps a queue that the broker's lock alone would not keep for it.
//!
//! A broker does not say who holds a lock, so a member that waits for a queue cannot tell a slow owner from a dead one. An
//! owner that needs time therefore locks a second queue, which does not exist and whose id stands for that owner and that
//! queue. Only the claims of listed members are asked about, so those of a dead one hold nobody up. Members of all
//! versions must agree on these ids.

use sha2::{Digest, Sha256};

use crate::protocol::Queue;

/// Above the id of any real queue.
const FIRST_ID: u32 = 1 << 30;

/// Asking about a lock takes it if it is free. All members do that under one name, so that the next who asks gives back
/// what one that died meanwhile has left.
pub(super) const ASKER: &str = "anymq..claims";

/// The queues whose locks are `member`'s claims to `queues`.
pub(super) fn of(member: &str, queues: &[Queue]) -> Vec<Queue> {
    queues.iter().map(|queue| claim(member, queue)).collect()
}

pub(super) fn claim(member: &str, queue: &Queue) -> Queue {
    let hash = Sha256::digest(format!("{member}/{}", queue.id));
    Queue {
        id: FIRST_ID + u32::from_le_bytes([hash[0], hash[1], hash[2], hash[3]]) % FIRST_ID,
        ..queue.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Broker;

    #[test]
    fn the_ids_of_claims_are_frozen() {
        let queue =
            Queue { topic: "t".into(), broker: Broker { name: "b".into(), address: "a".into() }, id: 3 };
        assert_eq!(claim("a", &queue).id, 1_292_353_829);
    }
}
