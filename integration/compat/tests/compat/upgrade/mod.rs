//! The round `upgrade` of `integration/soak`: the released command and today's, on each broker.

mod fleet;
mod mixed;
mod stored;

macro_rules! on_each_broker {
    ($($module:ident::$case:ident,)*) => {$(
        mod $case {
            on_each_broker!(@tests $module::$case: pulsar amqp rocketmq kafka);
        }
    )*};
    (@tests $module:ident::$case:ident: $($backend:ident)*) => {$(
        #[test]
        #[ignore = "integration/soak runs it, with the released command"]
        fn $backend() {
            super::$module::$case(&super::fleet::Fleet::new(stringify!($backend)));
        }
    )*};
}

on_each_broker! {
    stored::waiting_messages_open_whole,
    stored::delayed_messages_open_whole_and_not_early,
    stored::dead_letters_are_listed_purged_and_redriven,
    stored::a_group_goes_on_from_its_position,
    stored::an_ordered_group_keeps_its_setting_position_and_order,
    mixed::old_and_new_share_a_group,
    mixed::old_and_new_share_an_ordered_group,
    mixed::old_calls_new,
    mixed::new_calls_old,
}
