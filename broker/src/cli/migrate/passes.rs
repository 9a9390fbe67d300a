//! Gives every queue its turn, once or until Ctrl-C, and accounts for what is left.

use std::collections::{BTreeMap, HashSet};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use serde_json::Value;

use super::brokers::{Source, Target, Unacceptable};
use super::courier::{Courier, Job};
use super::say;
use super::survey::{QueueName, Queues, Scope, Survey, count, list_queues, obstacle};
use crate::cli::interrupt;

const COURIERS: usize = 4;
const PAUSE: Duration = Duration::from_millis(250);
const SURVEY_EVERY: Duration = Duration::from_secs(10);
/// The wait after a queue's first failure. It doubles with each further one, up to 64 times this.
const RETRY_AFTER: Duration = Duration::from_secs(1);
const LINE_EVERY: Duration = Duration::from_secs(5);
/// RabbitMQ gathers its counts every 5 s.
const COUNTS_LAG: Duration = Duration::from_secs(12);

struct Entry {
    job: Job,
    failure: Option<Failure>,
}

struct Failure {
    cause: String,
    repeats: u32,
    /// `None` if another try would only use up the messages' deliveries.
    retry_at: Option<Instant>,
}

/// A bar on a terminal, and elsewhere a line now and then.
struct Progress {
    bar: ProgressBar,
    last_line: Mutex<Instant>,
}

impl Progress {
    fn new(queues: &Queues) -> Result<Self> {
        let style = ProgressStyle::with_template("Moving {wide_bar} {human_pos}/{human_len} {eta}")?;
        let total = queues.values().map(|queue| count(queue, "messages_ready")).sum();
        Ok(Self { bar: ProgressBar::new(total).with_style(style), last_line: Instant::now().into() })
    }

    fn add(&self, moved: u64) {
        self.bar.inc(moved);
        let (moved, total) = (self.bar.position(), self.bar.length().unwrap_or(0));
        self.bar.set_length(total.max(moved));
        if let Ok(mut last) = self.last_line.try_lock()
            && self.bar.is_hidden()
            && last.elapsed() >= LINE_EVERY
        {
            *last = Instant::now();
            say(format!("Moved {} of about {}", HumanCount(moved), HumanCount(total.max(moved))));
        }
    }

    fn say(&self, text: String) {
        self.bar.suspend(|| say(text));
    }
}

impl Entry {
    fn take_turn(&mut self, courier: &mut Courier, progress: &Progress) {
        let is_resting = |last: &Failure| last.retry_at.is_none_or(|at| Instant::now() < at);
        if interrupt::requested() || self.failure.as_ref().is_some_and(is_resting) {
            return;
        }
        let mut is_stuck = true;
        let outcome = courier.take_turn(&mut self.job, |moved| {
            is_stuck &= moved == 0;
            progress.add(moved);
        });
        let last = self.failure.take();
        self.failure = outcome.err().map(|error| {
            let cause = format!("{error:#}");
            let same = last.filter(|last| last.cause == cause);
            if same.is_none() {
                progress.say(format!("Held up: {}: {cause}", self.job.queue));
            }
            let repeats = same.filter(|_| is_stuck).map_or(0, |last| last.repeats + 1);
            let retry_at = Instant::now() + RETRY_AFTER * (1 << repeats.min(6));
            Failure { cause, repeats, retry_at: (!error.is::<Unacceptable>()).then_some(retry_at) }
        });
    }
}

fn enlist(entries: &mut BTreeMap<QueueName, Entry>, queues: &Queues) {
    entries.retain(|name, _| queues.contains_key(name));
    for (name, queue) in queues {
        let new = || Entry { job: Job::new(name.clone(), false), failure: None };
        let is_single = queue["arguments"]["x-single-active-consumer"] == true && queue["type"] == "classic";
        entries.entry(name.clone()).or_insert_with(new).job.by_get =
            queue["auto_delete"] == true || is_single;
    }
}

/// Leaves only the items that `known` lacks, so that changes made in Leveret since are not undone.
fn news(definitions: &Value, known: &Value) -> Option<Value> {
    let sections = definitions.as_object()?.iter().filter_map(|(section, list)| {
        let known: HashSet<_> = known[section].as_array().into_iter().flatten().collect();
        let new: Vec<_> = list.as_array()?.iter().filter(|item| !known.contains(item)).cloned().collect();
        (!new.is_empty()).then(|| (section.clone(), Value::from(new)))
    });
    Some(sections.collect::<serde_json::Map<_, _>>()).filter(|sections| !sections.is_empty()).map(Value::from)
}

fn survey_again(
    source: &Source,
    target: &Target,
    scope: &Scope,
    last: &Survey,
    progress: &Progress,
) -> Result<Survey> {
    let survey = Survey::take(source, target, scope)?;
    if let Some(news) = news(&survey.definitions, &last.definitions).filter(|_| scope.definitions) {
        let check = target.check(&news)?;
        target.import(&news)?;
        progress.say(format!("Copied {} new definitions.", check.counts.values().sum::<usize>()));
        check.conflicts.into_iter().chain(check.warnings).for_each(|remark| progress.say(remark));
    }
    Ok(survey)
}

pub fn run(source: &Source, target: &Target, scope: &Scope, mut survey: Survey, follow: bool) -> Result<()> {
    let (progress, mut entries) = (Progress::new(&survey.queues)?, BTreeMap::new());
    let mut couriers: Vec<_> = (0..COURIERS).map(|_| Courier::new(source, target)).collect();
    let (mut surveyed, mut is_following) = (Instant::now(), false);
    loop {
        enlist(&mut entries, &survey.queues);
        let waiting = Mutex::new(entries.values_mut());
        let next = || waiting.lock().ok()?.next();
        thread::scope(|threads| {
            for courier in &mut couriers {
                threads
                    .spawn(|| std::iter::from_fn(next).for_each(|entry| entry.take_turn(courier, &progress)));
            }
        });
        if !follow || interrupt::requested() {
            break;
        }
        if !std::mem::replace(&mut is_following, true) {
            progress.say("Following. Switch the publishers over, and then press Ctrl-C.".into());
        }
        thread::sleep(PAUSE);
        if surveyed.elapsed() >= SURVEY_EVERY {
            match survey_again(source, target, scope, &survey, &progress) {
                Ok(again) => survey = again,
                Err(error) => progress.say(format!("Held up: {error:#}")),
            }
            surveyed = Instant::now();
        }
    }
    let (moved, time) = (HumanCount(progress.bar.position()), progress.bar.elapsed());
    progress.bar.finish_and_clear();
    say(format!("Moved {moved} messages in {time:.1?}."));
    ensure!(follow || !interrupt::requested(), "interrupted; run the same command again to move the rest");
    for entry in entries.values_mut().filter(|entry| entry.failure.is_none()) {
        if let Err(error) = couriers[0].count(&mut entry.job) {
            entry.failure = Some(Failure { cause: format!("{error:#}"), retry_at: None, repeats: 0 });
        }
    }
    drop(couriers);
    let left = leftovers(source, scope, &entries)?;
    left.iter().for_each(|line| say(format!("Left: {line}")));
    ensure!(left.is_empty(), "{} queues may still have messages; run the same command again", left.len());
    say("No message is left in the queues that carry over.");
    Ok(())
}

/// Only the management API counts the messages that consumers hold.
fn leftovers(source: &Source, scope: &Scope, entries: &BTreeMap<QueueName, Entry>) -> Result<Vec<String>> {
    let start = Instant::now();
    loop {
        let queues =
            list_queues(source, scope).map_err(|cause| anyhow!("cannot see what is left: {cause:#}"))?;
        let (mut left, mut is_certain) = (Vec::new(), true);
        for (name, queue) in queues.iter().filter(|(name, queue)| obstacle(name, queue).is_none()) {
            let entry = entries.get(name);
            let counted = entry.map_or(0, |entry| entry.job.ready);
            let (ready, held) = (count(queue, "messages_ready"), count(queue, "messages_unacknowledged"));
            match entry.and_then(|entry| entry.failure.as_ref()) {
                Some(Failure { cause, .. }) => left.push(format!("{name}: {cause}")),
                None if counted + ready + held > 0 => {
                    is_certain &= counted > 0;
                    left.push(format!(
                        "{name}: {} ready, and {held} held by consumers",
                        if counted > 0 { counted } else { ready }
                    ));
                }
                None => {}
            }
        }
        if is_certain || start.elapsed() > COUNTS_LAG {
            return Ok(left);
        }
        thread::sleep(RETRY_AFTER);
    }
}
