//! What `drv why` says.

use serde::Serialize;
use serde_json::{Value, json};

use super::causes::CauseList;
use crate::explain::History;
use crate::realise::run::{Past, StepState};
use crate::text::markup::Plain;
use crate::text::{counted, moment, number, timestamp};

impl History {
    fn name(&self) -> &str {
        &self.predicted.outline.vertices[self.vertex].name
    }

    fn cause_list(&self) -> CauseList<'_> {
        let (run, vertex) = self.explained();
        CauseList { causes: &self.causes, run, paths: Some(run.outline.paths_to(&[vertex])) }
    }

    pub fn json(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct Json<'a> {
            #[serde(flatten)]
            summary: Value,
            causes: CauseList<'a>,
        }
        let time = |past: &Past| timestamp(past.run.started);
        let compared_with = |old: &Past| json!({"realised": time(old), "recipes": old.run.outline.project});
        let summary = json!({
            "name": self.name(),
            "state": self.predicted.results[self.vertex].state,
            "changed": self.last.is_some().then_some(!self.is_unchanged),
            "realised": self.last.as_ref().and_then(time),
            "compared_with": self.compared_with().map(compared_with),
        });
        Json { summary, causes: self.cause_list() }
    }

    /// Shows at most `limit` causes.
    pub fn text(&self, limit: usize) -> String {
        let name = self.name();
        let Some(last) = &self.last else {
            return format!("{name} has not been realised here, so there is nothing to compare it with.");
        };
        let mut text = String::new();
        if last.run.outline.project != self.predicted.outline.project {
            let other = Plain(&last.run.outline.project);
            text =
                format!("These recipes have never realised {name}. What follows is about the {name} of `{other}`.\n");
        }
        text += format!("{}\n{}", self.summary(last), self.cause_list().text(limit)).trim_end();
        if !self.is_up_to_date() {
            text += &format!("\n\n{}", self.work_ahead());
        }
        text
    }

    fn summary(&self, last: &Past) -> String {
        let name = self.name();
        let when = moment(last.run.started);
        let causes = counted(self.causes.len(), "cause");
        let did = match last.result().state {
            StepState::Built => "last ran",
            StepState::Substituted => "last came from a cache",
            _ => "last changed, with no need to run,",
        };
        if !self.is_unchanged {
            format!("{name} has changed since it was realised on {when}: {causes}.")
        } else if !self.is_present {
            format!("{name} has not changed since {when}, but its result is no longer in the store.")
        } else if self.compared_with().is_none() {
            format!("{name} is up to date. It was first realised on {when}.")
        } else if self.causes.is_empty() {
            format!("{name} is up to date. It {did} on {when}, unchanged: its result had left the store.")
        } else {
            format!("{name} is up to date. It {did} on {when}: {causes}.")
        }
    }

    fn work_ahead(&self) -> String {
        let mut parts = Vec::new();
        for (state, words) in [
            (StepState::WillRun, "will run"),
            (StepState::MayRun, "may be spared by early cutoff"),
            (StepState::InCache, "will come from a cache"),
            (StepState::Unlocked, "cannot be told before `drv lock`"),
        ] {
            if let steps @ 1.. = self.predicted.count(state) {
                parts
                    .push(format!("{} {words}", if parts.is_empty() { counted(steps, "step") } else { number(steps) }));
            }
        }
        if parts.is_empty() {
            return "Nothing will run: the store has this result already.".into();
        }
        format!("{}.", parts.join(", "))
    }
}
