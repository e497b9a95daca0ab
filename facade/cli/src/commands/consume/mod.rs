//! `anymq consume`

mod activity;
mod handlers;
mod start;

use std::{sync::Arc, time::Duration};

use anymq::{Mq, Position, RetryPolicy, Subscription};
use clap::value_parser;

use self::{activity::Activity, handlers::Handlers};
use crate::{
    args::TopicChoice,
    failure::{Failure, Outcome},
    output,
    session::{GlobalOptions, first_failure},
    values,
};

/// The most messages that are printed with one write.
const PRINT_BATCH: usize = 128;

#[derive(clap::Args)]
#[command(
    after_help = r#"Writes `ready` on stderr once it is subscribed. A message is acked after its line is written,
or after its command has succeeded.

Examples:
  anymq consume order.created
  anymq consume order.created --group billing --count 10 --json
  anymq consume order.created --from 2h --idle 5s
  anymq consume logs --group archive --idle 5s > logs.txt
  anymq consume order.created --group billing --exec './bill.sh "$ANYMQ_KEY"' --attempts 5
  anymq consume mail --group sender --exec ./send.sh --retry 1m,10m,1h --crash-limit 3 --rate 50/s"#
)]
pub(crate) struct Args {
    /// The topic, such as order.created
    topic: String,
    /// The durable group to consume for [default: only watch what is published]
    #[arg(long, short, value_name = "G")]
    group: Option<String>,
    /// Start with what the broker has from this time on: earliest, RFC 3339, or how long ago, such as 2h. A group that exists
    /// goes on from its own position
    #[arg(long, value_name = "TIME", value_parser = values::position)]
    from: Option<Position>,
    /// Print each message with its properties, as one line of JSON
    #[arg(long, conflicts_with = "exec")]
    json: bool,
    /// Stop after this many messages, and ack no more
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<usize>,
    /// Stop after this long without a message, such as 5s
    #[arg(long, value_name = "D", value_parser = values::positive_duration)]
    idle: Option<Duration>,
    /// Take only this tag; repeat it for more. A group acks all other messages unseen
    #[arg(long = "tag", value_name = "T")]
    tags: Vec<String>,
    /// The group handles the messages of one key in publish order
    #[arg(long)]
    ordered: bool,
    /// Keep expired messages as dead letters, in place of dropping them
    #[arg(long, requires = "group")]
    dead_letter_expired: bool,
    /// How many messages are handled at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    concurrency: u16,
    /// Start at most this many attempts in any such period, such as 50/s, 100/m or 5/10s
    #[arg(long, value_name = "N/D", value_parser = values::rate)]
    rate: Option<(u32, Duration)>,
    /// Run `sh -c CMD` for each message, with the payload on stdin and ANYMQ_MESSAGE_ID, ANYMQ_KEY and
    /// ANYMQ_ATTEMPT set
    #[arg(long, value_name = "CMD", value_parser = values::shell_command)]
    exec: Option<String>,
    /// How often the command is tried before the message becomes a dead letter [default: 3, or 1 without a group]
    #[arg(long, value_name = "N", requires = "exec", value_parser = value_parser!(u32).range(1..))]
    attempts: Option<u32>,
    /// The wait before the second attempt, which then doubles
    #[arg(long, value_name = "D", requires = "exec", default_value = "200ms", value_parser = values::duration)]
    backoff: Duration,
    /// Retry after each of these waits, such as 1m,10m,1h. The broker holds them, so they outlast a restart
    #[arg(
        long,
        value_name = "D,...",
        requires = "group",
        conflicts_with_all = ["attempts", "backoff"],
        value_delimiter = ',',
        value_parser = values::duration
    )]
    retry: Vec<Duration>,
    /// Allow --retry with --ordered: later messages of a key go on while one waits for its retry
    #[arg(long, requires = "retry")]
    overtakable: bool,
    /// Make a dead letter of a message that has killed this process so many times
    #[arg(long, value_name = "N", requires = "group")]
    crash_limit: Option<u32>,
}

impl Args {
    pub(crate) async fn run(self, global: &GlobalOptions) -> Outcome {
        let session = global.session()?;
        if self.ordered && !self.retry.is_empty() && !self.overtakable {
            return Err(Failure::usage(
                "--retry lets later messages of a key go first, which --ordered forbids; add --overtakable, or use --attempts",
            ));
        }
        let (retry, activity) = self.retry_policy();
        let handlers = Arc::new(Handlers::new(activity));
        session
            .validator
            .dry_run(async |mq| {
                self.subscribe(mq, self.group.as_deref(), &retry, &handlers).await?.close().await
            })
            .await?;
        session.warn_if_memory();
        if let Some(group) = &self.group
            && !self.tags.is_empty()
        {
            output::warning(format!("with --tag, all other messages of group '{group}' are acked unseen"));
        }
        // Messages may be waiting for the rate limit.
        let idle = self.idle.map(|idle| idle + self.rate.map_or(Duration::ZERO, |(_, period)| period));
        let consume = async |mq: &Mq, group: Option<&str>| {
            if let Some((group, from)) = group.zip(self.from) {
                session
                    .stop
                    .interruptible(start::declare(mq, &self.topic, group, self.ordered, from))
                    .await?;
            }
            let subscription =
                session.stop.interruptible(self.subscribe(mq, group, &retry, &handlers)).await?;
            output::note("ready");
            tokio::select! {
                _ = subscription.closed() => {}
                () = session.stop.requested() => {}
                () = handlers.activity.idle_for(idle) => {}
            }
            let closed = subscription.close().await.map_err(Failure::from);
            first_failure(handlers.outcome(), closed)
        };
        let consumed = session.connected(async |mq| {
            if self.group.is_some() || self.from.is_none_or(|from| from == Position::Latest) {
                return consume(mq, self.group.as_deref()).await;
            }
            // Only a group can read history, and declaring one would create a mistyped topic.
            session.stop.interruptible(TopicChoice { topic: Some(self.topic.clone()) }.check(mq)).await?;
            let temporary = format!("replay-{}", &uuid::Uuid::new_v4().simple().to_string()[..12]);
            let consumed = consume(mq, Some(&temporary)).await;
            let removed = mq.remove_group(&self.topic, &temporary).await;
            let left = |error: anymq::Error| {
                error.context(format!("the temporary group '{temporary}' is left behind")).into()
            };
            first_failure(consumed, removed.map_err(left))
        });
        consumed.await
    }

    /// The policy, and the tracker that knows which of its retries `--idle` must wait for.
    fn retry_policy(&self) -> (RetryPolicy, Activity) {
        if !self.retry.is_empty() {
            let schedule = RetryPolicy::schedule(self.retry.clone());
            let schedule = if self.overtakable { schedule.overtakable() } else { schedule };
            // The broker keeps these retries for the next run.
            return (schedule, Activity::new(1, Duration::ZERO));
        }
        let longest_backoff = self.backoff.max(Duration::from_secs(30));
        let attempts = self.attempts.unwrap_or(if self.group.is_some() { 3 } else { 1 });
        let in_place = RetryPolicy::attempts(attempts).backoff(self.backoff).max_backoff(longest_backoff);
        // The factor leaves room for jitter.
        (in_place, Activity::new(attempts, longest_backoff * 2))
    }

    async fn subscribe(
        &self,
        mq: &Mq,
        group: Option<&str>,
        retry: &RetryPolicy,
        handlers: &Arc<Handlers>,
    ) -> anymq::Result<Subscription> {
        let handlers = handlers.clone();
        let json = self.json;
        let concurrency = self.concurrency.into();
        let options = match group {
            Some(group) => mq.subscribe(&self.topic, group),
            None => mq.broadcast(&self.topic),
        };
        let mut options = options
            .ordered(self.ordered)
            .concurrency(concurrency)
            .retry(retry.clone())
            .dead_letter_expired(self.dead_letter_expired);
        for tag in &self.tags {
            options = options.tag(tag);
        }
        if let Some((attempts, period)) = self.rate {
            options = options.rate_limit(attempts, period);
        }
        if let Some(crashes) = self.crash_limit {
            options = options.crash_limit(crashes);
        }
        if let Some(count) = self.count {
            options = options.limit(count);
        }
        match self.exec.as_deref().map(Arc::<str>::from) {
            Some(script) => {
                options.start(move |delivery| handlers.clone().exec(script.clone(), delivery)).await
            }
            None => {
                // `timeouts.handler` would make dead letters of what a pager has not read yet.
                let options = options.handler_timeout(Duration::MAX);
                // An ordered batch would gather by key, and print out of the order of arrival.
                let size = if self.ordered { 1 } else { PRINT_BATCH.div_ceil(concurrency) };
                options
                    .start_batch(size, Duration::ZERO, move |batch| handlers.clone().print(batch, json))
                    .await
            }
        }
    }
}
