//! The topics and groups on the brokers, by anymq's names.

use std::collections::HashSet;

use anymq_core::{Group, GroupSpec, Listing, Result, Topic};

use crate::{
    config::Config,
    connection::Connection,
    names,
    protocol::{all_groups, groups_reading},
};

pub(super) async fn list(connection: &Connection, topic: Option<&Topic>) -> Result<Listing> {
    let Connection { config, sockets, name_servers, .. } = connection;
    let (topics, system, masters) =
        tokio::try_join!(name_servers.topics(), name_servers.system_topics(), name_servers.masters())?;
    let is_system = |name: &str| system.iter().any(|system| system == name.trim_end_matches("_REPLY_TOPIC"));
    let mut listing = Listing::default();
    listing
        .topics
        .extend(topics.iter().filter(|name| !is_system(name)).filter_map(|name| config.topic_named(name)));
    listing.topics.extend(topic.filter(|topic| topics.contains(&config.topic_name(topic))).cloned());

    let mut on_brokers = HashSet::new();
    for master in &masters {
        match topic {
            Some(topic) => {
                let name = config.topic_name(topic);
                let mut readers = groups_reading(sockets, master, &name).await?;
                // Some versions list the topic itself among its groups, once it has had a consumer.
                if readers.contains(&name) && !all_groups(sockets, master).await?.contains_key(&name) {
                    readers.retain(|reader| *reader != name);
                }
                on_brokers.extend(readers);
            }
            None => on_brokers.extend(all_groups(sockets, master).await?.into_keys()),
        }
    }
    listing.groups.extend(config.joined_groups());
    let joined: Vec<_> = listing.groups.iter().map(|spec| config.group_name(spec)).collect();
    for name in on_brokers.into_iter().filter(|name| name != names::BUILT_IN_GROUP && !joined.contains(name))
    {
        match group_named(config, &name, &listing.topics) {
            Some(spec) if spec.topic().is_users() => listing.groups.push(spec),
            None if topic.is_some() => listing.foreign_groups.push(name),
            _ => {}
        }
    }
    // The name of a derived topic may be shortened, and is then found only from its group.
    let holding = listing.groups.iter().flat_map(|spec| [spec.dead_letters(), spec.retries()]).flatten();
    let derived = holding.map(|spec| spec.topic().clone());
    listing.topics.extend(derived.filter(|topic| topics.binary_search(&config.topic_name(topic)).is_ok()));
    Ok(listing)
}

/// A name that was shortened still ends in its group. Its topic is the one that gives the same name.
fn group_named(config: &Config, name: &str, topics: &[Topic]) -> Option<GroupSpec> {
    let dotted = names::dotted(name.strip_prefix(&config.prefix)?);
    if name.len() == names::MAX_GROUP {
        let group = Group::new(dotted.rsplit_once("..")?.1).ok()?;
        let mut candidates = topics.iter().map(|topic| GroupSpec::durable(topic.clone(), group.clone()));
        return candidates.find(|spec| config.group_name(spec) == name);
    }
    GroupSpec::parse(&dotted).filter(|spec| config.group_name(spec) == name)
}
