//! `drv export`, read back by the real tools.

mod destination;
mod formats;
mod sources;

use serde_json::Value;

use crate::archives::described;
use crate::support::*;

/// `all` merges `app`, which needs the large `base`, with `extra`.
const STACK: &str = r#"
    [source.app-src]
    path = "../src"
    version = "2.0-rc1"
    license = "custom: see the README"
    patches = ["./fix.patch"]

    [build.base]
    template = "sh"
    version = "1.2"
    license = "MIT OR LicenseRef-Mine"
    description = "A large library"
    script = '''mkdir -p $out/lib $out/share/empty; seq 200000 > $out/lib/numbers; ln -s numbers $out/lib/link'''

    [build.app]
    template = "sh"
    inputs = { src = "app-src" }
    runtime = ["base"]
    script = '''mkdir $out/bin; cp $src/hello $out/bin; chmod +x $out/bin/hello'''

    [build.extra]
    template = "sh"
    script = '''mkdir $out/lib; echo 1 > "$out/lib/é $(seq -s - 50)"; echo 2 > $out/lib/left-out'''

    [merge.all]
    from = ["app", "extra"]
    exclude = ["lib/left-out"]
"#;
const FIX: &str = "--- a/hello\n+++ b/hello\n@@ -1,2 +1,2 @@\n #!/bin/sh\n-false\n+tail -n 1 $ROCM_PATH/lib/link\n";

fn stack_in(space: Space) -> Space {
    space.write("src/hello", "#!/bin/sh\nfalse\n");
    space.write("derivations/fix.patch", FIX);
    space.recipe(STACK);
    space
}

fn stack() -> Space {
    stack_in(Space::new())
}

/// What `result` shows of a closure.
fn prefix(space: &Space, name: &str) -> String {
    space.drv("realise").arg(name).ok();
    described(space.path("result/"))
}

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}
