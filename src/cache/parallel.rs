//! Parallel maps that keep their results in order, and hold only a few of them in memory.

use std::collections::VecDeque;
use std::iter;
use std::sync::Arc;
use std::thread::{self, Scope};

use crossbeam_channel::{Sender, bounded, unbounded};

use super::Result;

/// This many small requests are under way at once.
pub const REQUESTS: usize = 16;

/// Returns how many chunks to compress or inflate at once: enough that no core waits for the slowest.
pub fn cores() -> usize {
    (2 * rayon::current_num_threads()).clamp(4, 16)
}

/// Works like `items.map(work)`, but starts up to `width` items before their results are requested.
pub fn ordered_map<'scope, T: Send + 'scope, U: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    width: usize,
    items: impl Iterator<Item = T>,
    work: impl Fn(T) -> U + Send + Sync + 'scope,
) -> impl Iterator<Item = U> {
    let (jobs, queue) = unbounded::<(T, Sender<U>)>();
    let mut items = items.fuse();
    let work = Arc::new(work);
    let mut workers = 0;
    let mut begun = VecDeque::new();
    iter::from_fn(move || {
        for item in items.by_ref().take(width - begun.len()) {
            if workers < width {
                workers += 1;
                let queue = queue.clone();
                let work = work.clone();
                scope.spawn(move || {
                    for (item, reply) in queue {
                        _ = reply.send(work(item));
                    }
                });
            }
            let (reply, result) = bounded(1);
            _ = jobs.send((item, reply));
            begun.push_back(result);
        }
        Some(begun.pop_front()?.recv().expect("a worker replies unless it has panicked"))
    })
}

/// Runs `work` on each item, `width` at a time. Returns the results, or the first error.
pub fn each<'a, T: Sync, U: Send>(
    width: usize,
    items: &'a [T],
    work: impl Fn(&'a T) -> Result<U> + Send + Sync,
) -> Result<Vec<U>> {
    match items {
        [only] => Ok(vec![work(only)?]),
        _ => thread::scope(|scope| ordered_map(scope, width, items.iter(), work).collect()),
    }
}
