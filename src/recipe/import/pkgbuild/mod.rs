//! Imports an Arch PKGBUILD. It is a bash program, so drv reads its variables by evaluating it in a sandboxed build.
//!
//! The recipe holds a script that stands in for makepkg. It is made of the `.bash` files beside this one.

mod dependencies;
mod paths;
mod sources;
mod variables;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use self::dependencies::Dependencies;
use self::sources::{Source, Staging};
use self::variables::{Variables, architecture};
use super::Imported;
use crate::derivation::{Action, Build, Role};
use crate::limit;
use crate::recipe::catalog::{Head, Work};
use crate::recipe::error::listed;
use crate::recipe::place::Place;
use crate::recipe::syntax::document::Document;
use crate::recipe::{Error, Recipes, Result};
use crate::text::without_bom;

/// These are the flags of Arch's `makepkg.conf`, in a version that GCC 12 accepts. PKGBUILDs count on them for
/// optimisation, and remove single flags by their exact text.
const CFLAGS: &str = "-march=x86-64 -mtune=generic -O2 -pipe -fno-plt -fexceptions -Wp,-D_FORTIFY_SOURCE=2 -Wformat \
                      -Werror=format-security -fstack-clash-protection -fcf-protection";
const MORE_CXXFLAGS: &str = "-Wp,-D_GLIBCXX_ASSERTIONS";
const LDFLAGS: &str = "-Wl,-O1,--sort-common,--as-needed,-z,relro,-z,now";

/// `build.bash` follows these items of `options`, whether they are on or off. drv treats every other option as off.
const OPTIONS: &[&str] = &["buildflags", "makeflags", "docs", "emptydirs", "libtool", "purge", "staticlibs"];

pub struct Pkgbuild {
    file: PathBuf,
    toolchain: String,
    /// The name of the build that evaluates it.
    pub evaluation: String,
}

/// Returns a shell script that runs `common.bash` and then `parts` under bash, leaving its standard input alone.
fn under_bash(parts: &[&str]) -> String {
    let mut program = format!("drv_architecture={}\n", architecture());
    for part in [include_str!("common.bash")].iter().chain(parts) {
        program.extend(part.split_inclusive('\n').filter(|line| !line.starts_with("# shellcheck")));
    }
    let needs_bash =
        "command -v bash >/dev/null || { echo 'error: a PKGBUILD needs a toolchain with bash' >&2; exit 1; }";
    format!("{needs_bash}\nexec bash -O extglob /dev/fd/3 3<<'BASH'\n{program}BASH\n")
}

impl Pkgbuild {
    /// Adds the build that evaluates `file` to `recipes`.
    pub fn declare(recipes: &mut Recipes, file: &Path, toolchain: &str) -> Result<Self> {
        let file = if file.is_dir() { file.join("PKGBUILD") } else { file.into() };
        let bytes = Place::Disk(file.clone()).read();
        let bytes = bytes.map_err(|cause| Error::new(format!("cannot read `{}`: {cause}", file.display())))?;
        if without_bom(&bytes) != bytes || memchr::memmem::find(&bytes, b"\r\n").is_some() {
            return Err(Error::new(format!("`{}` has CRLF line ends or a byte-order mark", file.display()))
                .with_hint("bash reads neither; `dos2unix` mends the file"));
        }
        let at = Document::unread(&Place::Disk(file.clone())).entry("");
        let catalog = &mut recipes.catalog;
        let found = catalog.find(toolchain).map_err(|error| match error {
            Error::Invalid { message, .. } => Error::new(message).with_hint("`--toolchain` names one that has bash"),
            error => error,
        })?;
        let toolchain = catalog.declarations[found].head.name.clone();
        let head = Head::new("import-pkgbuild".into(), at).internal();
        let input = catalog.add(head.part("PKGBUILD"), Work::Files(Place::Disk(file.clone())), Vec::new())?;
        let inputs = vec![(Role::Toolchain, input.with(&toolchain)), (Role::Input("pkgbuild".into()), input)];
        let build = Build { script: under_bash(&[include_str!("evaluate.bash")]), ..Build::default() };
        let evaluation = catalog.add(head, Action::Build(build.into()), inputs)?.text;
        recipes.links = recipes.catalog.link()?;
        Ok(Self { file, toolchain, evaluation })
    }

    /// Writes the recipe. `evaluated` is the evaluation's store path, and `output` is the recipe's file, if it is known.
    pub fn import(&self, recipes: &Recipes, evaluated: &Path, output: Option<&Path>) -> Result<Imported> {
        let variables = self.variables(evaluated)?;
        let base = self.check(&variables)?;
        let sources = self.sources(&variables)?;
        let pkgbuild = paths::relative(&self.file, output)?;
        let import = paths::import_of(recipes, output)?;
        let prefix = import.as_ref().map_or(String::new(), |(name, ..)| format!("{name}/"));
        let dependencies = Dependencies::find(recipes, &variables, &prefix);

        let mut out = Imported::default();
        let shown = pkgbuild.display().to_string();
        out.comment(&format!("Written by `drv import pkgbuild` from {shown}, whose functions the build runs."));
        write_notes(&mut out, &variables, &sources, &dependencies);
        if let Some((name, key, value)) = import {
            out.table("import", name).key(key, value);
        }
        let mut staging = Staging::default();
        for source in &sources {
            let extract = !variables.all("noextract").iter().any(|name| name == source.file_name);
            source.declare(&mut out, &mut staging, base, &pkgbuild, extract);
        }

        let template = format!("{base}-makepkg");
        for (name, lists) in &dependencies.builds {
            out.table("build", name).key("template", &template);
            let about = [
                ("description", variables.one(&format!("{name}/pkgdesc"))),
                ("version", variables.one("pkgver")),
                ("homepage", variables.one(&format!("{name}/url"))),
            ];
            for (key, value) in about {
                if let Some(value) = value {
                    out.key(key, value);
                }
            }
            if let licenses @ [_, ..] = variables.all(&format!("{name}/license")) {
                out.key("license", license(licenses));
            }
            out.list("runtime", &lists.runtime).list("deps", &lists.deps).key("env.package", *name);
        }

        out.table("template", &template).key("toolchain", format!("{prefix}{}", self.toolchain));
        out.key("inputs.pkgbuild", shown);
        for (key, name) in &staging.inputs {
            out.key(&format!("inputs.{key}"), name);
        }
        out.key("env.CFLAGS", CFLAGS).key("env.CXXFLAGS", format!("{CFLAGS} {MORE_CXXFLAGS}"));
        out.key("env.LDFLAGS", LDFLAGS).key("env.imported_pins", variables.one("pins").unwrap_or_default());
        let parts: [&str; 4] =
            [include_str!("sources.bash"), &staging.script, include_str!("build.bash"), include_str!("relocate.bash")];
        out.key("script", under_bash(&parts));
        Ok(out)
    }

    /// Refuses a PKGBUILD that cannot give a package here, and otherwise returns its `pkgbase`.
    fn check<'a>(&self, variables: &'a Variables) -> Result<&'a str> {
        let names = variables.all("pkgname");
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric() || "@_+".contains(c))
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "@._+-".contains(c))
        };
        let base = variables.one("pkgbase").or(variables.one("pkgname")).unwrap_or_default();
        if names.is_empty() || !is_name(base) || !names.iter().all(|name| is_name(name)) {
            return Err(self.error("`pkgname` is missing, or is not a package's name"));
        }
        let machines = variables.all("arch");
        if !machines.is_empty() && !machines.iter().any(|name| name == "any" || name == architecture()) {
            return Err(self.error(format!("`arch` has {}, but not `{}`", listed(machines), architecture())));
        }
        let has_function = |name: &str| variables.functions().any(|(function, _)| function == name);
        if names.len() > 1
            && let Some(name) = names.iter().find(|name| !has_function(&format!("package_{name}")))
        {
            return Err(self.error(format!("the split package `{name}` has no function `package_{name}`")));
        }
        Ok(base)
    }

    fn error(&self, message: impl std::fmt::Display) -> Error {
        Error::new(format!("{message}\n  --> {}", self.file.display()))
    }

    fn variables(&self, evaluated: &Path) -> Result<Variables> {
        let report = evaluated.join("variables");
        // The PKGBUILD could have left a link to a file of the host's.
        if !report.symlink_metadata().is_ok_and(|report| report.is_file()) {
            return Err(self.error("the PKGBUILD exits before its end"));
        }
        let bytes = std::fs::File::open(&report).and_then(|file| limit::RECIPE_SIZE.read(file));
        let bytes = bytes.map_err(|cause| Error::Read { file: report.display().to_string(), cause })?;
        Ok(Variables::parse(&String::from_utf8_lossy(&bytes)))
    }
}

/// Names everything in the PKGBUILD that the recipe does not follow.
fn write_notes(out: &mut Imported, variables: &Variables, sources: &[Source], dependencies: &Dependencies) {
    for (key, names) in &dependencies.unmatched {
        let to = if *key == "depends" { "runtime" } else { "deps" };
        out.note(format!("no derivation matches {} of `{key}`; add each to `{to}` or to the toolchain", listed(names)));
    }
    for (package, dependency) in &dependencies.cycles {
        out.note(format!(
            "`{dependency}` is left out of the `runtime` of `{package}`, since each depends on the other"
        ));
    }
    for note in sources.iter().filter_map(Source::note) {
        out.note(note);
    }
    let mut options = BTreeSet::new();
    let mut scriptlets = BTreeSet::new();
    for package in variables.all("pkgname") {
        options.extend(variables.all(&format!("{package}/options")).iter().map(String::as_str));
        scriptlets.extend(variables.one(&format!("{package}/install")));
    }
    options.retain(|option| !option.starts_with('!') && !OPTIONS.contains(option));
    if !options.is_empty() {
        out.note(format!("drv does not apply {} of `options`", listed(options)));
    }
    for scriptlet in scriptlets {
        out.note(format!("drv does not run the install script `{scriptlet}`"));
    }
    for (name, text) in variables.functions() {
        if name == "pkgver" {
            out.note("drv does not run `pkgver()`, so the version is the one that the variable `pkgver` has".into());
        } else if sources.iter().any(Source::is_git) && text.split([' ', '(', '`']).any(|word| word == "git") {
            out.note(format!("`{name}()` runs git, but drv's checkout of a git source has no `.git` directory"));
        }
    }
}

/// Converts Arch's list of licences, all of which apply, to an SPDX expression. `custom:NAME` becomes a `LicenseRef`.
fn license(licenses: &[String]) -> String {
    let terms = licenses.iter().map(|license| match license.strip_prefix("custom") {
        Some(_) => format!("LicenseRef-{}", license.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-")),
        None if license.contains(" OR ") && licenses.len() > 1 => format!("({license})"),
        None => license.clone(),
    });
    terms.collect::<Vec<_>>().join(" AND ")
}
