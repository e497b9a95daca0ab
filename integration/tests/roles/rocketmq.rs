use anymq_integration::{Broker, private::PrivateBroker};

use super::{Refusals, Users, run_each_role};
use crate::rocketmq::support::Peer;

/// The user, the resource, and the actions.
const RIGHTS: [&str; 14] = [
    "publisher Topic:t Pub",
    "consumer Topic:t Sub,Get",
    "consumer Group:t||g Sub,Get",
    "consumer Topic:t||g|dlq Pub,Get",
    "consumer Group:t||g|dlq||hold Get",
    "caller Topic:c Pub",
    "caller Topic:c||ctl Pub",
    "caller Topic:anymq||inbox|* Create,Delete,Pub,Sub,Get",
    "caller Group:TOOLS_CONSUMER Sub",
    "server Topic:c Sub,Get",
    "server Group:c||default Sub,Get",
    "server Topic:c||ctl Pub,Sub,Get",
    "server Group:TOOLS_CONSUMER Sub",
    "server Topic:anymq||inbox|* Pub",
];

#[tokio::test]
async fn each_role_runs_with_the_listed_rights() {
    let (logins, rights) = (
        "org.apache.rocketmq.auth.authentication.provider",
        "org.apache.rocketmq.auth.authorization.provider",
    );
    let broker = PrivateBroker::setup(Broker::RocketMq)
        .setting("authenticationEnabled", true)
        .setting("authenticationProvider", format!("{logins}.DefaultAuthenticationProvider"))
        .setting("authenticationMetadataProvider", format!("{logins}.LocalAuthenticationMetadataProvider"))
        .setting("authorizationEnabled", true)
        .setting("authorizationProvider", format!("{rights}.DefaultAuthorizationProvider"))
        .setting("authorizationMetadataProvider", format!("{rights}.LocalAuthorizationMetadataProvider"))
        .setting("initAuthenticationUser", r#"{"username":"admin","password":"admin-secret"}"#)
        .setting(
            "innerClientAuthenticationCredentials",
            r#"{"accessKey":"admin","secretKey":"admin-secret"}"#,
        )
        .start()
        .await;
    Peer::start_at(&broker.url(), "grant", &RIGHTS).finish().await;

    let [administrator, publisher, consumer, caller, server] =
        ["admin", "publisher", "consumer", "caller", "server"]
            .map(|name| format!("{}username = '{name}'\npassword = '{name}-secret'\n", broker.toml()));
    let refusals =
        Refusals { consuming: &["needs the right", "Topic:t"], publishing: &["right Pub", "Topic:other"] };
    run_each_role(Users { administrator, publisher, consumer, caller, server }, refusals).await;
}
