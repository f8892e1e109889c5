//! The threads that do the tasks of a run.

use std::iter::once;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread::{self, Scope};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};

use crate::builder::Job;
use crate::cache::Pusher;
use crate::realise::Result;
use crate::realise::fallbacks::{Done, Realiser};
use crate::realise::plan::{Task, Work};
use crate::store::{Lock, Record};
use crate::tree::Hash;
use crate::watch::Watch;

pub struct WorkItem<'a> {
    pub task: Task,
    pub job: Job<'a>,
    /// The plan holds this record for the step.
    pub record: Option<Record>,
    pub key_lock: KeyLock,
    pub watch: Watch,
}

/// A derivation runs under a lock on its record key, so that two processes never do the same work.
pub enum KeyLock {
    /// The worker takes the lock if its task needs it.
    NotTaken,
    Held(Lock),
    /// Another process holds the lock. The worker only waits for that process, and uses no job slot meanwhile.
    HeldElsewhere,
}

impl WorkItem<'_> {
    fn perform(self, realiser: &Realiser) -> Result<Done> {
        let Self { task, job, record, key_lock, watch } = self;
        match (task.work, key_lock) {
            (Work::LookUp, _) => realiser.look_up(&job, &watch),
            (Work::Obtain, _) => realiser.obtain(&job, record.as_ref(), &watch),
            (Work::Run, KeyLock::HeldElsewhere) => realiser.wait_for_other_process(&job, &watch),
            (Work::Run, _) if let Some(record) = record.filter(|_| realiser.rebuild.contains(&task.step)) => {
                realiser.rebuild(&job, record, &watch)
            }
            (Work::Run, KeyLock::Held(lock)) => realiser.run(&job, lock, &watch),
            (Work::Run, KeyLock::NotTaken) => realiser.run(&job, realiser.store.lock_key(&job.key, &watch)?, &watch),
        }
    }
}

type Channel<T> = (Sender<T>, Receiver<T>);

/// Threads start as they are needed, so a run with nothing to do starts none. They end when this is dropped.
pub struct Workers<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    realiser: &'env Realiser<'env>,
    threads: usize,
    items: Channel<WorkItem<'env>>,
    results: Channel<(Task, thread::Result<Result<Done>>)>,
    uploads: Option<Sender<(Hash, Vec<Record>)>>,
}

impl<'scope, 'env> Workers<'scope, 'env> {
    pub fn new(scope: &'scope Scope<'scope, 'env>, realiser: &'env Realiser<'env>) -> Self {
        Self { scope, realiser, threads: 0, items: unbounded(), results: unbounded(), uploads: None }
    }

    /// `outstanding` counts the items that have no result yet, including this one.
    pub fn submit(&mut self, item: WorkItem<'env>, outstanding: usize) {
        if self.threads < outstanding {
            self.threads += 1;
            let realiser = self.realiser;
            let items = self.items.1.clone();
            let results = self.results.0.clone();
            self.scope.spawn(move || {
                for item in items {
                    // A panic is passed to the scheduler, which would otherwise wait for this result for ever.
                    _ = results.send((item.task, catch_unwind(AssertUnwindSafe(|| item.perform(realiser)))));
                }
            });
        }
        _ = self.items.0.send(item);
    }

    /// Waits up to `timeout` for a task to end, and returns all that have ended.
    pub fn results(&self, timeout: Duration) -> Vec<(Task, Result<Done>)> {
        let ended = self.results.1.recv_timeout(timeout).into_iter().chain(self.results.1.try_iter());
        ended.map(|(task, done)| (task, done.unwrap_or_else(|panic| resume_unwind(panic)))).collect()
    }

    /// Uploads an object, and the records that lead a reader to it, while the rest builds.
    pub fn push(&mut self, pusher: &'env Pusher, object: Hash, records: Vec<Record>, watch: &Watch) {
        let store = self.realiser.store;
        let uploads = self.uploads.get_or_insert_with(|| {
            let (sender, waiting) = unbounded();
            let watch = watch.child();
            self.scope.spawn(move || {
                for first in &waiting {
                    let (objects, records): (Vec<Hash>, Vec<Vec<_>>) = once(first).chain(waiting.try_iter()).unzip();
                    // A warning is enough, because a run that succeeds ends with a push of whatever is missing.
                    if let Err(cause) = pusher.push(store, &objects, &records.concat(), &watch)
                        && watch.check().is_ok()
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
