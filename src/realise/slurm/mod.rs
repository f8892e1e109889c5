//! Builds as batch jobs.

use super::kind::{Job, Made};
use super::{Error, Realiser, Result};
use crate::watch::Watch;

#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {}

pub struct Cluster;

impl Cluster {
    pub fn new(_settings: &Settings) -> Result<Self> {
        Err(Error::Missing(vec![]))
    }

    pub fn capacity(&self) -> usize {
        1
    }

    pub(super) fn build(&self, _realiser: &Realiser, _job: &Job, _watch: &Watch) -> Result<Made> {
        Err(Error::Missing(vec![]))
    }
}
