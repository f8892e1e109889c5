//! Following one batch job to its end.

use std::path::Path;
use std::time::{Duration, Instant};

use super::controller::{Controller, Sighting, Status, cancel_named};
use crate::executor::remote::spool::Folder;
use crate::executor::remote::ticket::{Built, Fault};
use crate::executor::{Error, Result};
use crate::store::{self, label};
use crate::watch::Watch;

/// The spool is polled often at first, because many builds are short, and less often as a job gets older.
const MIN_POLL: Duration = Duration::from_millis(100);
const MAX_POLL: Duration = Duration::from_secs(2);

/// A job that is pending for one of these reasons never starts by itself.
const STUCK: [&str; 7] =
    ["PartitionTimeLimit", "PartitionConfig", "PerJob", "BadConstraints", "Invalid", "NeverSatisfied", "JobHeld"];

/// A verdict is the result of a job, or the reason why it has none.
pub type Verdict = Result<Built, Error>;

pub struct Submission<'a> {
    pub name: &'a str,
    pub folder: Folder,
    pub id: Option<String>,
    /// An earlier run submitted the job, and this one has not yet seen it alive.
    pub is_leftover: bool,
}

impl Submission<'_> {
    pub fn job_name(&self) -> String {
        format!("{}.{}", label(self.name), self.folder.token())
    }

    /// Waits for the job's verdict, and meanwhile copies its log to `log`. An error means that this machine failed.
    pub fn follow(&mut self, controller: &Controller, log: &Path, latency: Duration, watch: &Watch) -> Result<Verdict> {
        store::remove_tree(log)?;
        let since = Instant::now();
        let mut last = None;
        let mut completed = None;
        loop {
            // A job writes its log, then its report, and then ends, so these are read in the opposite order.
            let sighting = controller.status(self.folder.token(), since, watch)?;
            let report = self.folder.report();
            self.folder.relay_log(log, watch)?;
            let fault = match report {
                Ok(Some(Ok(built))) => return Ok(Ok(built)),
                Ok(Some(Err(fault))) => Some(fault),
                Ok(None) => None,
                Err(cause) => Some(Fault { message: cause.to_string(), ..Fault::default() }),
            };
            if !matches!(sighting, Sighting::NotYetKnown) {
                let status = if let Sighting::Listed(status) = sighting { Some(status) } else { None };
                let is_completed = status.as_ref().is_some_and(|status| status.state == "COMPLETED");
                let is_report_due = is_completed && completed.get_or_insert_with(Instant::now).elapsed() < latency;
                let id = self.id.as_deref();
                if !is_report_due && let Some(error) = failure(status.as_ref(), id, fault, || self.folder.output()) {
                    return Ok(Err(error));
                }
                if let Some(status) = status.filter(|status| last.as_ref() != Some(status)) {
                    self.announce(&status, controller, watch);
                    last = Some(status);
                }
            }
            watch.sleep((since.elapsed() / 20).clamp(MIN_POLL, MAX_POLL))?;
        }
    }

    fn announce(&mut self, Status { id, state, node, reason }: &Status, controller: &Controller, watch: &Watch) {
        let name = self.name;
        if self.id.is_none() {
            controller.track(self.id.insert(id.clone()));
        }
        if std::mem::take(&mut self.is_leftover) {
            watch.warn(format!("an earlier run left `{name}` as Slurm job {id}, which is picked up"));
        }
        if state == "PENDING" && STUCK.iter().any(|stuck| reason.contains(stuck)) {
            watch.warn(format!("Slurm job {id} of `{name}` will not start by itself: {reason}"));
        }
        watch.say(format!("job {id} {}: {}", state.to_lowercase(), if node.is_empty() { reason } else { node }));
    }

    /// Cancels this job and every other job of the run.
    pub fn cancel(&self, controller: &Controller, watch: &Watch) {
        controller.cancel_all(watch);
        if self.id.is_none() {
            cancel_named(&self.job_name(), watch);
        }
        self.folder.remove();
    }
}

/// Returns why a job has no result, or `None` while it may still give one. Slurm's state overrides the node's report:
/// when Slurm ends a job, the script may die of the signal before drv sees it, which looks like a failed build.
fn failure(
    status: Option<&Status>,
    id: Option<&str>,
    fault: Option<Fault>,
    output: impl FnOnce() -> String,
) -> Option<Error> {
    let job = match status {
        Some(Status { id, node, .. }) if !node.is_empty() => format!("{id} on {node}"),
        Some(Status { id, .. }) => id.clone(),
        None => id.unwrap_or("?").into(),
    };
    let lost = |how: &str| Error::Lost { how: format!("Slurm job {job} {how}"), output: output() };
    Some(match (status.map(|status| status.state.as_str()), fault) {
        (Some("CANCELLED"), _) => Error::Cancelled(job),
        (Some("TIMEOUT" | "DEADLINE"), _) => Error::TimedOut(job),
        (Some("OUT_OF_MEMORY"), _) => Error::OutOfMemory(job),
        (Some("PREEMPTED"), _) => lost("was pre-empted"),
        (Some("NODE_FAIL" | "BOOT_FAIL"), _) => lost("lost its node"),
        (Some("FAILED" | "COMPLETED") | None, Some(fault)) if fault.is_out_of_memory => Error::OutOfMemory(job),
        (Some("FAILED" | "COMPLETED") | None, Some(fault)) => Error::OnNode { job, fault },
        (Some("FAILED" | "COMPLETED"), None) => lost("ended without a report"),
        (None, None) if id.is_none() => Error::Lost { how: "Slurm never got the job".into(), output: String::new() },
        (None, None) => lost("has vanished"),
        (Some(_), _) => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn said(state: &str, has_failed: bool) -> Option<String> {
        let status = Status { id: "7".into(), state: state.into(), node: "n1".into(), reason: String::new() };
        let fault = has_failed.then(|| Fault { message: "the script failed".into(), ..Fault::default() });
        let status = Some(&status).filter(|_| !state.is_empty());
        failure(status, Some("7"), fault, String::new).map(|error| error.to_string())
    }

    #[test]
    fn every_state_in_the_manual_of_squeue_has_its_meaning() {
        let alive = "PENDING CONFIGURING RUNNING SUSPENDED STOPPED COMPLETING RESIZING SIGNALING STAGE_OUT REQUEUED \
                     REQUEUE_FED REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT REVOKED";
        assert!(alive.split(' ').all(|state| said(state, true).is_none()));
        for (states, meaning) in [
            ("CANCELLED", "was cancelled"),
            ("TIMEOUT DEADLINE", "time limit"),
            ("OUT_OF_MEMORY", "out of memory"),
            ("PREEMPTED", "was pre-empted"),
            ("NODE_FAIL BOOT_FAIL", "lost its node"),
            ("FAILED COMPLETED", "the script failed\n  in Slurm job 7 on n1"),
        ] {
            assert!(states.split(' ').all(|state| said(state, true).unwrap().contains(meaning)), "{states}");
        }
        assert_eq!(said("FAILED", false).unwrap(), "Slurm job 7 on n1 ended without a report");
        assert_eq!(said("", false).unwrap(), "Slurm job 7 has vanished");
        assert_eq!(said("", true).unwrap(), "the script failed\n  in Slurm job 7");
    }
}
