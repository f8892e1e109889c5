//! The threads that carry out tasks.

use std::iter::once;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread::{self, Scope};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};

use super::kind::{self, Job};
use super::plan::{Report, Task, Work};
use super::{How, Realiser, Result};
use crate::cache::Pusher;
use crate::store::Record;
use crate::tree::Hash;
use crate::watch::Watch;

pub struct Order<'a> {
    pub task: Task,
    pub job: Job<'a>,
    /// The one that the plan goes by.
    pub record: Option<Record>,
    /// Run it for comparison, and leave its record as it is.
    pub is_again: bool,
    pub is_dry: bool,
    pub watch: Watch,
}

/// A report for the plan, with what goes into the step's fate.
pub struct Done {
    pub report: Report,
    pub how: How,
    pub peak_memory: u64,
    pub again: Option<Hash>,
    pub waited: Duration,
}

impl From<Report> for Done {
    fn from(report: Report) -> Self {
        Self { report, how: How::Unneeded, peak_memory: 0, again: None, waited: Duration::ZERO }
    }
}

impl Order<'_> {
    fn carry_out(&self, realiser: &Realiser) -> Result<Done> {
        let Self { job, record, watch, .. } = self;
        let present = |record, how| Done { how, ..Report::Present(record).into() };
        Ok(match self.task.work {
            Work::LookUp => {
                realiser.check_urls(job, self.is_dry, watch)?;
                match realiser.look_up(job)? {
                    None => Report::Miss.into(),
                    Some(record) if self.is_dry => Report::Known(record).into(),
                    Some(record) => Report::Known(realiser.adopt_record(job, record)?).into(),
                }
            }
            Work::Obtain => {
                let chosen = record.as_ref();
                // A download that a cache once gave is here, and only its pin is to be checked.
                let here = chosen
                    .map(|it| it.object)
                    .filter(|it| job.action.is_download() && realiser.store.has(it).unwrap_or(false));
                let (found, how) = match self.is_dry {
                    true => (realiser.find_substitute(job, chosen)?, How::WouldSubstitute),
                    false => (realiser.substitute(job, chosen, watch)?, How::Substituted),
                };
                match found {
                    Some(record) if here == Some(record.object) => present(record, How::Present),
                    Some(record) => present(record, how),
                    None => Report::Miss.into(),
                }
            }
            Work::Run if let (true, Some(record)) = (self.is_again, record) => {
                let made = kind::make(realiser, job, watch)?;
                Done { again: Some(made.object), peak_memory: made.peak_memory, ..present(record.clone(), How::Built) }
            }
            Work::Run => match realiser.make(job, watch)? {
                (record, Some(made)) => {
                    Done { peak_memory: made.peak_memory, waited: made.waited, ..present(record, How::Built) }
                }
                (record, None) => present(record, How::Present),
            },
        })
    }
}

type Channel<T> = (Sender<T>, Receiver<T>);

/// Threads are started as they are needed, so a run with nothing to do starts none. They end when this is dropped.
pub struct Crew<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    realiser: &'env Realiser<'env>,
    threads: usize,
    orders: Channel<Order<'env>>,
    results: Channel<(Task, thread::Result<Result<Done>>)>,
    uploads: Option<Sender<(Hash, Vec<Record>)>>,
}

impl<'scope, 'env> Crew<'scope, 'env> {
    pub fn new(scope: &'scope Scope<'scope, 'env>, realiser: &'env Realiser<'env>) -> Self {
        Self { scope, realiser, threads: 0, orders: unbounded(), results: unbounded(), uploads: None }
    }

    /// `out` counts the orders that have no result yet, this one included.
    pub fn give(&mut self, order: Order<'env>, out: usize) {
        if self.threads < out {
            self.threads += 1;
            let (realiser, orders, results) = (self.realiser, self.orders.1.clone(), self.results.0.clone());
            self.scope.spawn(move || {
                for order in orders {
                    // A fault of drv's own must end the run, not leave it waiting.
                    _ = results.send((order.task, catch_unwind(AssertUnwindSafe(|| order.carry_out(realiser)))));
                }
            });
        }
        _ = self.orders.0.send(order);
    }

    /// All that has ended, once something has or `patience` is over.
    pub fn results(&self, patience: Duration) -> Vec<(Task, Result<Done>)> {
        let ended = self.results.1.recv_timeout(patience).into_iter().chain(self.results.1.try_iter());
        ended.map(|(task, done)| (task, done.unwrap_or_else(|panic| resume_unwind(panic)))).collect()
    }

    /// Uploads an object, and the records that lead a reader to it, while the rest builds.
    pub fn push(&mut self, pusher: &'env Pusher, object: Hash, records: Vec<Record>, watch: &Watch) {
        let store = self.realiser.store;
        let uploads = self.uploads.get_or_insert_with(|| {
            let ((sender, waiting), watch) = (unbounded(), watch.child());
            self.scope.spawn(move || {
                for first in &waiting {
                    let (objects, records): (Vec<Hash>, Vec<Vec<_>>) = once(first).chain(waiting.try_iter()).unzip();
                    // A run that succeeds ends with a push of whatever is still missing. One that fails does not.
                    if let (Err(cause), Ok(())) =
                        (pusher.push(store, &objects, &records.concat(), &watch), watch.check())
                    {
                        watch.warn(format!("a result was not pushed: {cause}"));
                    }
                }
            });
            sender
        });
        _ = uploads.send((object, records));
    }
}
