//! `consume --from`

use anymq::{Mq, Position, Start};

use crate::{failure::Outcome, output};

/// Makes a new group that starts there. One that exists keeps its position, so that a restart repeats nothing.
pub(super) async fn declare(mq: &Mq, topic: &str, group: &str, ordered: bool, from: Position) -> Outcome {
    let declaration = mq.declare(topic, group).ordered(ordered);
    let declaration = match from {
        Position::Earliest => declaration.start_at(Start::Earliest),
        Position::Latest => declaration,
        Position::At(time_ms) => declaration.start_at_time(time_ms),
    };
    let existed = mq.groups(Some(topic)).await?.items().iter().any(|known| known.id().group() == group);
    declaration.await?;
    if existed {
        output::warning(format!(
            "group '{group}' exists, so it goes on from its own position; `anymq seek` moves it"
        ));
    }
    Ok(())
}
