//! Listing, redriving and purging dead letters.

use std::{collections::BTreeSet, future::ready, sync::Arc};

use anymq_core::{
    Error, ErrorKind, Group, QueueMessage, Result, Topic,
    adapter::OptionalExt,
    codes,
    engine::{self, Lifecycle},
};

use crate::{browse::Browser, context::Context, delivery::EXPIRED};

/// What becomes of a letter that is taken out.
#[derive(Clone, Copy)]
enum Removal {
    Redrive,
    Purge,
}

/// The dead letters of one group, or some of them.
///
/// A dead letter is the failed message, with `error_code`, `error_msg` and [`origin`](QueueMessage::origin) filled in.
/// An interrupted redrive or purge loses nothing, though it may leave a letter twice.
#[derive(Clone, Debug)]
#[must_use = "this only names the dead letters"]
pub struct DeadLetters {
    cx: Arc<Context>,
    topic: String,
    group: String,
    /// None chooses all.
    ids: Option<BTreeSet<String>>,
}

impl DeadLetters {
    pub(crate) fn new(cx: &Arc<Context>, topic: &str, group: &str) -> Self {
        Self { cx: cx.clone(), topic: topic.into(), group: group.into(), ids: None }
    }

    /// Narrows the choice to these message ids, and any others given so. An empty list chooses no letter. If an id has
    /// no letter, the result is `NotFound`, and nothing is changed.
    pub fn ids(mut self, ids: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.ids.get_or_insert_default().extend(ids.into_iter().map(Into::into));
        self
    }

    /// Reads the letters without consuming them.
    pub async fn list(&self) -> Result<Vec<QueueMessage>> {
        let mut letters = Vec::new();
        let keep = |letter| {
            letters.push(letter);
            ready(Result::<()>::Ok(()))
        };
        self.try_for_each(keep).await?;
        Ok(letters)
    }

    /// Reads the letters one by one, without consuming them or keeping them all in memory. The first error ends it.
    pub async fn try_for_each<F, E>(&self, mut visit: impl FnMut(QueueMessage) -> F) -> Result<(), E>
    where
        F: Future<Output = Result<(), E>>,
        E: From<Error>,
    {
        let mut missing = self.ids.clone().unwrap_or_default();
        if let Some(browser) = self.browser().await? {
            let pass = async {
                while let Some(page) = browser.page().await? {
                    for (letter, _) in page.into_iter().filter(|(letter, _)| self.chooses(letter)) {
                        missing.remove(letter.message_id());
                        visit(self.with_origin(letter)).await?;
                    }
                }
                Ok::<_, E>(())
            };
            browser.close_after(pass).await?;
        }
        let Some(id) = missing.first() else { return Ok(()) };
        let text =
            format!("group '{}' has no dead letter with the id {id:?}; list them to see the ids", self.group);
        Err(Error::new(ErrorKind::NotFound, text).into())
    }

    /// Publishes the letters again, for this group alone, without their failure and expiry. Gives how many.
    pub async fn redrive(&self) -> Result<u64> {
        self.take_out(Removal::Redrive).await
    }

    /// Deletes the letters. Gives how many.
    pub async fn purge(&self) -> Result<u64> {
        self.take_out(Removal::Purge).await
    }

    /// Moves every letter to the same group on another broker, and tells `moved` of each page.
    pub(super) async fn move_to(&self, target: &Context, mut moved: impl FnMut(u64)) -> Result<()> {
        let topic = self.dead_letter_topic(target)?;
        let Some(browser) = self.browser().await? else { return Ok(()) };
        let pass = async {
            while let Some(page) = browser.page().await? {
                let letters: Vec<_> =
                    page.into_iter().map(|(letter, token)| (self.with_origin(letter), token)).collect();
                let size = letters.len() as u64;
                browser.transfer(target, &topic, letters).await?;
                moved(size);
            }
            Ok(())
        };
        browser.close_after(pass).await
    }

    async fn take_out(&self, removal: Removal) -> Result<u64> {
        if let Some(ids) = &self.ids {
            // A first pass refuses an unknown id before anything is changed.
            self.try_for_each(|_| ready(Result::<()>::Ok(()))).await?;
            if ids.is_empty() {
                return Ok(0);
            }
        }
        let cx = &self.cx;
        let topic = cx.config().topic(&self.topic)?;
        let dead_letter_topic = self.dead_letter_topic(cx)?;
        let Some(browser) = self.browser().await? else { return Ok(0) };
        let pass = async {
            let mut count = 0;
            while let Some(page) = browser.page().await? {
                let (chosen, others): (Vec<_>, _) =
                    page.into_iter().partition(|(letter, _)| self.chooses(letter));
                // An offset cannot pass one letter and stay before another, so the others move to the end.
                if !cx.connection.capabilities.sparse_acks() {
                    browser.transfer(cx, &dead_letter_topic, others).await?;
                }
                count += chosen.len() as u64;
                match removal {
                    Removal::Redrive => {
                        let fresh =
                            |(letter, token)| (self.with_origin(letter).into_redriven(&self.group), token);
                        browser.transfer(cx, &topic, chosen.into_iter().map(fresh).collect()).await?;
                    }
                    Removal::Purge => {
                        for (_, token) in chosen {
                            browser.ack(token);
                        }
                    }
                }
            }
            Ok(count)
        };
        browser.close_after(pass).await
    }

    /// None for a group that exists without a dead-letter topic, as a foreign one does.
    async fn browser(&self) -> Result<Option<Browser<'_>>> {
        let spec = self.cx.config().group(&self.topic, &self.group)?;
        let holding = spec.dead_letters().ok_or_else(|| spec.not_found())?;
        let browser = Browser::open(&self.cx, &holding).await.optional()?;
        if browser.is_none() {
            // This fails if the group itself is missing.
            self.cx.admin.backlog(&spec).await?;
        }
        Ok(browser)
    }

    fn dead_letter_topic(&self, cx: &Context) -> Result<Topic> {
        Ok(cx.config().topic(&self.topic)?.dead_letters(&Group::new(&self.group)?))
    }

    fn chooses(&self, letter: &QueueMessage) -> bool {
        self.ids.as_ref().is_none_or(|ids| ids.contains(letter.message_id()))
    }

    /// Adds the failure and the origin to a letter that has none: a broker that expires a message moves it here as it was.
    fn with_origin(&self, letter: QueueMessage) -> QueueMessage {
        if letter.origin().is_some() {
            return letter;
        }
        let origin =
            engine::origin(&self.topic, &self.group, "", letter.expires_at_ms().unwrap_or_default(), 0);
        letter.into_dead_letter(origin, codes::HANDLER, EXPIRED)
    }
}
