//! Work on several threads with its results in order, and only a few of them in memory.

use std::collections::VecDeque;
use std::iter;
use std::sync::Arc;
use std::thread::{self, Scope};

use crossbeam_channel::{Sender, bounded, unbounded};

use super::Result;

/// How many small requests are under way at once.
pub const REQUESTS: usize = 16;

/// How many chunks are compressed or inflated at once: enough that no core waits for the slowest.
pub fn cores() -> usize {
    (2 * rayon::current_num_threads()).clamp(4, 16)
}

/// `items.map(work)`, with up to `width` items begun before they are asked for.
pub fn ordered_map<'scope, T: Send + 'scope, U: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    width: usize,
    items: impl Iterator<Item = T>,
    work: impl Fn(T) -> U + Send + Sync + 'scope,
) -> impl Iterator<Item = U> {
    let (jobs, queue) = unbounded::<(T, Sender<U>)>();
    let (mut items, work, mut workers, mut begun) = (items.fuse(), Arc::new(work), 0..width, VecDeque::new());
    iter::from_fn(move || {
        for item in items.by_ref().take(width - begun.len()) {
            if workers.next().is_some() {
                let (queue, work) = (queue.clone(), work.clone());
                scope.spawn(move || queue.iter().for_each(|(item, reply)| _ = reply.send(work(item))));
            }
            let (reply, result) = bounded(1);
            _ = jobs.send((item, reply));
            begun.push_back(result);
        }
        Some(begun.pop_front()?.recv().expect("a worker replies unless it has panicked"))
    })
}

/// The results of `work` on each item, `width` at a time, or the first error.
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
