//! Random choices that a seed makes repeatable.

pub struct Rng(blake3::OutputReader);

impl Rng {
    pub fn new(seed: u64) -> Self {
        Self(blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof())
    }

    pub fn below(&mut self, bound: usize) -> usize {
        let mut bytes = [0; size_of::<usize>()];
        self.0.fill(&mut bytes);
        usize::from_le_bytes(bytes) % bound
    }
}
