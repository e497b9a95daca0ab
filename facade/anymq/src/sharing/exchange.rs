//! One member's loans, both those that it makes and those that it takes.
//!
//! A member whose work waits says `Busy`. An idle one answers `Free`, and is lent that many messages. It says `Holding` while
//! it has them, and at last `Done` or `Returned` for each. The lender may `Recall` or `Revoke` a loan, as a backend does a lease.
//!
//! # Invariants
//!
//! - Every loan ends once, by [`Workers::end_loan`]: at the borrower's word, after its silence, or when the exchange ends.
//! - A loan that crosses its borrower's `Left`, or that the broker refuses, has surely not started, and counts as returned.
//! - Silence is counted in the lender's own heartbeats, so a lender that was held up does not take that for the borrower's.
//! - A borrower whose heartbeats do not get through revokes its loans before the lender takes them back.

use std::{collections::HashMap, time::Duration};

use anymq_core::{Lease, QueueMessage, Topic, engine::Lifecycle};
use tokio::{
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval, sleep},
};
use tokio_util::sync::CancellationToken;

use super::signal::{Lane, Says, Signal};
use crate::{
    consumer::AckHandle,
    context::Context,
    publish::{WhenFull, new_id},
};

/// How often `Busy` and `Holding` are repeated.
const HEARTBEAT: Duration = Duration::from_secs(2);

/// After so many heartbeats without a word of a loan, its lender takes it back.
const SILENT_HEARTBEATS: u32 = 8;

/// After this long without getting a signal through, a borrower takes its loans for lost.
const CUT_OFF_AFTER: Duration = Duration::from_secs(6);

/// How long a member counts as busy after it has said so.
const BUSY_FOR: Duration = Duration::from_secs(5);

/// How often an idle member repeats its offer, to the same busy member or another. An offer holds for twice as long.
const OFFER_INTERVAL: Duration = Duration::from_millis(250);

/// How often the workers are looked at while a loan is out, or could be made.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How long a member remembers one to which it has made an offer.
const OFFER_MEMORY: Duration = Duration::from_secs(60);

const SEND_TIMEOUT: Duration = Duration::from_secs(3);

/// How a loan has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LoanEnd {
    Done,
    /// The borrower has let go of it unfinished.
    Returned,
    /// Nothing is known. The borrower may have started it.
    Lost,
}

/// What a lender wants of a loan that is out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wish {
    Finish,
    Recall,
    Revoke,
}

/// The handlers of one member, and what waits for them.
pub(crate) trait Workers: Sync {
    /// What a lender keeps of a message.
    type Loan: Send + Sync;

    /// Whether work waits for so long that an idle member should have it.
    fn has_backlog(&self) -> bool;

    /// Waits until [`has_backlog`](Self::has_backlog).
    fn wait_for_backlog(&self) -> impl Future<Output = ()> + Send;

    /// How many messages could start at once.
    fn free_slots(&self) -> usize;

    /// Takes the next message out of the backlog, with the number of attempts that it has had.
    fn lend(&self) -> Option<(QueueMessage, u32, Self::Loan)>;

    fn wish(&self, loan: &Self::Loan) -> Wish;

    fn end_loan(&self, loan: Self::Loan, end: LoanEnd);

    /// Takes in another member's message. Dropping `ack` returns it, which is right if it would have to wait.
    fn borrow(&self, message: QueueMessage, attempts: u32, ack: AckHandle)
    -> impl Future<Output = ()> + Send;
}

/// A lender's id, and its number for one loan.
type LoanId = (u64, u64);

struct Lent<L> {
    loan: L,
    to: u64,
    /// The wish that the borrower was last told.
    told: Wish,
    silent_heartbeats: u32,
}

/// A member to which this one has made an offer.
struct Lender {
    offered_at: Instant,
    last_loan: u64,
}

struct Offer {
    slots: usize,
    made_at: Instant,
}

/// Travels with a borrowed message, and reports its end when it is dropped.
struct Borrowed {
    id: LoanId,
    end: LoanEnd,
    ends: mpsc::UnboundedSender<(LoanId, LoanEnd)>,
}

impl Borrowed {
    fn finish(mut self) {
        self.end = LoanEnd::Done;
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        _ = self.ends.send((self.id, self.end));
    }
}

pub(crate) struct Exchange<'a, W: Workers> {
    cx: &'a Context,
    workers: &'a W,
    control: Topic,
    lane: Lane,
    /// Carries the signals that lend nothing.
    blank: QueueMessage,
    id: u64,
    /// Each with the loan that it carries, if any.
    outbox: Vec<(QueueMessage, Option<u64>)>,
    failing_since: Option<Instant>,

    has_said_busy: bool,
    /// By the member that has made it.
    offers: HashMap<u64, Offer>,
    lent: HashMap<u64, Lent<W::Loan>>,
    last_loan: u64,

    /// When each other member last said that it is busy.
    busy: HashMap<u64, Instant>,
    /// What is left of this member's last offer.
    own_offer: Option<Offer>,
    lenders: HashMap<u64, Lender>,
    borrowed: HashMap<LoanId, Lease>,
    ends: mpsc::UnboundedSender<(LoanId, LoanEnd)>,
    ended: mpsc::UnboundedReceiver<(LoanId, LoanEnd)>,
}

impl<'a, W: Workers> Exchange<'a, W> {
    pub(crate) fn new(
        cx: &'a Context,
        workers: &'a W,
        control: Topic,
        lane: Lane,
        blank: QueueMessage,
    ) -> Self {
        let (ends, ended) = mpsc::unbounded_channel();
        Self {
            cx,
            workers,
            control,
            lane,
            blank,
            // Any JSON reader keeps a number below 2^53.
            id: uuid::Uuid::new_v4().as_u64_pair().1 % (1 << 53),
            outbox: Vec::new(),
            failing_since: None,
            has_said_busy: false,
            offers: HashMap::new(),
            lent: HashMap::new(),
            last_loan: 0,
            busy: HashMap::new(),
            own_offer: None,
            lenders: HashMap::new(),
            borrowed: HashMap::new(),
            ends,
            ended,
        }
    }

    /// Lends and borrows until `stop`, or until `heard`, the messages of the control topic, has ended.
    pub(crate) async fn run(
        mut self,
        mut heard: mpsc::UnboundedReceiver<QueueMessage>,
        stop: &CancellationToken,
    ) {
        let mut heartbeat = interval(HEARTBEAT);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut messages = Vec::new();
        loop {
            let is_active = self.has_said_busy || !self.lent.is_empty() || !self.borrowed.is_empty();
            let must_poll = !self.offers.is_empty() || !self.busy.is_empty() || !self.lent.is_empty();
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some((id, end)) = self.ended.recv() => self.report(id, end),
                _ = heartbeat.tick(), if is_active => self.beat(),
                count = heard.recv_many(&mut messages, 256) => if count == 0 { break },
                () = self.workers.wait_for_backlog(), if !self.has_said_busy => {
                    self.has_said_busy = true;
                    self.say(None, Says::Busy);
                }
                () = sleep(POLL_INTERVAL), if must_poll => {}
            }
            if !is_active {
                heartbeat.reset();
            }
            for message in messages.drain(..) {
                self.hear(message).await;
            }
            self.tell_wishes();
            self.lend();
            self.offer();
            self.send().await;
        }
        self.end().await;
    }

    async fn hear(&mut self, message: QueueMessage) {
        let Some(Signal { lane, from, to, says }) = Signal::read(&message) else { return };
        if lane != self.lane || from == self.id || to.is_some_and(|to| to != self.id) {
            return;
        }
        match says {
            Says::Busy => _ = self.busy.insert(from, Instant::now()),
            Says::Free(slots) => _ = self.offers.insert(from, Offer { slots, made_at: Instant::now() }),
            Says::Lend(number) => self.borrow((from, number), message).await,
            Says::Holding(numbers) => {
                for number in numbers {
                    match self.lent.get_mut(&number) {
                        Some(lent) => lent.silent_heartbeats = 0,
                        None => self.say(Some(from), Says::Revoke(number)),
                    }
                }
            }
            Says::Done(number) => self.end_loan(number, LoanEnd::Done),
            Says::Returned(number) => {
                self.offers.remove(&from);
                self.end_loan(number, LoanEnd::Returned);
            }
            Says::Recall(number) => self.borrowed.get(&(from, number)).into_iter().for_each(Lease::recall),
            Says::Revoke(number) => self.borrowed.get(&(from, number)).into_iter().for_each(Lease::revoke),
            Says::Finishing(_) | Says::Finished(_) => {}
            Says::Left(last_seen) => {
                self.offers.remove(&from);
                for (_, lent) in self.lent.extract_if(|&number, lent| lent.to == from && number > last_seen) {
                    self.workers.end_loan(lent.loan, LoanEnd::Returned);
                }
            }
        }
    }

    fn beat(&mut self) {
        self.has_said_busy = self.workers.has_backlog();
        if self.has_said_busy {
            self.say(None, Says::Busy);
        }
        let mut by_lender: HashMap<u64, Vec<u64>> = HashMap::new();
        for &(lender, number) in self.borrowed.keys() {
            by_lender.entry(lender).or_default().push(number);
        }
        for (lender, numbers) in by_lender {
            // A header holds only so much.
            for numbers in numbers.chunks(200) {
                self.say(Some(lender), Says::Holding(numbers.to_vec()));
            }
        }
        let silent = self.lent.extract_if(|_, lent| {
            // A wish is repeated, in case it was lost.
            lent.told = Wish::Finish;
            lent.silent_heartbeats += 1;
            lent.silent_heartbeats > SILENT_HEARTBEATS
        });
        for (_, lent) in silent {
            tracing::warn!(topic = %self.control, "a member that had borrowed a message has gone silent");
            self.workers.end_loan(lent.loan, LoanEnd::Lost);
        }
    }

    fn tell_wishes(&mut self) {
        let mut signals = Vec::new();
        for (&number, lent) in &mut self.lent {
            let wish = self.workers.wish(&lent.loan);
            match wish {
                _ if wish == lent.told => {}
                Wish::Finish => {}
                Wish::Recall => signals.push((lent.to, Says::Recall(number))),
                Wish::Revoke => signals.push((lent.to, Says::Revoke(number))),
            }
            lent.told = wish;
        }
        for (to, says) in signals {
            self.say(Some(to), says);
        }
    }

    /// Lends as much of the backlog as there are offers for.
    fn lend(&mut self) {
        self.offers.retain(|_, offer| offer.slots > 0 && offer.made_at.elapsed() < 2 * OFFER_INTERVAL);
        for (&to, offer) in &mut self.offers {
            while offer.slots > 0 {
                let Some((message, attempts, loan)) = self.workers.lend() else { return };
                offer.slots -= 1;
                self.last_loan += 1;
                self.lent.insert(self.last_loan, Lent { loan, to, told: Wish::Finish, silent_heartbeats: 0 });
                let signal =
                    Signal { lane: self.lane, from: self.id, to: Some(to), says: Says::Lend(self.last_loan) };
                self.outbox.push((signal.put_on(message.into_retry(attempts, None)), Some(self.last_loan)));
            }
        }
    }

    fn end_loan(&mut self, number: u64, end: LoanEnd) {
        if let Some(lent) = self.lent.remove(&number) {
            self.workers.end_loan(lent.loan, end);
        }
    }

    /// Offers the free slots to one busy member. Offering them to all would bring more than can start.
    fn offer(&mut self) {
        self.busy.retain(|_, said_at| said_at.elapsed() < BUSY_FOR);
        self.own_offer.take_if(|offer| offer.slots == 0 || offer.made_at.elapsed() >= OFFER_INTERVAL);
        if self.own_offer.is_none()
            && let Some(&to) = fastrand::choice(self.busy.keys())
            && let slots @ 1.. = self.workers.free_slots()
        {
            self.own_offer = Some(Offer { slots, made_at: Instant::now() });
            self.lenders.retain(|_, lender| lender.offered_at.elapsed() < OFFER_MEMORY);
            let last_loan = self.lenders.get(&to).map_or(0, |lender| lender.last_loan);
            self.lenders.insert(to, Lender { offered_at: Instant::now(), last_loan });
            self.say(Some(to), Says::Free(slots));
        }
    }

    async fn borrow(&mut self, id: LoanId, carrier: QueueMessage) {
        if self.borrowed.contains_key(&id) {
            return;
        }
        let (from, number) = id;
        self.lenders.entry(from).and_modify(|lender| lender.last_loan = lender.last_loan.max(number));
        if let Some(offer) = &mut self.own_offer {
            offer.slots = offer.slots.saturating_sub(1);
        }
        let lease = Lease::new();
        let borrowed = Borrowed { id, end: LoanEnd::Returned, ends: self.ends.clone() };
        let ack = AckHandle::borrowed(&lease, move || borrowed.finish());
        self.borrowed.insert(id, lease);
        let (message, attempts) = carrier.with_signal(None).restore_from_retry();
        self.workers.borrow(message, attempts, ack).await;
    }

    /// Tells the lender how a borrowed message has ended.
    fn report(&mut self, id: LoanId, end: LoanEnd) {
        self.borrowed.remove(&id);
        let (lender, number) = id;
        self.say(
            Some(lender),
            if end == LoanEnd::Done { Says::Done(number) } else { Says::Returned(number) },
        );
    }

    fn say(&mut self, to: Option<u64>, says: Says) {
        let signal = Signal { lane: self.lane, from: self.id, to, says };
        let carrier = self.blank.clone().with_message_id(new_id()).with_timestamp_ms(self.cx.now_ms());
        self.outbox.push((signal.put_on(carrier), None));
    }

    /// A signal that is not sent is as good as lost on the way, which the heartbeats make up for.
    async fn send(&mut self) {
        if self.outbox.is_empty() {
            return;
        }
        let began = Instant::now();
        let (messages, loans): (Vec<_>, Vec<_>) = self.outbox.drain(..).unzip();
        let receipts =
            self.cx.publisher.send_batch(&self.control, messages, SEND_TIMEOUT, WhenFull::Exceed).await;
        for (receipt, loan) in receipts.iter().zip(loans) {
            if let (Err(error), Some(number)) = (receipt, loan)
                && !error.may_be_stored()
            {
                self.offers.clear();
                self.end_loan(number, LoanEnd::Returned);
            }
        }
        let Some(error) = receipts.into_iter().find_map(Result::err) else {
            self.failing_since = None;
            return;
        };
        tracing::debug!(topic = %self.control, %error, "a signal to the other members was not sent");
        if self.failing_since.get_or_insert(began).elapsed() >= CUT_OFF_AFTER {
            self.borrowed.values().for_each(Lease::revoke);
        }
    }

    async fn end(mut self) {
        while let Ok((id, end)) = self.ended.try_recv() {
            self.report(id, end);
        }
        for ((lender, number), lease) in std::mem::take(&mut self.borrowed) {
            lease.revoke();
            self.say(Some(lender), Says::Returned(number));
        }
        for (id, lender) in std::mem::take(&mut self.lenders) {
            self.say(Some(id), Says::Left(lender.last_loan));
        }
        for (number, lent) in std::mem::take(&mut self.lent) {
            self.say(Some(lent.to), Says::Revoke(number));
            self.workers.end_loan(lent.loan, LoanEnd::Lost);
        }
        self.send().await;
    }
}
