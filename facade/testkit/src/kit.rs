//! What a case works with: connections to the target, fresh names, and the clean-up afterwards.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anymq::{Backend, MessageQueueConfig, MessageQueueFactory, Mq};
use anymq_core::{Resource, TopicKind};
use futures::future::join_all;
use parking_lot::Mutex;

use crate::tap::{Tap, TappedBackend};

type Connection = (Mq, Arc<Tap>);

#[derive(Clone)]
pub(crate) struct Kit {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) config: MessageQueueConfig,
    connections: Arc<Mutex<Vec<Connection>>>,
}

impl Kit {
    pub(crate) fn new(backend: Arc<dyn Backend>, config: MessageQueueConfig) -> Self {
        Self { backend, config, connections: Arc::default() }
    }

    /// A new connection, as another process would have.
    pub(crate) async fn mq(&self) -> Mq {
        self.tapped().await.0
    }

    pub(crate) async fn tapped(&self) -> Connection {
        self.configured("").await
    }

    pub(crate) async fn configured(&self, overrides: &str) -> Connection {
        let tap = Arc::new(Tap::default());
        let factory = MessageQueueFactory::new().register(TappedBackend(self.backend.clone(), tap.clone()));
        let mq = factory.create(&self.config.with_overrides(overrides).unwrap()).await.unwrap();
        self.connections.lock().push((mq.clone(), tap.clone()));
        (mq, tap)
    }

    /// A topic name that nothing else uses.
    pub(crate) fn topic(&self) -> String {
        format!("conformance.t{}", &uuid::Uuid::new_v4().simple().to_string()[..16])
    }

    /// Shuts every connection down, and removes the groups and topics that they created.
    pub(crate) async fn clean_up(self) {
        let connections = std::mem::take(&mut *self.connections.lock());
        // Cases leave handlers hanging on purpose, so these may time out.
        join_all(
            connections.iter().map(|(mq, _)| mq.shutdown().timeout(Duration::from_secs(8)).into_future()),
        )
        .await;
        let mut groups = BTreeMap::new();
        let mut topics = BTreeMap::new();
        for created in connections.iter().flat_map(|(_, tap)| tap.created.now()) {
            let topic = match &created {
                Resource::Group(spec) => {
                    groups.extend(spec.group().map(|group| (spec.topic().scoped(group), created.clone())));
                    spec.topic()
                }
                Resource::Topic(topic) => topic,
                _ => continue,
            };
            if topic.kind() != TopicKind::Inbox {
                topics.insert(topic.to_string(), Resource::Topic(topic.clone()));
            }
        }
        let (janitor, tap) = self.tapped().await;
        let backend = tap.backend();
        for resources in [groups, topics] {
            // A member that was made to crash may keep its group busy for a while. That leaves litter, no more.
            join_all(resources.values().map(|resource| backend.remove(resource))).await;
        }
        janitor.shutdown().await.unwrap();
    }
}
