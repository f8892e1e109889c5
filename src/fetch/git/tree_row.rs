//! A row of `git ls-tree`: one file, link or submodule of a commit.

use bstr::ByteSlice;

use crate::fetch::{Error, Result};
use crate::limit;
use crate::tree::TreePath;

#[derive(Debug, PartialEq, Eq)]
pub struct TreeRow {
    pub path: TreePath,
    pub kind: Kind,
    pub id: String,
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File { executable: bool },
    Symlink,
    Submodule,
}

impl TreeRow {
    /// Parses `MODE TYPE ID SIZE`, a tab and a path. The result's path starts with `at`.
    pub fn parse(row: &[u8], at: &TreePath) -> Result<Self> {
        let unreadable = || Error::miss("git", format!("cannot read the entry `{}`", row.as_bstr()));
        let (fields, name) = row.split_once_str("\t").ok_or_else(unreadable)?;
        let fields: Vec<_> = fields.to_str().unwrap_or_default().split_whitespace().collect();
        let [mode, _, id, size] = fields[..] else { return Err(unreadable()) };
        let kind = match mode {
            "160000" => Kind::Submodule,
            "120000" => Kind::Symlink,
            _ => Kind::File { executable: mode == "100755" },
        };
        let size = if kind == Kind::Submodule { 0 } else { size.parse().map_err(|_| unreadable())? };
        let relative = TreePath::parse(name)?;
        if relative.as_bytes() != name
            || relative.is_root()
            || relative.parts().any(|part| part.eq_ignore_ascii_case(b".git"))
        {
            return Err(malformed(name.as_bstr()));
        }
        let path: TreePath = at.names().chain(relative.names()).collect();
        limit::PATH_DEPTH.check(path.parts().count() as u64)?;
        Ok(Self { path, kind, id: id.into(), size })
    }
}

pub fn malformed(path: impl std::fmt::Display) -> Error {
    Error::refused(format!("the commit's entry `{path}` is one that git would not check out"), "pin another commit")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mutated_row_is_refused_or_stays_below_its_submodule() {
        let at = TreePath::parse("sub").unwrap();
        let row = b"100755 blob e69de29bb2d1d6434b8b29ae775ad8c2e48c5391     12\tbin/a\tb";
        assert_eq!(TreeRow::parse(row, &at).unwrap().path.as_bytes(), b"sub/bin/a\tb");
        for name in ["../a", ".", "a/./b", ".GIT/config"] {
            assert!(TreeRow::parse(format!("100644 blob e69d 0\t{name}").as_bytes(), &at).is_err(), "{name}");
        }
        crate::fuzz::rounds(1000, move |rng| {
            if let Ok(entry) = TreeRow::parse(&rng.mutate(row), &at) {
                assert!(entry.path.strip_prefix(&at).is_some_and(|rest| !rest.is_root()));
            }
        });
    }
}
