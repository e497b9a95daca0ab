//! Choosing dead letters, and listing, redriving, correcting or purging them.

use std::{
    collections::{BTreeSet, HashMap},
    future::ready,
    sync::Arc,
};

use anymq_core::{
    Error, ErrorKind, Group, Origin, QueueMessage, Result, Topic,
    adapter::OptionalExt,
    codes,
    engine::{self, Lifecycle},
};

use super::summary::{ErrorSummary, Tally};
use crate::{browse::Browser, context::Context, delivery::EXPIRED, error::during};

/// What becomes of a letter that is taken out.
#[derive(Clone, Copy)]
enum Removal<'a> {
    Redrive,
    /// The message of its id is published in its place.
    Replace(&'a HashMap<String, QueueMessage>),
    Purge,
}

/// What a pass does with the letters.
#[derive(PartialEq, Eq)]
enum Access {
    Read,
    Ack,
}

/// What a letter must meet to be chosen.
#[derive(Clone, Debug)]
enum Filter {
    ErrorContains(String),
    ErrorIs(String),
    Key(String),
    Since(u64),
}

impl Filter {
    fn passes(&self, letter: &QueueMessage) -> bool {
        match self {
            Self::ErrorContains(text) => letter.error_msg().contains(text),
            Self::ErrorIs(text) => letter.error_msg() == text,
            Self::Key(key) => letter.key() == Some(key),
            Self::Since(time_ms) => letter.origin().map_or(0, Origin::failed_at_ms) >= *time_ms,
        }
    }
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
    filters: Vec<Filter>,
}

impl DeadLetters {
    pub(crate) fn new(cx: &Arc<Context>, topic: &str, group: &str) -> Self {
        Self { cx: cx.clone(), topic: topic.into(), group: group.into(), ids: None, filters: Vec::new() }
    }

    /// Narrows the choice to these message ids, and any others given so. An empty list chooses no letter. If an id has
    /// no letter, the result is `NotFound`, and nothing is changed.
    pub fn ids(mut self, ids: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.ids.get_or_insert_default().extend(ids.into_iter().map(Into::into));
        self
    }

    /// Narrows the choice to letters whose `error_msg` has this text in it.
    pub fn error_contains(self, text: impl Into<String>) -> Self {
        self.filter(Filter::ErrorContains(text.into()))
    }

    /// Narrows the choice to letters with just this `error_msg`, as one row of a [`summary`](Self::summary) counts them.
    pub fn error_is(self, text: impl Into<String>) -> Self {
        self.filter(Filter::ErrorIs(text.into()))
    }

    /// Narrows the choice to letters with this key.
    pub fn key(self, key: impl Into<String>) -> Self {
        self.filter(Filter::Key(key.into()))
    }

    /// Narrows the choice to letters that failed at this time or later, in milliseconds since 1970.
    pub fn since(self, time_ms: u64) -> Self {
        self.filter(Filter::Since(time_ms))
    }

    fn filter(mut self, filter: Filter) -> Self {
        self.filters.push(filter);
        self
    }

    /// Counts the letters by their error, without consuming them or keeping them in memory. `on_letter` is called for each.
    pub async fn summary(&self, mut on_letter: impl FnMut()) -> Result<ErrorSummary> {
        let mut tally = Tally::default();
        let add = |letter| {
            tally.add(&letter);
            on_letter();
            ready(Result::<()>::Ok(()))
        };
        self.try_for_each(add).await?;
        Ok(tally.finish())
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
        let locate = |error: Error| error.with_operation("list").with_topic(&self.topic);
        let mut missing = self.ids.clone().unwrap_or_default();
        if let Some(browser) = self.browser(Access::Read).await.map_err(locate)? {
            let pass = async {
                while let Some(page) = browser.page().await.map_err(locate)? {
                    let letters = page.into_iter().map(|(letter, _)| self.with_origin(letter));
                    for letter in letters.filter(|letter| self.chooses(letter)) {
                        missing.remove(letter.message_id());
                        visit(letter).await?;
                    }
                }
                Ok::<_, E>(())
            };
            browser.close_after(pass).await?;
        }
        let Some(id) = missing.first() else { return Ok(()) };
        let among = if self.filters.is_empty() { "" } else { " among those chosen" };
        let text = format!(
            "group '{}' has no dead letter with the id {id:?}{among}; list them to see the ids",
            self.group
        );
        Err(locate(Error::new(ErrorKind::NotFound, text)).into())
    }

    /// Publishes the letters again, for this group alone, without their failure and expiry. Gives how many.
    pub async fn redrive(&self) -> Result<u64> {
        during("redrive", Some(&self.topic), self.take_out_chosen(Removal::Redrive)).await
    }

    /// Redrives corrected copies of letters, each in place of the letter that has its id. Gives how many.
    ///
    /// If a copy is invalid, or has the id of no letter or of two that differ, nothing is changed.
    pub async fn resend(&self, corrected: impl IntoIterator<Item = QueueMessage>) -> Result<u64> {
        during("resend", Some(&self.topic), self.replace(corrected)).await
    }

    async fn replace(&self, corrected: impl IntoIterator<Item = QueueMessage>) -> Result<u64> {
        let mut copies = HashMap::new();
        for letter in corrected {
            let id = letter.message_id().to_owned();
            let copy = self.cx.publisher.prepare(letter.into_redriven(&self.group));
            let copy = copy.map_err(|error| error.context(format_args!("the corrected letter {id:?}")))?;
            if copies.insert(id.clone(), copy.with_only_group(Some(&self.group))).is_some() {
                let text = format!("two corrected letters have the id {id:?}; keep one of them");
                return Err(Error::new(ErrorKind::InvalidMessage, text));
            }
        }
        let chosen = Self { ids: Some(copies.keys().cloned().collect()), ..self.clone() };
        chosen.check_ids_are_unambiguous().await?;
        if copies.is_empty() { Ok(0) } else { chosen.take_out(Removal::Replace(&copies)).await }
    }

    /// Repeats of one message may share an id. A copy that replaced two different messages would lose one.
    async fn check_ids_are_unambiguous(&self) -> Result<()> {
        let mut first_by_id = HashMap::new();
        let check = |letter: QueueMessage| {
            let id = letter.message_id();
            let first = first_by_id.entry(id.to_owned()).or_insert_with(|| letter.clone());
            if (first.payload(), first.key(), first.headers())
                == (letter.payload(), letter.key(), letter.headers())
            {
                return ready(Ok(()));
            }
            let text = format!(
                "different dead letters have the id {id:?}, so a copy cannot stand for them; purge them once they are \
                 exported, and publish the corrected ones for this group"
            );
            ready(Err(Error::new(ErrorKind::Conflict, text)))
        };
        self.try_for_each(check).await
    }

    /// Deletes the letters. Gives how many.
    pub async fn purge(&self) -> Result<u64> {
        during("purge", Some(&self.topic), self.take_out_chosen(Removal::Purge)).await
    }

    /// Moves every letter to the same group on another broker, and tells `moved` of each page.
    pub(super) async fn move_to(&self, target: &Context, mut moved: impl FnMut(u64)) -> Result<()> {
        let topic = self.dead_letter_topic(target)?;
        let Some(browser) = self.browser(Access::Ack).await? else { return Ok(()) };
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

    async fn take_out_chosen(&self, removal: Removal<'_>) -> Result<u64> {
        if self.chooses_none().await? { Ok(0) } else { self.take_out(removal).await }
    }

    /// A first pass, which refuses an unknown id before anything is changed, and lets the letters lie if none is chosen.
    async fn chooses_none(&self) -> Result<bool> {
        if self.ids.is_none() && self.filters.is_empty() {
            return Ok(false);
        }
        let mut none = true;
        let notice = |_| {
            none = false;
            ready(Result::<()>::Ok(()))
        };
        self.try_for_each(notice).await?;
        Ok(none)
    }

    async fn take_out(&self, removal: Removal<'_>) -> Result<u64> {
        let cx = &self.cx;
        let topic = cx.config().topic(&self.topic)?;
        let dead_letter_topic = self.dead_letter_topic(cx)?;
        let Some(browser) = self.browser(Access::Ack).await? else { return Ok(0) };
        let pass = async {
            let mut count = 0;
            while let Some(page) = browser.page().await? {
                let (chosen, others): (Vec<_>, _) =
                    page.into_iter().partition(|(letter, _)| self.chooses(&self.with_origin(letter.clone())));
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
                    Removal::Replace(copies) => {
                        let copy =
                            |(letter, token): (QueueMessage, _)| (copies[letter.message_id()].clone(), token);
                        browser.transfer(cx, &topic, chosen.into_iter().map(copy).collect()).await?;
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
    async fn browser(&self, access: Access) -> Result<Option<Browser<'_>>> {
        let spec = self.cx.config().group(&self.topic, &self.group)?;
        let holding =
            spec.dead_letters().ok_or_else(|| spec.not_found())?.with_read_only(access == Access::Read);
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
            && self.filters.iter().all(|filter| filter.passes(letter))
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
