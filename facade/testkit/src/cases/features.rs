//! What is tested in place of a case when the backend lacks a feature that it needs: the refusal.

use anymq::{ErrorKind, Feature, MessageQueueFactory, Mq, Resolution, RetryPolicy};

use super::support::{SECOND, refused};
use crate::{kit::Kit, tap::TappedBackend};

/// Whether the backend has the feature. If not, `require` must refuse it.
pub(super) async fn has(kit: &Kit, mq: &Mq, feature: Feature) -> bool {
    let config = kit.config.with_overrides(&format!("require = ['{feature}']")).unwrap();
    let factory = MessageQueueFactory::new().register(TappedBackend(kit.backend.clone(), Default::default()));
    match factory.create(&config).await {
        Ok(required) if mq.capabilities().has(feature) => required.shutdown().await.unwrap(),
        outcome => assert!(!refused(outcome, ErrorKind::Unsupported, &feature.to_string()).is_temporary()),
    }
    mq.capabilities().has(feature)
}

/// Whether the backend has all of these. Any that it lacks must be refused when it is used.
pub(super) async fn has_all(kit: &Kit, features: &[Feature]) -> bool {
    if features.is_empty() {
        return true;
    }
    let mq = kit.mq().await;
    let topic = kit.topic();
    let lacking: Vec<_> = features.iter().filter(|&&feature| !mq.capabilities().has(feature)).collect();
    for feature in &lacking {
        let used = match feature {
            Feature::Order => mq.declare(&topic, "g").ordered(true).await,
            Feature::Broadcast => mq.broadcast(&topic).start_stream().await.map(drop),
            Feature::Calls => mq.remote(&topic).invoke(()).await,
            Feature::Streams => mq.remote(&topic).stream::<()>(()).await.map(drop),
            Feature::Delay => mq
                .subscribe(&topic, "g")
                .retry(RetryPolicy::schedule([SECOND]))
                .start_stream()
                .await
                .map(drop),
            Feature::Operations => mq.topics().await.map(drop),
            Feature::Transactions => {
                let used = mq.transactions("producers", async |_| Ok(Resolution::Unknown)).await;
                refused(used, ErrorKind::Unsupported, "outbox");
                continue;
            }
            // No call asks for it, so only `require` can refuse it.
            Feature::WorkSharing => {
                assert!(!has(kit, &mq, **feature).await);
                continue;
            }
            other => panic!("the suite does not know how `{other}` is refused"),
        };
        refused(used, ErrorKind::Unsupported, "has no");
    }
    mq.shutdown().await.unwrap();
    lacking.is_empty()
}
