//! The cases, by subject. One that is missing from the list below is dead code, which the compiler reports.

mod calls;
mod contract;
mod crashes;
mod failures;
mod features;
mod groups;
mod hand_over;
mod load;
mod messages;
mod operations;
mod order;
mod pacing;
mod schedules;
mod services;
mod sharing;
mod shutdown;
mod streams;
mod support;
mod timing;
mod transactions;

use anymq::Feature;
use futures::future::BoxFuture;

use crate::kit::Kit;

/// Calls a macro with the name of every case. In brackets are the features that a subject, or one case, cannot do without.
#[doc(hidden)]
#[macro_export]
macro_rules! with_cases {
    ($callback:path, $($argument:tt)*) => {
        $callback! {
            $($argument)*;
            messages [] {
                arbitrary_messages_keep_every_property,
                absent_empty_binary_and_json_payloads_stay_as_they_are,
                awkward_and_reserved_headers_stay_plain_headers,
                every_message_says_when_and_where_it_was_produced,
                what_is_too_large_is_refused_and_the_connection_stays_usable,
                topics_used_at_once_keep_their_own_messages,
                names_that_differ_by_a_dot_never_share_messages,
                the_longest_names_and_a_trailing_dot_work,
                many_concurrent_publishes_all_arrive,
                a_confirmed_message_outlives_its_publisher,
                a_shut_down_mq_refuses_work [Calls, Broadcast],
                without_topic_creation_a_missing_topic_is_an_error,
            }
            groups [] {
                a_message_published_straight_after_subscribing_is_received,
                a_declared_group_keeps_what_comes_after_it_and_nothing_earlier,
                each_group_gets_every_message_even_while_another_is_stuck,
                members_share_the_messages_of_a_group,
                one_mq_joins_a_group_once,
                settings_that_differ_from_the_groups_are_a_conflict [Order],
                after_a_clean_close_exactly_the_unhandled_messages_remain,
                a_drain_finishes_running_attempts_and_gives_back_the_rest,
                a_handler_can_stop_the_subscription_and_give_its_message_back,
                later_acks_never_cover_an_unfinished_message_in_a_crash,
                members_that_come_and_go_under_load_lose_nothing,
                a_broadcast_gives_a_copy_to_each_who_is_connected [Broadcast],
                a_new_group_can_start_from_the_earliest_message_or_is_refused,
                priority_reorders_only_unordered_groups_and_only_where_declared [Order],
                a_tag_filter_passes_its_tags_and_acks_the_rest,
                status_counts_a_group_until_it_is_removed [Order],
            }
            contract [] {
                a_publish_creates_no_inbox [Broadcast],
                a_group_that_has_a_member_is_neither_browsed_nor_removed,
            }
            failures [] {
                a_failing_message_is_retried_then_dead_lettered_whole,
                panics_timeouts_and_bad_payloads_are_failures_like_any_other,
                the_largest_message_with_a_huge_error_still_becomes_a_dead_letter,
                while_a_dead_letter_cannot_be_written_its_original_survives,
                a_redrive_reaches_only_the_group_that_failed [Broadcast],
                single_dead_letters_can_be_redriven_and_purged,
                a_failed_batch_is_retried_singly_so_only_the_guilty_message_dies [Order],
                a_streamed_delivery_is_acked_failed_or_given_back_by_hand [Order],
            }
            pacing [] {
                a_paused_member_leaves_its_messages_to_others_and_comes_back,
                a_rate_limit_spaces_attempts_and_costs_none,
                a_stalled_subscription_fails_the_health_check,
                a_failing_key_lets_others_go_on_until_it_fills_the_prefetch_and_then_shows [Order],
            }
            schedules [] {
                a_scheduled_retry_outlives_its_member_and_reaches_no_other_group [Delay],
                waiting_retries_hold_up_nothing_and_are_counted [Delay],
                under_a_schedule_the_broker_holds_a_retry_after_and_its_key_goes_on [Delay, Order],
                a_retry_that_cannot_be_written_stalls_and_a_crash_after_it_loses_nothing [Delay],
                a_scheduled_retry_revives_no_removed_group [Delay],
                a_message_for_one_group_reaches_no_other,
            }
            crashes [] {
                a_message_that_kills_its_process_becomes_the_only_dead_letter,
            }
            transactions [Transactions] {
                a_half_message_is_delivered_only_once_it_is_committed,
                another_producer_settles_what_was_left_open,
            }
            operations [Operations] {
                a_publisher_makes_the_declared_groups_and_a_listing_counts_them [Order],
                a_peek_takes_nothing_and_a_skip_takes_one_message [Order],
                a_seek_empties_a_backlog_and_goes_back_only_with_replay [Order],
                dead_letters_are_counted_chosen_and_corrected,
                a_topic_that_has_a_group_is_not_removed_by_the_checked_call,
            }
            hand_over [] {
                a_key_never_runs_in_two_members_while_they_join_and_leave [Order],
                a_hand_over_and_a_stop_repeat_almost_nothing_behind_a_message_in_backoff,
                a_long_job_is_not_repeated_by_a_member_that_joins_meanwhile [WorkSharing, Broadcast],
                a_handler_sees_that_it_has_lost_its_message,
            }
            sharing [WorkSharing, Broadcast] {
                slow_jobs_spread_over_members_that_start_one_after_another,
                slow_jobs_of_one_partition_spread_too,
                a_job_whose_borrower_dies_is_not_lost,
                a_call_never_waits_behind_a_busy_server_while_another_is_idle [Calls],
            }
            load [] {
                a_member_holds_no_more_bytes_than_its_limit_and_always_one_message,
                large_messages_after_small_ones_all_arrive_beside_a_long_job [Broadcast],
                a_handler_that_computes_without_awaiting_has_each_message_acked_once,
                slow_streams_keep_no_plain_call_out [Calls, Streams, Broadcast],
            }
            shutdown [] {
                in_a_shutdown_a_running_handler_can_still_call_its_own_server [Calls, Broadcast],
                a_handler_that_awaits_the_shutdown_does_not_wait_for_itself,
            }
            order [Order] {
                a_failing_message_holds_up_its_own_key_and_no_other,
                keys_keep_their_order_while_members_retry_join_and_leave,
                a_member_that_joins_during_a_retry_does_not_overtake_it,
                failures_delays_expiry_and_keys_together_give_one_outcome,
            }
            timing [] {
                a_delayed_message_is_never_early [Order, Broadcast],
                a_delay_level_is_held_or_refused [],
                long_delays_wait_on_the_broker_and_block_nothing [Order],
                a_delayed_message_outlives_its_publisher_and_its_consumer,
                an_expired_message_reaches_no_handler,
                expiry_is_checked_before_every_attempt [Order],
            }
            calls [Calls, Broadcast] {
                the_very_first_call_of_a_new_client_is_answered,
                a_handlers_failure_reaches_the_caller_with_its_code_and_text,
                the_deadline_reaches_the_handler_and_cancels_it,
                a_request_waits_for_an_absent_server_and_a_timeout_says_that_none_answered [Streams],
                dropping_calls_cancels_them_on_saturated_and_newly_joined_servers,
                a_stop_that_overtakes_its_request_keeps_it_from_running [Streams],
                a_server_that_missed_the_stop_is_told_again [Streams],
                a_request_that_is_delivered_twice_runs_once,
                an_idempotent_call_survives_the_crash_of_its_server [Streams],
                calls_in_flight_are_limited_at_both_ends [Streams],
                ten_thousand_calls_of_which_half_time_out_leave_nothing_behind,
                a_shutdown_ends_calls_and_removes_the_inbox_and_late_replies_harm_nothing,
                an_undecodable_request_or_reply_harms_no_other_call,
                a_server_can_refuse_to_reply_anywhere_but_to_an_inbox,
                nested_calls_on_one_topic_do_not_deadlock,
                local_messages_get_their_id_and_their_failure_written_back [Streams],
                asking_a_server_for_the_wrong_shape_fails_with_110212 [Streams],
            }
            streams [Calls, Streams, Broadcast] {
                a_stream_arrives_whole_in_order_and_pipelined,
                a_failure_in_mid_stream_comes_after_the_chunks_before_it,
                the_timeout_of_a_stream_is_for_each_chunk,
                a_slow_reader_holds_back_its_own_stream_and_no_other_call,
                a_small_stream_buffer_narrows_the_window,
                a_second_run_that_repeats_chunks_is_not_idle,
                a_lost_credit_is_sent_again,
                dropping_a_stream_cancels_its_handler,
                duplicated_and_reordered_chunks_are_mended_and_a_gap_is_an_error,
                a_server_that_dies_or_shuts_down_gives_an_error_and_no_short_success,
            }
        }
    };
}

struct Subject {
    needs: &'static [Feature],
    cases: &'static [Case],
}

struct Case {
    name: &'static str,
    needs: &'static [Feature],
    run: fn(Kit) -> BoxFuture<'static, ()>,
}

macro_rules! table {
    (; $($module:ident [$($all_need:ident),*] { $($case:ident $([$($needs:ident),*])?,)* })*) => {
        const SUBJECTS: &[Subject] = &[$(Subject {
            needs: &[$(Feature::$all_need),*],
            cases: &[$(Case {
                name: stringify!($case),
                needs: &[$($(Feature::$needs),*)?],
                run: |kit| Box::pin($module::$case(kit)),
            }),*],
        }),*];
    };
}
with_cases!(table,);

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    SUBJECTS.iter().flat_map(|subject| subject.cases).map(|case| case.name)
}

/// The run of one case, which panics if it fails.
pub(crate) fn find(name: &str, kit: Kit) -> Option<impl Future<Output = ()>> {
    let (subject, case) = SUBJECTS
        .iter()
        .find_map(|subject| Some((subject, subject.cases.iter().find(|case| case.name == name)?)))?;
    Some(async move {
        if features::has_all(&kit, &[subject.needs, case.needs].concat()).await {
            (case.run)(kit).await;
        }
    })
}
