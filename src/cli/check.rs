//! What `realise --check` says of two results that differ.

use super::{Context, Result};
use crate::store::Object;

pub fn report(_cx: &Context, name: &str, first: &Object, second: &Object) -> Result<()> {
    note!("`{name}` differs: {} {}", first.path.display(), second.path.display());
    Ok(())
}
