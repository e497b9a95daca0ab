//! Reading queues from the management API.

use anymq_core::{Result, adapter::AdminApi};
use serde::{Deserialize, de::DeserializeOwned};

/// The most that the API gives at once.
const PAGE_SIZE: usize = 500;

/// Every queue of a virtual host. `query` names the columns.
pub(crate) async fn queues<T: DeserializeOwned>(api: &AdminApi, vhost: &str, query: &str) -> Result<Vec<T>> {
    #[derive(Deserialize)]
    struct Page<T> {
        items: Vec<T>,
        page_count: usize,
    }
    let mut queues = Vec::new();
    for number in 1.. {
        let query = format!("{query}&page={number}&page_size={PAGE_SIZE}");
        let page: Page<T> = api.get(&["api", "queues", vhost], Some(&query)).await?;
        queues.extend(page.items);
        if number >= page.page_count {
            break;
        }
    }
    Ok(queues)
}
