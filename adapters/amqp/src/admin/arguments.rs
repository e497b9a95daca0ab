//! The arguments with which queues are declared. They are a stored format: the broker refuses to declare a queue again
//! with other arguments.

use anymq_core::{Group, Result, Topic, TopicKind};
use lapin::types::FieldTable;

use crate::{
    config::QueueType,
    mapping::MAX_PRIORITY,
    names::{self, EXCHANGE},
    protocol::values::{table, text},
};

/// What every queue has. The type is always spelled out, since a virtual host may have another default.
pub(crate) fn queue_arguments(queue_type: QueueType) -> FieldTable {
    let name = match queue_type {
        QueueType::Classic => "classic",
        QueueType::Quorum => "quorum",
    };
    table("x-queue-type", text(name))
}

/// The arguments of a group's queue.
pub(super) fn group_arguments(
    queue_type: QueueType,
    topic: &Topic,
    group: &Group,
    ordered: bool,
) -> Result<FieldTable> {
    let mut arguments = queue_arguments(queue_type);
    if queue_type == QueueType::Quorum {
        // RabbitMQ 4 drops a message after 20 redeliveries. Version 3 does not know its -1 for no limit.
        arguments.insert("x-delivery-limit".into(), i32::MAX.into());
    }
    // Dead letters are fetched one by one, which a quorum queue with a single active consumer refuses.
    if topic.kind() == TopicKind::DeadLetters {
        return Ok(arguments);
    }
    arguments.insert("x-dead-letter-exchange".into(), text(EXCHANGE));
    arguments.insert("x-dead-letter-routing-key".into(), text(names::expired_key(topic, group)?.as_str()));
    if ordered {
        arguments.insert("x-single-active-consumer".into(), true.into());
    } else if queue_type == QueueType::Classic {
        arguments.insert("x-max-priority".into(), i32::from(MAX_PRIORITY).into());
    }
    Ok(arguments)
}

#[cfg(test)]
mod tests {
    use lapin::types::AMQPValue;

    use super::*;
    use crate::protocol::values;

    #[test]
    fn queue_arguments_are_frozen() {
        let topic = Topic::new("t").unwrap();
        let group = Group::new("g").unwrap();
        let show = |queue_type, topic: &Topic, ordered| {
            let arguments =
                AMQPValue::FieldTable(group_arguments(queue_type, topic, &group, ordered).unwrap());
            values::read(&arguments).as_str().unwrap().replace(['"', '{', '}'], "")
        };
        let expired = "x-dead-letter-exchange:anymq,x-dead-letter-routing-key:t..g.expired";
        assert_eq!(
            show(QueueType::Classic, &topic, false),
            format!("{expired},x-max-priority:9,x-queue-type:classic")
        );
        assert_eq!(
            show(QueueType::Quorum, &topic, true),
            format!(
                "{expired},x-delivery-limit:2147483647,x-queue-type:quorum,x-single-active-consumer:true"
            )
        );
        assert_eq!(show(QueueType::Classic, &topic.dead_letters(&group), true), "x-queue-type:classic");
    }
}
