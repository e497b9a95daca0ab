//! `docker-compose.yml` describes the same brokers that the launcher runs natively.

use std::{collections::BTreeMap, fs, path::Path};

use anymq_integration::Broker;
use yaml_rust2::{Yaml, YamlLoader};

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)).unwrap()
}

/// The broker's own service, then any that it needs, such as `rocketmq-namesrv`.
fn services(name: &str) -> Vec<Yaml> {
    let file = YamlLoader::load_from_str(&read("docker-compose.yml")).unwrap().remove(0);
    let all = file["services"].as_hash().unwrap();
    let prefix = format!("{name}-");
    let needed = all.iter().filter(|(name, _)| name.as_str().unwrap().starts_with(&prefix));
    [&file["services"][name]].into_iter().chain(needed.map(|(_, service)| service)).cloned().collect()
}

fn strings(list: &Yaml) -> impl Iterator<Item = &str> {
    list.as_vec().into_iter().flatten().map(|item| item.as_str().unwrap())
}

/// What the broker's `native.sh` assigns to a variable.
fn native(name: &str, variable: &str) -> String {
    let script = read(&format!("integration/brokers/{name}/native.sh"));
    let value = script.lines().find_map(|line| line.strip_prefix(variable)?.strip_prefix('=')).unwrap();
    value
        .split('#')
        .next()
        .unwrap()
        .trim_start_matches("${ANYMQ_INSTANCE_VERSION:-")
        .trim_matches(['(', ')', '}', ' '])
        .to_owned()
}

fn settings_file(broker: Broker) -> String {
    format!("integration/brokers/{}/settings.conf", broker.name())
}

#[test]
fn images_have_the_native_versions() {
    for broker in Broker::ALL {
        for service in services(broker.name()) {
            let (image, tag) = service["image"].as_str().unwrap().split_once(':').unwrap();
            let variant = if broker == Broker::Amqp { "-management" } else { "" };
            assert_eq!(tag, format!("{}{variant}", native(broker.name(), "VERSION")), "{image}");
        }
    }
}

#[test]
fn the_native_client_ports_are_published_on_loopback_under_the_same_numbers() {
    // Each broker's list of ports begins with those that clients use.
    for (broker, for_clients) in
        [(Broker::Pulsar, 2), (Broker::Amqp, 2), (Broker::RocketMq, 3), (Broker::Kafka, 1)]
    {
        let ports = native(broker.name(), "PORTS");
        let expected: Vec<_> =
            ports.split(' ').take(for_clients).map(|port| format!("127.0.0.1:{port}:{port}")).collect();
        let services = services(broker.name());
        let published: Vec<_> = services.iter().flat_map(|service| strings(&service["ports"])).collect();
        assert_eq!(published, expected);
    }
}

#[test]
fn the_databases_have_the_native_versions_ports_and_settings() {
    for (name, inner_port) in [("postgres", 5432), ("mysql", 3306)] {
        let service = services(name).remove(0);
        assert_eq!(service["image"].as_str().unwrap(), format!("{name}:{}", native(name, "VERSION")));
        let published = format!("127.0.0.1:{}:{inner_port}", native(name, "PORTS"));
        assert_eq!(Vec::from_iter(strings(&service["ports"])), [published]);
        let settings = format!("./integration/brokers/{name}/settings.conf:");
        assert!(strings(&service["volumes"]).any(|volume| volume.starts_with(&settings)));
    }
}

#[test]
fn every_service_has_a_health_check() {
    for service in Broker::ALL.map(Broker::name).into_iter().chain(["postgres", "mysql"]).flat_map(services) {
        assert!(!service["healthcheck"]["test"].is_badvalue(), "{:?}", service["image"]);
    }
}

#[test]
fn pulsar_rabbitmq_and_rocketmq_read_the_native_settings_file() {
    for broker in [Broker::Pulsar, Broker::Amqp, Broker::RocketMq] {
        let service = services(broker.name()).remove(0);
        let source = format!("./{}:", settings_file(broker));
        let mounted = strings(&service["volumes"])
            .find_map(|volume| volume.strip_prefix(&source)?.strip_suffix(":ro"))
            .unwrap_or_else(|| panic!("{source} is not mounted"));
        let is_read = mounted.starts_with("/etc/rabbitmq/conf.d/")
            || strings(&service["command"]).any(|word| word.contains(mounted));
        assert!(is_read, "{broker:?} does not read {mounted}");
    }
}

#[test]
fn kafkas_environment_equals_the_native_settings_file() {
    let file = read(&settings_file(Broker::Kafka));
    let expected: BTreeMap<_, _> = file
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| line.split_once('='))
        .map(|(key, value)| (format!("KAFKA_{}", key.to_uppercase().replace('.', "_")), value))
        .collect();
    let service = services("kafka").remove(0);
    let variables = service["environment"].as_hash().unwrap();
    let mut actual: BTreeMap<_, _> = variables
        .iter()
        .map(|(key, value)| (key.as_str().unwrap().to_owned(), value.as_str().unwrap()))
        .collect();
    for own in ["HEAP_OPTS", "LISTENERS", "ADVERTISED_LISTENERS", "CONTROLLER_QUORUM_VOTERS"] {
        actual.remove(&format!("KAFKA_{own}"));
    }
    assert_eq!(actual, expected);
}
