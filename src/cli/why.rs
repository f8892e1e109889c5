//! `drv why`: the causes of a rebuild, or the way by which one derivation needs another.

use crate::explain::render::causes::Account;
use serde_json::json;

use super::flags::RealiseFlags;
use super::{Context, Error, Result, output};
use crate::explain::{self, Cause, Kind, Side};
use crate::realise::run::{Outline, Past, Run, StepState};
use crate::text::markup::Plain;
use crate::text::{counted, moment, number, timestamp};

/// Say why a derivation will run again, or why it last did
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv why rocm --set gpu_targets=gfx942\n  drv why rocm --needs libdrm")]
pub struct Args {
    /// The derivation
    name: String,
    /// Show how it depends on this derivation instead
    #[arg(long, value_name = "OTHER")]
    needs: Option<String>,
    /// Show so many causes at most
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: usize,
    #[command(flatten)]
    flags: RealiseFlags,
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    if let Some(other) = &args.needs {
        return needs(&args, other, cx);
    }
    let (store, (graph, steps)) = (cx.store()?, args.flags.graph(cx, std::slice::from_ref(&args.name))?);
    let mut now = Run::of(store, &graph, &steps, &args.flags.survey(cx, &graph, &steps)?)?;
    let (target, name) = (steps[0].index(), &graph[steps[0]].name);
    let is_there = matches!(now.results[target].state, StepState::Present | StepState::Unneeded);

    let [last, before] = Past::of(store, &graph.project, name)?;
    let unchanged = last.as_ref().is_some_and(|last| last.run.outline.vertices[last.vertex].id == graph.id(steps[0]));
    // Once it is made, the question is why it was.
    let made = last.as_ref().filter(|_| unchanged && is_there);
    let (old, new, vertex) = match made {
        Some(made) => (before.as_ref(), Side::past(&made.run), made.vertex),
        None => (last.as_ref(), Side { run: &now, graph: Some(&graph) }, target),
    };
    let causes = old.map(|old| explain::causes(store, [Side::past(&old.run), new], &[[old.vertex, vertex]]));
    let causes = causes.transpose()?.unwrap_or_default();
    if made.is_none() {
        settle(&mut now, &causes);
    }
    let run = made.map_or(&now, |made| &made.run);
    let account = Account { causes: &causes, run, paths: Some(run.outline.paths_to(&[vertex])) };
    let elsewhere = last.as_ref().map(|last| &last.run.outline.project).filter(|other| **other != graph.project);

    if cx.json {
        let time = |past: &Past| timestamp(past.run.started);
        return output::json(&json!({
            "name": name,
            "state": now.results[target].state,
            "changed": last.is_some().then_some(!unchanged),
            "realised": last.as_ref().and_then(time),
            "compared_with": old.map(|old| json!({"realised": time(old), "recipes": old.run.outline.project})),
            "causes": account.json(),
        }));
    }
    if let Some(other) = elsewhere {
        out!("These recipes have never realised {name}. What follows is about the {name} of `{}`.", Plain(other))?;
    }
    let Some(last) = &last else {
        return out!("{name} has not been realised here, so there is nothing to compare it with.");
    };
    let (when, causes_counted) = (moment(last.run.started), counted(causes.len(), "cause"));
    let did = match last.result().state {
        StepState::Built => "last ran",
        StepState::Substituted => "last came from a cache",
        _ => "last changed, with no need to run,",
    };
    let summary = match (unchanged, is_there) {
        (false, _) => format!("{name} has changed since it was realised on {when}: {causes_counted}."),
        (true, false) => format!("{name} has not changed since {when}, but its result is no longer in the store."),
        (true, true) if old.is_none() => format!("{name} is up to date. It was first realised on {when}."),
        (true, true) if causes.is_empty() => {
            format!("{name} is up to date. It {did} on {when}, unchanged: its result had left the store.")
        }
        (true, true) => format!("{name} is up to date. It {did} on {when}: {causes_counted}."),
    };
    out!("{}", format!("{summary}\n{}", account.text(args.limit)).trim_end())?;
    if made.is_some() { Ok(()) } else { out!("\n{}", outlook(&now)) }
}

/// A dry run leaves open all that follows a step which will run. But early cutoff spares no build that itself changed.
fn settle(survey: &mut Run, causes: &[Cause]) {
    let own = causes.iter().filter(|cause| matches!(cause.change.kind, Kind::Parameter | Kind::Env | Kind::Script));
    for &vertex in own.flat_map(|cause| &cause.vertices) {
        if survey.results[vertex].state == StepState::MayRun {
            survey.results[vertex].state = StepState::WillRun;
        }
    }
}

/// What realising it would take.
fn outlook(survey: &Run) -> String {
    let parts = [
        (survey.having(StepState::WillRun), "will run"),
        (survey.having(StepState::MayRun), "may be spared by early cutoff"),
        (survey.having(StepState::InCache), "will come from a cache"),
        (survey.having(StepState::Unlocked), "cannot be told before `drv lock`"),
    ];
    let parts = parts.iter().filter(|(steps, _)| *steps > 0).enumerate().map(|(position, (steps, fate))| {
        format!("{} {fate}", if position == 0 { counted(*steps, "step") } else { number(*steps) })
    });
    match parts.collect::<Vec<_>>() {
        parts if parts.is_empty() => "Nothing will run: the store has this result already.".into(),
        parts => format!("{}.", parts.join(", ")),
    }
}

fn needs(args: &Args, other: &str, cx: &Context) -> Result<()> {
    let names = [args.name.clone(), other.into()];
    let (graph, steps) = args.flags.recipes.graph(cx, &names)?;
    let (outline, [name, other]) = (Outline::of(&graph), [0, 1].map(|side| &graph[steps[side]].name));
    let mut path = outline.paths_to(&[steps[0].index()]).from(steps[1].index());
    path.reverse();
    if path.is_empty() {
        let error = Error::new(format!("`{name}` does not need `{other}`"));
        let reversed = !outline.paths_to(&[steps[1].index()]).from(steps[0].index()).is_empty();
        return Err(if reversed { error.hint(format!("it is `{other}` that needs `{name}`")) } else { error });
    }
    let links = path.windows(2).map(|link| {
        let roles = outline.vertices[link[0]].inputs.iter().filter(|&&(_, input)| input == link[1]);
        (&outline.vertices[link[1]].name, roles.map(|(role, _)| role.as_str()).collect::<Vec<_>>())
    });
    if cx.json {
        let links = [(name, Vec::new())].into_iter().chain(links);
        return output::json(&links.map(|(name, roles)| json!({"name": name, "roles": roles})).collect::<Vec<_>>());
    }
    out!("{name}")?;
    links.into_iter().try_for_each(|(name, roles)| out!("  → {name} ({})", roles.join(", ")))
}
