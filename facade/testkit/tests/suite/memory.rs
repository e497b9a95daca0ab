//! The suite on the memory backend.

use anymq::MessageQueueConfig;
use anymq_memory::MemoryBackend;
use anymq_testkit::Target;

fn target() -> Target {
    Target::new(MemoryBackend::default(), MessageQueueConfig::default())
}

anymq_testkit::conformance!(target());

#[tokio::test(start_paused = true)]
async fn the_whole_suite_passes_in_one_call_on_a_paused_clock() {
    target().run().await.assert_passed();
}

#[tokio::test(start_paused = true)]
async fn the_whole_suite_passes_with_the_limits_of_each_other_backend() {
    for like in ["pulsar", "amqp", "rocketmq", "kafka", "sqlite"] {
        let config = format!("backends.memory.like = '{like}'").parse().unwrap();
        let report = Target::new(MemoryBackend::default(), config).run().await;
        assert_eq!(report.failures().collect::<Vec<_>>(), [], "like {like}");
    }
}
