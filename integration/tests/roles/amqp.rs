use anymq_integration::Broker;

use super::{Refusals, Users, run_each_role};
use crate::amqp::virtual_host::VirtualHost;

#[tokio::test]
async fn each_role_runs_with_the_listed_rights() {
    let mut host = VirtualHost::create();
    let other = "[topics.other.amqp]\nexchange = 'theirs'\nexchange_type = 'fanout'\n";
    let administrator = host.toml() + other;
    // The patterns to configure, write and read.
    let mut user = |rights| Broker::Amqp.toml_at(&host.add_user(rights)) + other;
    let users = Users {
        administrator,
        publisher: user(["^$", "^anymq$", "^$"]),
        consumer: user(["^$", "^anymq$", r"^t\.\.g$"]),
        caller: user([r"^anymq\.\.inbox\.", "^anymq$", r"^anymq\.\.inbox\."]),
        server: user([
            r"^c\.\.ctl\.\.all\.",
            r"^(anymq|amq\.default|c\.\.ctl\.\.all\..*)$",
            r"^(anymq|c\.\.default|c\.\.ctl\.\.all\..*)$",
        ]),
    };
    let refusals = Refusals {
        consuming: &["read access to queue 't..g'"],
        publishing: &["write access to exchange 'theirs'"],
    };
    run_each_role(users, refusals).await;
}
