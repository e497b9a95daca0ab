//! The protocol's envelope, `BaseCommand`, which has a type and an optional field for each kind of command.

use pulsar::proto::BaseCommand;

/// Wraps one of the protocol's commands for sending: `command!(Flow, flow: CommandFlow { .. })`.
macro_rules! command {
    ($kind:ident, $field:ident: $body:expr) => {
        pulsar::proto::BaseCommand {
            r#type: pulsar::proto::base_command::Type::$kind.into(),
            $field: Some($body),
            ..Default::default()
        }
    };
}
pub(super) use command;

/// The id of the request that a command answers, if it is an answer.
pub(super) fn answered_request(command: &BaseCommand) -> Option<u64> {
    macro_rules! return_id_of {
        ($($field:ident),*) => {
            $(if let Some(answer) = &command.$field {
                return Some(answer.request_id);
            })*
        };
    }
    return_id_of!(
        success,
        error,
        producer_success,
        lookup_topic_response,
        partition_metadata_response,
        consumer_stats_response,
        get_last_message_id_response,
        get_schema_response,
        get_topics_of_namespace_response
    );
    None
}
