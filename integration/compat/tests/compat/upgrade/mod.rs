//! The round `upgrade` of `integration/soak`: the released command and today's, on each broker.

mod fleet;
mod mixed;
mod stored;

use self::fleet::Fleet;
use crate::site::Version::{Released, Today};

/// Makes a module of four tests from each name and function.
macro_rules! on_each_broker {
    ($($name:ident: $case:expr,)*) => {$(
        mod $name {
            use super::*;

            on_each_broker!(@tests $case; pulsar amqp rocketmq kafka);
        }
    )*};
    (@tests $case:expr; $($backend:ident)*) => {$(
        #[test]
        #[ignore = "integration/soak runs it, with the released command"]
        fn $backend() {
            let case: fn(&Fleet) = $case;
            case(&Fleet::new(stringify!($backend)));
        }
    )*};
}

on_each_broker! {
    old_messages_open_whole: |fleet| stored::waiting_messages_open_whole(fleet, Released, Today),
    new_messages_open_whole: |fleet| stored::waiting_messages_open_whole(fleet, Today, Released),
    old_delays_are_kept: |fleet| stored::delayed_messages_open_whole_and_not_early(fleet, Released, Today),
    new_delays_are_kept: |fleet| stored::delayed_messages_open_whole_and_not_early(fleet, Today, Released),
    old_dead_letters_are_redriven: |fleet| stored::dead_letters_are_listed_purged_and_redriven(fleet, Released, Today),
    new_dead_letters_are_redriven: |fleet| stored::dead_letters_are_listed_purged_and_redriven(fleet, Today, Released),
    a_group_goes_on_from_its_position: stored::a_group_goes_on_from_its_position,
    an_ordered_group_keeps_its_order: stored::an_ordered_group_keeps_its_setting_position_and_order,
    old_and_new_share_a_group: mixed::old_and_new_share_a_group,
    old_and_new_share_an_ordered_group: mixed::old_and_new_share_an_ordered_group,
    old_calls_new: mixed::old_calls_new,
    new_calls_old: mixed::new_calls_old,
}
