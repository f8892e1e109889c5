//! What earlier runs of a derivation left in the store: its records and its log.

use std::path::PathBuf;

use super::{Error, Result, Session};
use crate::builder::rejected;
use crate::derivation::Action;
use crate::store::Record;

impl Session<'_> {
    /// Returns a derivation's full name and its records. The recipes need not have the derivation any more.
    ///
    /// Records that were made before a rename are found by the key that the derivation has now.
    pub fn records_of(&self, name: &str) -> Result<(String, Vec<Record>)> {
        let mut named = self.store.records_named(name)?;
        named.extend(self.store.records_named(&rejected::record_name(name))?);
        let (graph, step) = match self.locked_graph(&[name.into()]) {
            Ok((graph, steps)) if named.is_empty() || graph[steps[0]].name == name => (graph, steps[0]),
            Err(error) if named.is_empty() => return Err(error),
            _ => return Ok((name.into(), named)),
        };
        let name = graph[step].name.clone();
        let mut records = self.store.records_named(&name)?;
        records.extend(self.store.records_named(&rejected::record_name(&name))?);
        if let Some(key) = self.dry_run(&graph, &[step])?[step].key {
            records.extend(self.store.records(&key)?.into_iter().filter(|record| record.name != name));
        }
        Ok((name, records))
    }

    /// Returns a build's full name and the path of its log. A build that printed nothing has no file there.
    pub fn log_of(&self, name: &str) -> Result<(String, PathBuf)> {
        let (graph, steps) = self.graph(&[name.into()])?;
        let derivation = &graph[steps[0]];
        let name = derivation.name.clone();
        if !matches!(derivation.action, Action::Build(_)) {
            return Err(Error::KindHasNoLog { name, kind: derivation.action.kind() });
        }
        let predicted = self.dry_run(&graph, &steps)?;
        let result = &predicted[steps[0]];
        if let Some(log) = result.key.map(|key| self.store.log_path(&key))
            && (log.exists() || result.object.is_some())
        {
            return Ok((name, log));
        }
        let earlier = self.store.records_named(&name)?.into_iter().rev();
        let Some(log) = earlier.map(|record| self.store.log_path(&record.key)).find(|log| log.exists()) else {
            return Err(Error::NoLog(name));
        };
        self.watch.warn(format!("`{name}` has changed since this log was written"));
        Ok((name, log))
    }
}
