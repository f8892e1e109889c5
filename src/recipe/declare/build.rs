//! Reads `[build]`, `[test]` and `[template]`: a script with its inputs, variables and defaults.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::choices::Choices;
use super::params::Params;
use super::scope::{ABOUT, Reference, Scope};
use crate::derivation::{Action, Build, Hints, Jobserver, Purpose, Role};
use crate::limit::parse_size;
use crate::recipe::Result;
use crate::recipe::catalog::{Catalog, Head, Inputs, Work, cycle, twice};
use crate::recipe::syntax::document::{At, Text};
use crate::recipe::syntax::table::{Table, Value};
use crate::tree::TreePath;

const KEYS: &[&str] = &[
    "template",
    "toolchain",
    "script",
    "before",
    "after",
    "inputs",
    "deps",
    "runtime",
    "params",
    "choices",
    "env",
    "pins",
    "prefix",
    "writable",
    "host_libraries",
    "allow_absolute_runpaths",
    "jobserver",
    "memory",
    "memory_per_job",
    "scratch",
];

/// The sandbox sets these variables itself.
const RESERVED: &[&str] = &["out", "prefix", "destdir", "jobs"];

/// A build or a template as written. Its names are fully qualified, so a template may be used from another scope.
pub struct Draft {
    head: Head,
    purpose: Purpose,
    /// A test is of this derivation.
    tested: Option<Text>,
    template: Option<Text>,
    toolchain: Option<Text>,
    script: Option<String>,
    /// These run before the script, in this order. Those of templates come first.
    before: Vec<String>,
    /// These run after the script, in this order. Those of templates come last.
    after: Vec<String>,
    inputs: Option<Vec<(Text, Text)>>,
    deps: Option<Vec<Text>>,
    runtime: Option<Vec<Text>>,
    params: Option<Vec<Text>>,
    choices: Option<Vec<Choices>>,
    env: Vec<(Text, String)>,
    pins: Vec<(Text, Text)>,
    prefix: Option<String>,
    writable: Option<Vec<Text>>,
    host_libraries: Option<Vec<Text>>,
    allow_absolute_runpaths: Option<bool>,
    jobserver: Option<Jobserver>,
    memory: Option<u64>,
    memory_per_job: Option<u64>,
    scratch: Option<u64>,
}

impl Draft {
    pub fn read(catalog: &mut Catalog, scope: &Scope, what: &str, name: Text, value: Value) -> Result<Self> {
        Self::from_table(catalog, scope, name, value.table(what, &[KEYS, ABOUT])?)
    }

    pub fn read_test(catalog: &mut Catalog, scope: &Scope, name: Text, value: Value) -> Result<Self> {
        let mut table = value.table("a test", &[&["of", "gpu"], KEYS, ABOUT])?;
        let tested = scope.qualify(table.need("of", Value::text)?);
        let purpose = if table.take("gpu", Value::flag)? == Some(true) { Purpose::GpuTest } else { Purpose::Test };
        Ok(Self { purpose, tested: Some(tested), ..Self::from_table(catalog, scope, name, table)? })
    }

    fn from_table(catalog: &mut Catalog, scope: &Scope, name: Text, mut table: Table) -> Result<Self> {
        let head = scope.head(name, &mut table)?;
        let name = |value: Value| Ok(scope.qualify(value.text()?));
        let names = |value: Value| Ok(value.texts()?.into_iter().map(|name| scope.qualify(name)).collect());
        let shell = |value: Value| Ok(value.verbatim()?.text);
        let size = |value: Value| value.text()?.parse(parse_size);
        let servers = [("none", Jobserver::None), ("fds", Jobserver::Fds), ("fifo", Jobserver::Fifo)];
        Ok(Self {
            template: table.take("template", name)?,
            toolchain: table.take("toolchain", name)?,
            script: table.take("script", shell)?,
            before: Vec::from_iter(table.take("before", shell)?),
            after: Vec::from_iter(table.take("after", shell)?),
            inputs: table
                .take("inputs", |value| variables(value, |key, value| input(catalog, scope, &head, key, value)))?,
            deps: table.take("deps", names)?,
            runtime: table.take("runtime", names)?,
            params: table.take("params", names)?,
            choices: table.take("choices", Choices::read)?,
            env: table.take("env", |value| variables(value, |_, value| value.variable()))?.unwrap_or_default(),
            pins: table.take("pins", |value| variables(value, |_, value| name(value)))?.unwrap_or_default(),
            prefix: table.take("prefix", |value| prefix(&value.text()?))?,
            writable: table.take("writable", Value::texts)?,
            host_libraries: table.take("host_libraries", Value::texts)?,
            allow_absolute_runpaths: table.take("allow_absolute_runpaths", Value::flag)?,
            jobserver: table.take("jobserver", |value| value.choice(&servers))?,
            memory: table.take("memory", size)?,
            memory_per_job: table.take("memory_per_job", size)?,
            scratch: table.take("scratch", size)?,
            purpose: Purpose::Build,
            tested: None,
            head,
        })
    }

    /// Applies a template. This draft's own keys win, the tables of variables are merged, and the template's `before`
    /// and `after` go outside this draft's.
    fn inherit(&mut self, template: &Self) {
        fn default<T: Clone>(own: &mut Option<T>, template: &Option<T>) {
            if own.is_none() {
                own.clone_from(template);
            }
        }
        // Every field is named, so that a new key cannot be ignored in templates by accident.
        let Self {
            head,
            toolchain,
            script,
            inputs,
            deps,
            runtime,
            params,
            choices,
            prefix,
            writable,
            host_libraries,
            allow_absolute_runpaths,
            jobserver,
            memory,
            memory_per_job,
            scratch,
            before,
            after,
            env,
            pins,
            template: _,
            purpose: _,
            tested: _,
        } = template;
        default(&mut self.head.about.license, &head.about.license);
        default(&mut self.head.about.version, &head.about.version);
        default(&mut self.head.about.homepage, &head.about.homepage);
        self.head.about.prebuilt |= head.about.prebuilt;
        default(&mut self.toolchain, toolchain);
        default(&mut self.script, script);
        default(&mut self.inputs, inputs);
        default(&mut self.deps, deps);
        default(&mut self.runtime, runtime);
        default(&mut self.params, params);
        default(&mut self.choices, choices);
        default(&mut self.prefix, prefix);
        default(&mut self.writable, writable);
        default(&mut self.host_libraries, host_libraries);
        default(&mut self.allow_absolute_runpaths, allow_absolute_runpaths);
        default(&mut self.jobserver, jobserver);
        default(&mut self.memory, memory);
        default(&mut self.memory_per_job, memory_per_job);
        default(&mut self.scratch, scratch);
        self.before.splice(..0, before.iter().cloned());
        self.after.extend(after.iter().cloned());

        // A template's variable is a default for any variable of that name, be it an input, a parameter or a pin.
        let own: HashSet<_> = self.variable_names().map(str::to_owned).collect();
        self.env.extend(env.iter().filter(|(key, _)| !own.contains(&key.text)).cloned());
        self.pins.extend(pins.iter().filter(|(key, _)| !own.contains(&key.text)).cloned());
    }

    fn variable_names(&self) -> impl Iterator<Item = &str> {
        let keys = self.inputs.iter().flatten().chain(&self.pins).map(|(key, _)| key);
        let keys = keys.chain(self.env.iter().map(|(key, _)| key)).chain(self.params.iter().flatten());
        keys.filter_map(|key| key.text.rsplit('/').next())
    }
}

fn variables<'a, T>(table: Value<'a>, mut read: impl FnMut(&Text, Value<'a>) -> Result<T>) -> Result<Vec<(Text, T)>> {
    let entries = table.entries()?.map(|(key, value)| {
        check_variable(&key)?;
        read(&key, value).map(|value| (key, value))
    });
    entries.collect()
}

pub fn check_variable(key: &Text) -> Result<()> {
    let name = key.text.as_str();
    if name.is_empty()
        || name.starts_with(|c: char| c.is_ascii_digit())
        || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    {
        return Err((key.at.error(format!("`{name}` cannot be the name of a shell variable")))
            .with_hint("use letters, digits and `_`, and do not start with a digit"));
    }
    if RESERVED.contains(&name) {
        return Err(key.at.error(format!("the sandbox sets `${name}` itself")).with_hint("choose another name"));
    }
    Ok(())
}

/// Returns the name of an input's derivation. `./path` and `NAME:sub/path` become derivations of their own.
fn input(catalog: &mut Catalog, scope: &Scope, build: &Head, key: &Text, value: Value) -> Result<Text> {
    let text = value.text()?;
    let at = text.at.clone();
    let (work, inputs) = match scope.reference(text)? {
        Reference::Within(name, path) if path.is_root() => return Ok(name),
        Reference::Within(name, path) => (Action::Select(path).into(), vec![(Role::Base, name)]),
        Reference::Files(place) => (Work::Files(place), Vec::new()),
    };
    catalog.add(Head::new(format!("{}/inputs/{}", build.name, key.text), at).internal(), work, inputs)
}

fn prefix(text: &Text) -> Result<String> {
    let path = text.text.strip_prefix('/').and_then(|rest| TreePath::parse(rest).ok());
    let taken =
        |top: &[u8]| ["in", "out", "build", "tmp", "proc", "dev", "drv"].iter().any(|dir| dir.as_bytes() == top);
    match path {
        Some(path) if path.parts().next().is_some_and(|top| !taken(top)) => Ok(format!("/{path}")),
        _ => Err((text.at.error(format!("`{}` cannot be a prefix", text.text))).with_hint(
            "give an absolute path such as `/opt/rocm`, outside `/in`, `/out`, `/build`, `/tmp`, `/proc`, `/dev` and `/drv`",
        )),
    }
}

/// Builds are kept here until every file is read, since their templates and parameters may be in any file.
#[derive(Default)]
pub struct Drafts {
    templates: BTreeMap<String, Draft>,
    builds: Vec<Draft>,
}

impl Drafts {
    pub fn add_build(&mut self, build: Draft) {
        self.builds.push(build);
    }

    pub fn add_template(&mut self, template: Draft) -> Result<()> {
        let Head { name, at, .. } = template.head.clone();
        match self.templates.insert(name.clone(), template) {
            Some(first) => Err(twice(&name, &first.head.at, &at)),
            None => Ok(()),
        }
    }

    /// Completes the builds and adds them to the catalog. `pin_of` gives the value for an entry of `pins`.
    pub fn finish(
        mut self,
        catalog: &mut Catalog,
        params: &Params,
        pin_of: impl Fn(&Catalog, &Text) -> Result<String>,
    ) -> Result<()> {
        let templates = self.complete_templates()?;
        for mut build in self.builds {
            if let Some(name) = build.template.take() {
                let known = || templates.keys().map(String::as_str);
                build.inherit(templates.get(&name.text).ok_or_else(|| no_template(&name, known()))?);
            }
            for (key, download) in std::mem::take(&mut build.pins) {
                build.env.push((key, pin_of(catalog, &download)?));
            }
            let choices = build.choices.take().unwrap_or_default();
            let (head, build, inputs) = complete(build, params)?;
            for choices in choices {
                catalog.refusals.extend(choices.check(&head.name, &build)?);
            }
            catalog.add(head, Action::Build(build.into()), inputs)?;
        }
        Ok(())
    }

    /// Returns each template with what it inherits. Each is resolved once, however long the chains are.
    fn complete_templates(&mut self) -> Result<HashMap<String, Draft>> {
        let mut done = HashMap::<String, Draft>::new();
        while let Some((_, first)) = self.templates.pop_first() {
            let mut chain = vec![first];
            while let Some(parent) = chain.last().and_then(|draft| draft.template.clone()) {
                let names = || chain.iter().map(|draft| draft.head.name.as_str());
                match self.templates.remove(&parent.text) {
                    Some(template) => chain.push(template),
                    None if done.contains_key(&parent.text) => break,
                    None if names().any(|name| name == parent.text) => {
                        return Err(cycle(names().skip_while(|name| *name != parent.text).collect(), &parent.at));
                    }
                    None => {
                        return Err(no_template(&parent, done.keys().chain(self.templates.keys()).map(String::as_str)));
                    }
                }
            }
            for mut draft in chain.into_iter().rev() {
                if let Some(parent) = draft.template.take() {
                    draft.inherit(&done[&parent.text]);
                }
                done.insert(draft.head.name.clone(), draft);
            }
        }
        Ok(done)
    }
}

fn no_template<'a>(name: &Text, known: impl Iterator<Item = &'a str>) -> crate::recipe::Error {
    name.at.error(format!("no template is called `{}`", name.text)).suggesting(&name.text, known)
}

/// Joins the parts of a script. With no `before` and no `after`, the result is `script` byte for byte.
fn join_script(before: &[String], script: &str, after: &[String]) -> String {
    // `sh -e` goes on after `a && b` or `! a` fails. As a script's last command, either must still fail the build.
    const STOP_IF_FAILED: &str = "\n(exit $?) || exit\n";
    let has_commands = |part: &&String| !part.trim().is_empty();
    let mut joined = String::new();
    for part in before.iter().filter(has_commands) {
        joined += part;
        joined += "\n";
    }
    joined += script;
    for part in after.iter().filter(has_commands) {
        joined += STOP_IF_FAILED;
        joined += part;
    }
    joined
}

fn complete(draft: Draft, params: &Params) -> Result<(Head, Build, Inputs)> {
    let head = draft.head;
    let lacks = |key| {
        (head.at.error(format!(
            "the {} `{}` has no `{key}`",
            if draft.tested.is_some() { "test" } else { "build" },
            head.name
        )))
        .with_hint("add it, or name a `template` that has it")
    };
    let toolchain = draft.toolchain.ok_or_else(|| lacks("toolchain"))?;
    let script = draft.script.ok_or_else(|| lacks("script"))?;
    let mounts = draft.inputs.unwrap_or_default();
    let params = draft.params.iter().flatten().map(|name| params.get(name)).collect::<Result<Vec<_>>>()?;

    let mut seen = HashMap::<&str, &At>::new();
    for key in mounts.iter().map(|(key, _)| key).chain(draft.env.iter().chain(&params).map(|(key, _)| key)) {
        if let Some(first) = seen.insert(&key.text, &key.at) {
            return Err(twice(&format!("${}", key.text), first, &key.at));
        }
    }
    let keys = || mounts.iter().map(|(key, _)| key.text.as_str());
    if let Some(key) = draft.writable.iter().flatten().find(|key| !keys().any(|input| input == key.text)) {
        let error = key.at.error(format!("`{}` is not a key of the `inputs` of `{}`", key.text, head.name));
        return Err(error.suggesting(&key.text, keys()));
    }

    let set = |texts: Option<Vec<Text>>| texts.into_iter().flatten().map(|text| text.text).collect();
    let map = |pairs: Vec<(Text, String)>| pairs.into_iter().map(|(key, value)| (key.text, value)).collect();
    let build = Build {
        script: join_script(&draft.before, &script, &draft.after),
        prefix: draft.prefix.unwrap_or_else(|| Build::DEFAULT_PREFIX.into()),
        env: map(draft.env),
        params: map(params),
        writable: set(draft.writable),
        host_libraries: set(draft.host_libraries),
        allow_absolute_runpaths: draft.allow_absolute_runpaths.unwrap_or_default(),
        purpose: draft.purpose,
        hints: Hints {
            jobserver: draft.jobserver.unwrap_or_default(),
            memory: draft.memory,
            memory_per_job: draft.memory_per_job,
            scratch: draft.scratch,
        },
    };
    // A test has no output that could refer to anything, so its `runtime` only fills the prefix.
    let runtime = if draft.tested.is_some() { Role::Dep } else { Role::Runtime };
    let inputs = [(Role::Toolchain, toolchain)]
        .into_iter()
        .chain(draft.tested.map(|name| (Role::Tested, name)))
        .chain(mounts.into_iter().map(|(key, name)| (Role::Input(key.text), name)))
        .chain(draft.deps.into_iter().flatten().map(|name| (Role::Dep, name)))
        .chain(draft.runtime.into_iter().flatten().map(|name| (runtime.clone(), name)));
    Ok((head, build, inputs.collect()))
}
