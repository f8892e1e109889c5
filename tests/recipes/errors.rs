//! Each fault of a recipe is told with its line and the next step.

use super::*;

/// `recipe` is refused at the line that ends in `# <-`, with each of `words`.
#[track_caller]
fn refused(recipe: &str, words: &[&str]) {
    let s = Space::new();
    let recipe = recipe.replace("HASH", HASH).replace("COMMIT", COMMIT);
    s.write(
        "r.toml",
        format!("{recipe}\n[source.tools]\npath = '.'\n[template.sh]\ntoolchain = 'tools'\nscript = ''\n"),
    );
    let (index, line) = recipe.lines().enumerate().find(|(_, line)| line.ends_with("# <-")).unwrap();
    let output = s.drv("list -f r.toml").fails();
    output.says(format!("--> r.toml:{}:", index + 1)).says(line.trim_end_matches("# <-").trim());
    words.iter().for_each(|word| _ = output.says(word));
    assert_eq!(output.stdout, "");
}

#[test]
fn an_error_reads_like_a_compilers() {
    let s = Space::new();
    s.write("r.toml", "[build.a]\nscript = 'true'\ntoolchian = 'gcc'\n");
    let expected = "error: a build has no key `toolchian`\n --> r.toml:3:1\n  |\n3 | toolchian = 'gcc'\n  | ^^^^^^^^^\n\
                    hint: did you mean `toolchain`?\n";
    s.drv("list -f r.toml").fails().says(expected);
}

#[test]
fn unknown_keys() {
    refused("[biuld.a] # <-", &["no key `biuld`", "did you mean `build`?"]);
    refused("[source.a]\nurl = 'https://example.org/a' # <-", &["did you mean `urls`?"]);
    refused("[fetch.a]\nmd5 = '0' # <-", &["its keys are `urls`, `sha256`, `sha512`"]);
    refused("[merge.a]\nfrom = 'tools'\nexclued = [] # <-", &["did you mean `exclude`?"]);
    refused("[toolchain.a]\nPackages = [] # <-", &["did you mean `packages`?"]);
    refused("[source.a]\npath = '.'\nstrip = 1 # <-", &["`strip` does not go with `path`"]);
    refused("[source.a]\ngit = 'x'\nrev = 'COMMIT'\npath = '.' # <-", &["`path` does not go with `git`"]);
}

#[test]
fn unknown_names() {
    refused("[build.a]\ntemplate = 'sh'\ndeps = ['tool'] # <-", &["no derivation is called `tool`", "mean `tools`?"]);
    refused("[build.a]\ntemplate = 'shh' # <-", &["no template is called `shh`", "did you mean `sh`?"]);
    refused("[params]\ngpu = 1\n[build.a]\ntemplate = 'sh'\nparams = 'gpus' # <-", &["did you mean `gpu`?"]);
    refused("[build.a]\ntemplate = 'sh'\ninputs.src = 'tools'\nwritable = 'scr' # <-", &["did you mean `src`?"]);
    refused("[source.a]\nfrom = 'tools'\npatches = 'r.toml' # <-", &["a file is written `./r.toml`"]);
    refused("[build.a]\ntemplate = 'sh'\npins.x = 'tools' # <-", &["`tools` has no pin"]);
    refused("[build.a]\ntemplate = 'sh'\npins.x = 'pins:hrx' # <-", &["no import of a manifest is called `pins`"]);
    refused("[import.builtin]\nbuiltin = true\n[merge.a]\nfrom = 'libdrm' # <-", &["did you mean `builtin/libdrm`?"]);
    refused("[import.a] # <-\nfile = 'absent.json'", &["cannot read `absent.json`", "relative to the recipe's"]);
    refused("[source.a] # <-\npath = 'absent'", &["cannot read `absent`", "relative to the recipe's"]);
}

#[test]
fn cycles() {
    refused("[merge.a]\nfrom = 'b'\n[merge.b]\nfrom = 'c'\n[merge.c]\nfrom = 'a' # <-", &["a -> b -> c -> a"]);
    refused("[build.a]\ntemplate = 'sh'\nruntime = 'a' # <-", &["`a` depends on itself"]);
    refused("[template.a]\ntemplate = 'b'\n[template.b]\ntemplate = 'a' # <-", &["a -> b -> a"]);
    refused("[import.again] # <-\nfile = './r.toml'", &["imports itself"]);
}

#[test]
fn missing_and_malformed_pins() {
    let how = "`drv hash https://example.org/a.tar` gives the `sha256` to paste";
    let source = "[source.a]\nurls = 'https://example.org/a.tar'\n";
    refused("[source.a] # <-\nurls = 'https://example.org/a.tar'", &["`a.tar` has no pin", how]);
    refused("[fetch.a] # <-\nurls = 'https://example.org/a.tar'", &["`a.tar` has no pin", how]);
    refused(&format!("{source}sha256 = '' # <-"), &["is not a sha256 hash", how]);
    refused(&format!("{source}sha256 = 'HASH0' # <-"), &["expected 64 hex digits"]);
    refused(&format!("{source}sha256 = 'HASH'\nsha512 = 'HASH' # <-"), &["expected 128 hex digits"]);
    refused(&format!("{source}tree_hash = 'abc' # <-"), &["`abc`"]);
    refused(&format!("{source}sha256 = 'HASH'\ntree_hash = 'HASH' # <-"), &["two pins"]);
    refused("[source.a]\ngit = 'https://example.org/a'\nrev = 'main' # <-", &["git ls-remote https://example.org/a"]);
    refused("[source.a] # <-\ngit = 'https://example.org/a'", &["`rev` is missing"]);
    refused("[toolchain.a]\nimage = 'ubuntu:26.04' # <-", &["not pinned by a digest"]);
    refused("[toolchain.a]\npackages = 'cc'\nimage = 'tools' # <-", &["`tools` is not an image"]);
}

#[test]
fn wrong_values() {
    let build = "[build.a]\ntemplate = 'sh'\n";
    refused("[build.a]\nscript = 'unclosed # <-", &[]);
    refused("[build.a] # <-\nscript = ''", &["has no `toolchain`"]);
    refused("[source.a] # <-\nstrip = 1", &["needs one of `urls`, `git`, `path`, `debian`, `from`"]);
    refused("[merge.tools] # <-\nfrom = []", &["`tools` is declared twice", "the other is at r.toml:3"]);
    refused("[merge.'a b'] # <-\nfrom = []", &["cannot be a name"]);
    refused("[merge.a]\nfrom = []\ninclude = '/lib/**' # <-", &["can match no file"]);
    refused("[merge.a]\nfrom = []\ninclude = 'lib/[' # <-", &["unclosed"]);
    refused("[fetch.a]\nurls = 'example.org/a' # <-", &["is not an `http`, `https` or `file` URL"]);
    refused("[source.a]\nfrom = 'tools'\nstrip = '1' # <-", &["expected a whole number, found a string"]);
    refused("[source.a]\nfrom = 'tools'\nstrip = -1 # <-", &["out of range"]);
    refused("[source.a]\nfrom = 'tools:../up' # <-", &[".."]);
    refused("[toolchain.a]\npackages = 'gcc make' # <-", &["each package as a string of its own"]);
    refused("[toolchain.a]\npackages = '--purge' # <-", &["is not the name of a Debian package"]);
    refused("[toolchain.a]\npackages = 'cc'\nsnapshot = '2026-09-09' # <-", &["such as `20260909T000000Z`"]);
    refused(&format!("{build}inputs.my-src = 'tools' # <-"), &["cannot be the name of a shell variable"]);
    refused(&format!("{build}env.out = 'x' # <-"), &["the sandbox sets `$out` itself"]);
    refused(&format!("{build}inputs.src = 'tools'\nenv.src = 'x' # <-"), &["`$src` is declared twice"]);
    refused(&format!("{build}env.version = 1.10 # <-"), &["put it in quotes"]);
    refused(&format!("{build}memory = 'lots' # <-"), &["is not a size"]);
    refused(&format!("{build}prefix = '/build/x' # <-"), &["cannot be a prefix"]);
}

#[test]
fn mistakes_on_the_command_line() {
    let s = Space::new();
    s.recipe("[params]\ngpu_targets = []\n[merge.'a/x']\nfrom = []\n[merge.'b/x']\nfrom = []");
    s.drv("show hots").fails().says("no derivation is called `hots`").says("did you mean `host`?");
    s.drv("show x").fails().says("such as `a/x`, `b/x`");
    s.drv("list --set gpu_target=gfx942").fails().says("did you mean `gpu_targets`?");
    s.drv("list --override hots=.").fails().says("did you mean `host`?");
    s.drv("list --override host=absent").fails().says("cannot read `absent`");
    s.drv("list -f absent.toml").fails().says("cannot read `absent.toml`").says("drv init");
    s.drv("list -f home").fails().says("holds no `*.toml` recipe");
}

#[test]
fn a_password_in_a_url_stays_out_of_messages() {
    let s = Space::new();
    s.write("r.toml", format!("[fetch.a]\nurls = 'https://me:secret@example.org/a'\nsha256 = '{HASH}'"));
    assert!(!s.drv("show a -f r.toml").ok().stdout.contains("secret"));
    s.write("r.toml", "fetch.a = { urls = 'https://me:secret@example.org/a' }");
    assert!(!s.drv("show a -f r.toml").fails().stderr.contains("secret"));
}

#[test]
fn files_that_are_not_recipes() {
    let s = Space::new();
    s.write("latin1.toml", b"[params]\nwho = 'Andr\xe9'");
    s.drv("list -f latin1.toml").fails().says("line 2 of `latin1.toml` is not UTF-8");
    s.write("deep.toml", format!("[params]\na = {}", "[".repeat(200_000)));
    assert!(s.drv("list -f deep.toml").fails().says("deep.toml:2").stderr.len() < 2000);
    s.write("deep.json", "[".repeat(200_000));
    s.drv("list -f deep.json").fails().says("not valid JSON");
}

#[test]
fn input_past_a_limit_is_refused() {
    let s = Space::new();
    s.drv("list -f /dev/zero").fails().says("past the limit of 64.0 MiB").says("DRV_LIMIT_RECIPE_SIZE");
    s.write("r.toml", "#".repeat(2000));
    s.drv("list -f r.toml").env("DRV_LIMIT_RECIPE_SIZE", "1000").fails().says("past the limit");
    s.drv("list -f r.toml").env("DRV_LIMIT_RECIPE_SIZE", "2000").ok();

    // These would be read 2^40 times.
    for level in 0..40 {
        s.write(format!("{level}.toml"), format!("import.a.file = '{0}.toml'\nimport.b.file = '{0}.toml'", level + 1));
    }
    s.write("40.toml", "");
    s.drv("list -f 0.toml").fails().says("more than 256 imports");
}

#[test]
fn long_chains_need_no_deep_stack() {
    let s = Space::new();
    let link =
        |n| format!("template.t{n}.template = 't{0}'\nbuild.b{n} = {{ template = 't0', deps = 'b{0}' }}\n", n + 1);
    let chain: String = (0..20_000).map(link).collect();
    let end = "template.t20000 = { toolchain = 'empty', script = '' }\nmerge.empty.from = []\nmerge.b20000.from";
    s.write("r.toml", format!("{chain}{end} = []"));
    assert_eq!(s.drv("list -f r.toml").ok().stdout.lines().count(), 20_002);
    s.write("r.toml", format!("{chain}{end} = 'b0'"));
    assert!(s.drv("list -f r.toml").fails().says("depends on itself").stderr.len() < 1000);
}
