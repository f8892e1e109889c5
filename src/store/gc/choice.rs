//! Which items may be removed, and in which order. This does no I/O.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::survey::Item;

/// The items that nothing spared needs, least recently used first, but each only after all that need it. Removing any
/// prefix of this list therefore leaves every closure complete.
pub fn candidates(items: &[Item]) -> Vec<usize> {
    let mut needed_by = vec![0; items.len()];
    for &need in items.iter().flat_map(|item| &item.needs) {
        needed_by[need] += 1;
    }
    let offer = |nth: usize| (!items[nth].spared).then_some(Reverse((items[nth].used, nth)));
    let mut free: BinaryHeap<_> = (0..items.len()).filter(|&nth| needed_by[nth] == 0).filter_map(offer).collect();
    let mut order = Vec::new();
    while let Some(Reverse((_, nth))) = free.pop() {
        order.push(nth);
        for &need in &items[nth].needs {
            needed_by[need] -= 1;
            if needed_by[need] == 0 {
                free.extend(offer(need));
            }
        }
    }
    order
}
