//! A group's crash log on the broker. Members append to it, and each one that starts drops what is out of date.

use std::{sync::Arc, time::Duration};

use anymq_core::{GroupSpec, QueueMessage, Result, Token};

use super::record::{Record, Records};
use crate::{
    browse::Browser,
    consumer::weight,
    context::Context,
    publish::{WhenFull, new_id},
};

pub(super) struct Log {
    pub(super) cx: Arc<Context>,
    pub(super) holding: GroupSpec,
}

impl Log {
    /// Reads the log, and writes it anew with `own` and what is worth keeping. Members that do so at the same time only repeat
    /// records, which changes nothing.
    pub(super) async fn read_and_compact(&self, own: &Record) -> Result<Records> {
        let cx = &self.cx;
        cx.admin.declare(&self.holding).await?;
        let browser = Browser::open(cx, &self.holding).await?;
        let pass = async {
            let mut tokens = Vec::new();
            let records = read_all(&browser, |token| tokens.push(token)).await?;
            let mut kept = records.worth_keeping(cx.now_ms());
            kept.push(own);
            let page =
                kept.into_iter().map(|record| Ok((self.message(record)?, ()))).collect::<Result<_>>()?;
            cx.publisher.forward(self.holding.topic(), page, drop).await?;
            tokens.into_iter().for_each(|token| browser.ack(token));
            Ok(records)
        };
        browser.close_after(pass).await
    }

    pub(super) async fn read(&self) -> Result<Records> {
        let browser = Browser::open(&self.cx, &self.holding).await?;
        browser.close_after(read_all(&browser, drop)).await
    }

    /// Gives the bytes that it has written.
    pub(super) async fn append(&self, record: &Record, timeout: Duration) -> Result<usize> {
        let message = self.message(record)?;
        let bytes = weight(&message);
        self.cx.publisher.send_one(self.holding.topic(), &message, timeout, WhenFull::Exceed).await?;
        Ok(bytes)
    }

    fn message(&self, record: &Record) -> Result<QueueMessage> {
        Ok(QueueMessage::json(record)?.with_message_id(new_id()).with_timestamp_ms(record.at_ms))
    }
}

/// What is no record is passed over.
async fn read_all(browser: &Browser<'_>, mut each_token: impl FnMut(Token)) -> Result<Records> {
    let mut records = Records::default();
    while let Some(page) = browser.page().await? {
        for (message, token) in page {
            if let Ok(record) = message.decode_json() {
                records.add(record);
            }
            each_token(token);
        }
    }
    Ok(records)
}
