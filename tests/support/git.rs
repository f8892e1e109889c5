//! Repositories made by the real `git`.

use super::{Space, sh};

/// Runs `script` with none of the tester's own settings. `save` commits all and prints the commit.
pub fn git(s: &Space, script: &str) -> String {
    let setup = "export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
        export GIT_AUTHOR_NAME=a GIT_COMMITTER_NAME=a EMAIL=a@b
        new() { git init -q -b main \"$@\"; cd \"$1\"; }
        save() { git add -A; git commit -qm x; git rev-parse HEAD; }
        link() { mkdir -p $1; git update-index --add --cacheinfo 160000,$2,$1; }
        note() { git config -f .gitmodules submodule.$1 $2; }
        declare_at() { note $1.path $1; note $1.url $2; }";
    sh(s.dir(), &format!("{setup}\n{script}")).trim().into()
}
