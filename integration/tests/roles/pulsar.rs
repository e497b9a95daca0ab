use std::process::Command;

use anymq_integration::{
    Broker,
    private::{PrivateBroker, jwt},
    program::*,
};
use serde_json::{Value, json};

use super::{Refusals, Users, declare_all, run_each_role};

/// The role, a topic in `public/default` or else a namespace, and the actions.
const RIGHTS: [(&str, &str, &[&str]); 11] = [
    ("publisher", "t", &["produce"]),
    ("consumer", "t", &["consume"]),
    ("consumer", "t..g.group", &["consume"]),
    ("consumer", "t..g.dlq", &["produce", "consume"]),
    ("caller", "c", &["produce"]),
    ("caller", "c..ctl", &["produce"]),
    ("caller", "public/inboxes", &["consume"]),
    ("server", "c", &["consume"]),
    ("server", "c..default.group", &["consume"]),
    ("server", "c..ctl", &["produce", "consume"]),
    ("server", "public/inboxes", &["produce"]),
];

#[tokio::test]
async fn each_role_runs_with_the_listed_rights() {
    let setup = PrivateBroker::setup(Broker::Pulsar).secured();
    let broker = setup.setting("authorizationEnabled", true).setting("superUserRoles", "anymq").start().await;
    admin(&broker, "PUT", "namespaces/public/inboxes", json!({}));
    let toml = |role: &str| {
        let secrets = broker.secrets();
        let token = jwt(json!({ "sub": role }), Some(&secrets.password));
        format!(
            "{}token = {token:?}\ntls.ca_file = {:?}\ninbox_namespace = 'inboxes'\n",
            broker.toml(),
            secrets.ca_file
        )
    };
    let [administrator, publisher, consumer, caller, server] =
        ["anymq", "publisher", "consumer", "caller", "server"].map(toml);
    // Only a topic that exists can have grants.
    declare_all(&administrator).await;
    for (role, resource, actions) in RIGHTS {
        let parent = if resource.contains('/') { "namespaces" } else { "persistent/public/default" };
        admin(&broker, "POST", &format!("{parent}/{resource}/permissions/{role}"), json!(actions));
    }
    let refusals = Refusals {
        consuming: &["`consume`", "public/default/t"],
        publishing: &["`produce`", "public/default/other"],
    };
    run_each_role(Users { administrator, publisher, consumer, caller, server }, refusals).await;

    // A namespace can demand that each subscription starts with its role.
    admin(&broker, "PUT", "namespaces/public/named", json!({ "subscription_auth_mode": "Prefix" }));
    admin(&broker, "POST", "namespaces/public/named/permissions/shop", json!(["produce", "consume"]));
    let shop = connect(&(toml("shop") + "namespace = 'named'\nsubscription_prefix = 'shop-'")).await;
    let listener = Reader::start(shop.broadcast("t")).await;
    shop.declare("t", "g").await.unwrap();
    shop.publish("t", "m").await.unwrap();
    listener.gets(["m"]).await;
    assert_eq!(fail_and_redrive(&shop, "t", "g").await.len(), 3);
}

fn admin(broker: &PrivateBroker, method: &str, path: &str, body: Value) {
    let secrets = broker.secrets();
    let mut curl = Command::new("curl");
    curl.args(["--fail-with-body", "-sS", "--noproxy", "*", "-X", method, "--json", &body.to_string()]);
    curl.arg("--cacert").arg(&secrets.ca_file).args(["--oauth2-bearer", secrets.token.as_ref().unwrap()]);
    let output = curl.arg(format!("{}/admin/v2/{path}", broker.admin_url())).output().unwrap();
    assert!(output.status.success(), "{path}: {output:?}");
}
