//! A stream of deliveries or of chunks, read by one operation for each item.

use std::sync::Arc;

use futures::{Stream, StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::{
    convert::{Deferred, defer, defer_result},
    operation::Operation,
    runtime::Owned,
};

type Items = Arc<tokio::sync::Mutex<BoxStream<'static, Deferred>>>;

/// It holds no stream once it is closed.
#[pyclass(frozen, generic, module = "anymq._native")]
pub(crate) struct Reader(Owned<Mutex<Option<Items>>>);

impl Reader {
    pub(crate) fn new<T>(items: impl Stream<Item = anymq::Result<T>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let items = items.map(defer_result).fuse().boxed();
        Self(Owned::new(Mutex::new(Some(Arc::new(items.into())))))
    }
}

#[pymethods]
impl Reader {
    fn next(&self) -> PyResult<Operation> {
        let items = self.0.get()?.lock().clone();
        Ok(Operation::deferred(async {
            let next = match items {
                Some(items) => items.lock().await.next().await,
                None => None,
            };
            next.unwrap_or_else(|| defer(None::<bool>))
        }))
    }

    fn close(&self) {
        drop(self.0.in_this_process().and_then(|items| items.lock().take()));
    }
}
