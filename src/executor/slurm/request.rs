//! The cores and memory that a build's job asks for. No I/O.

use bytesize::{GIB, MIB};

use crate::builder::Need;
use crate::derivation::Hints;

/// A job asks for at least this much, because drv's own packing and unpacking count against it too.
const MIN_MEMORY: u64 = GIB;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Node {
    pub cores: usize,
    pub memory: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Request {
    pub cores: usize,
    /// A request without memory gets the cluster's default.
    pub memory: Option<u64>,
}

impl Request {
    /// The request never exceeds what `node` has, because Slurm would refuse it.
    pub fn new(hints: Hints, last_peak: Option<u64>, cores: usize, node: Node) -> Self {
        // Slurm kills a job at its limit, unlike the local budget, so a measured peak gets a margin.
        let need = Need::new(hints, last_peak.map(|peak| peak.saturating_add(peak / 2)));
        let fits = |cores| node.memory.is_none_or(|most| need.memory(cores) <= most.max(need.memory(1)));
        let cores = (1..=cores.min(node.cores)).rfind(|&cores| fits(cores)).unwrap_or(1);
        let needed = need.memory(cores);
        Self { cores, memory: node.memory.filter(|_| needed > 0).map(|most| needed.max(MIN_MEMORY).min(most)) }
    }

    /// Returns the request for the second try of a build that ran out of memory.
    pub fn with_more_memory(self, node: Node) -> Self {
        let doubled = self.memory.map_or(u64::MAX, |memory| memory.saturating_mul(2));
        Self { cores: self.cores.div_ceil(2), memory: node.memory.map(|most| doubled.min(most)) }
    }

    pub fn options(self) -> impl Iterator<Item = String> {
        let memory = self.memory.map(|bytes| format!("--mem={}M", bytes.div_ceil(MIB)));
        ["--nodes=1".into(), "--ntasks=1".into(), format!("--cpus-per-task={}", self.cores)].into_iter().chain(memory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODE: Node = Node { cores: 8, memory: Some(20 * GIB) };

    fn request(memory: Option<u64>, per_job: Option<u64>, last_peak: Option<u64>) -> (usize, Option<u64>) {
        let bytes = |gib: Option<u64>| gib.map(|gib| gib * GIB);
        let hints = Hints { memory: bytes(memory), memory_per_job: bytes(per_job), ..Hints::default() };
        let request = Request::new(hints, bytes(last_peak), 16, NODE);
        (request.cores, request.memory.map(|bytes| bytes / GIB))
    }

    #[test]
    fn a_job_asks_for_what_its_build_needs_and_a_node_has() {
        assert_eq!(request(None, None, None), (8, None));
        assert_eq!(request(None, None, Some(4)), (8, Some(6)));
        assert_eq!(request(Some(5), None, Some(9)), (8, Some(5)));
        assert_eq!(request(Some(2), Some(4), None), (4, Some(18)));
        assert_eq!(request(Some(50), None, None), (8, Some(20)));
        assert_eq!(request(Some(50), Some(1), None), (1, Some(20)));
    }

    #[test]
    fn a_second_try_has_half_the_cores_and_twice_the_memory() {
        let with_more_memory = |memory| Request { cores: 5, memory }.with_more_memory(NODE);
        assert_eq!(with_more_memory(Some(3 * GIB)), Request { cores: 3, memory: Some(6 * GIB) });
        assert_eq!([with_more_memory(Some(15 * GIB)).memory, with_more_memory(None).memory], [NODE.memory; 2]);
    }
}
