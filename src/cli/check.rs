//! What `realise --check` says of a build that gave two results.

use std::collections::BTreeSet;

use super::{Context, Result};
use crate::explain::render::files::Files;
use crate::store::{Contents, Object};
use crate::text::counted;

const MAX_FILES: usize = 50;

pub fn report(cx: &Context, name: &str, first: &Object, second: &Object) -> Result<()> {
    let store = cx.store()?;
    let load = |object: &Object| store.listing(&object.hash).map(|tree| (Contents::of(object, &tree), tree));
    let ((before, old), (after, new)) = (load(first)?, load(second)?);
    let files = Files::new([(&old, &before), (&new, &after)], MAX_FILES, &cx.watch)?;
    note!("`{name}` is not reproducible: its two builds differ in {}", counted(files.len(), "file"));
    note!("{}", console::strip_ansi_codes(files.text(MAX_FILES).trim_end()));
    for suspect in files.suspects().collect::<BTreeSet<_>>() {
        note!("hint: for {}, {}", suspect.words(), suspect.remedy());
    }
    let [first, second] = [first, second].map(|object| object.path.to_string_lossy());
    let command = shlex::try_join(["drv", "diff", &first, &second]).unwrap_or_default();
    note!("hint: both results stay until the next `drv gc`: {command}");
    Ok(())
}
