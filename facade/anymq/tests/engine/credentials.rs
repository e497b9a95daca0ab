//! The program's callback for credentials.

use std::sync::Arc;

use anymq::{
    Backend, Credentials, ErrorKind, MessageQueue, MessageQueueConfig, MessageQueueFactory, Result,
    async_trait,
};
use anymq_core::{Settings, settings::Section};
use anymq_memory::MemoryBackend;

/// A backend that was written before there were callbacks.
struct Older;

#[async_trait]
impl Backend for Older {
    fn name(&self) -> &str {
        "older"
    }

    async fn connect(&self, _: &Settings) -> Result<Arc<dyn MessageQueue>> {
        MemoryBackend::default().connect(&Settings::new(Section::new(serde_json::json!({})))).await
    }
}

#[tokio::test]
async fn a_backend_that_does_not_ask_the_callback_is_refused() {
    let factory =
        MessageQueueFactory::new().register(Older).credentials(async || Ok(Credentials::token("t")));
    factory.create(&MessageQueueConfig::memory()).await.unwrap();
    let error = factory.create(&MessageQueueConfig::memory().with_backend("older")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
}

#[tokio::test]
async fn a_callback_that_fails_is_an_outage_with_its_cause() {
    let factory = MessageQueueFactory::new().credentials(async || Err("the vault is sealed".into()));
    let error = factory.create(&MessageQueueConfig::memory()).await.unwrap_err();
    assert!(error.is_temporary() && error.message().contains("the vault is sealed"), "{error}");
}
