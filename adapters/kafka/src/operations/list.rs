//! The topics and groups on the broker, by anymq's names.

use anymq_core::{GroupSpec, Listing, Result, Topic};

use crate::{admin::topics, connection::Connection, protocol::commits};

pub(super) fn list(connection: &Connection, topic: Option<&Topic>) -> Result<Listing> {
    let config = &connection.config;
    let names = &config.names;
    let mut listing = Listing::default();
    let users_topics = topics::list(connection)?.into_iter().filter(|name| !name.starts_with("__"));
    listing.topics.extend(users_topics.filter_map(|name| names.topic_named(&name)));
    let joined = names.joined_groups();
    listing.groups.extend(joined.iter().cloned());

    let asker = connection.asker()?;
    let on_broker =
        asker.client().fetch_group_list(None, config.timeout).map_err(|error| config.explain(error))?;
    let mut others = Vec::new();
    for name in on_broker.groups().iter().map(|group| group.name()) {
        match GroupSpec::parse(name) {
            Some(spec) if spec.topic().is_users() => listing.groups.push(spec),
            _ if name.contains("..") || joined.iter().any(|spec| names.group(spec) == name) => {}
            _ => others.push(name.to_owned()),
        }
    }
    if let Some(topic) = topic {
        // A group that this user may not see cannot be told of.
        let answers = commits::of_groups(asker.client(), &others, config.timeout)
            .into_iter()
            .map(Result::unwrap_or_default);
        for (name, commits) in others.into_iter().zip(answers) {
            if commits.iter().any(|commit| commit.topic == names.topic(topic)) {
                listing.foreign_groups.push(name);
            }
        }
    }
    Ok(listing)
}
