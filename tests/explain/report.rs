//! `drv report`: what the page holds, and what a browser makes of it.

use serde_json::json;

use super::*;

#[test]
fn a_run_is_told_with_its_critical_path() {
    let s = Space::new();
    s.drv("report").fails().says("remembers no run");
    let steps =
        [build("a", "echo from-a; touch $out/a", ""), build("b", "head -c 1000 /dev/zero > $out/b", "deps = ['a']")];
    s.recipe(steps.concat());
    s.drv("realise b").ok();
    s.drv("realise b").ok();
    let run = s.drv("report --json").ok().json();
    assert_eq!([&run["verdict"], &run["critical_path"]], [&json!("succeeded"), &json!(["host", "a", "b"])]);
    assert_eq!(run["steps"][2]["size"], 1000);
    assert!(run["steps"][2]["peak_memory"].as_u64().unwrap() > 0);
    assert_eq!(s.drv("report").ok().stdout, "report.html\n");
    assert_has(&s.read("report.html"), "<pre>from-a</pre>");

    edit_recipe(&s, "head -c", "echo broke here; false; head -c");
    s.drv("realise b").fails();
    let page = s.drv("report -o -").ok().stdout;
    for part in ["<title>b failed", "broke here</pre>", "script changed"] {
        assert_has(&page, part);
    }
    assert_eq!(fields(&s.drv("report --list --json").ok().json(), &["verdict"]), ["failed", "succeeded"]);
    assert_has(&s.drv("report b --run 2 -o -").ok().stdout, "<title>b succeeded");
    s.drv("report a").fails().says("no run of `a`");
}

#[test]
fn the_recipe_flags_pick_their_own_run() {
    let s = Space::new();
    s.recipe(format!("params.code = 0\n{}", build("a", "exit $code", "params = ['code']")));
    s.drv("realise a").ok();
    s.drv("realise a --set code=1").fails();
    sh(s.dir(), "cp -r derivations other");
    s.drv("realise a -f other --set code=2").fails();
    let verdicts = |flags| fields(&s.drv(format!("report --list --json {flags}")).ok().json(), &["verdict"]);
    assert_eq!(verdicts("a"), ["failed", "failed", "succeeded"]);
    assert_eq!(verdicts("a -f derivations"), ["failed", "succeeded"]);
    assert_eq!(verdicts("a --set code=0"), ["succeeded"]);
    assert_eq!(verdicts("--set code=1"), ["failed"]);
    s.drv("report a --set code=2").fails().says("no run of `a`");
}

#[test]
fn cache_hits_are_counted() {
    let (s, other) = (Space::new(), Space::new());
    [&s, &other].iter().for_each(|space| space.recipe(build("a", "echo a > $out/a", "")));
    let (key, cache) = (s.drv("key generate ci --out key").ok().stdout, s.path("cache"));
    s.drv(format!("push a --key key --to file://{}", cache.display())).ok();
    other.drv(format!("realise a --cache file://{} --trust {}", cache.display(), key.trim())).ok();
    assert_has(&other.drv("report -o -").ok().stdout, "<dt>Cache hits</dt><dd>1</dd>");
}

/// A failed run of `more` steps beside one with markup in its name, its file's name, its change and its log.
fn run_with_markup(more: usize) -> Space {
    let s = Space::new();
    s.recipe("");
    let merges = (0..more).map(|n| {
        let from = if n < 20 { "'first'".into() } else { format!("'m{}', 'm{}'", n - 20, n * 7 % (n - 10)) };
        format!("[merge.m{n}]\nfrom = [{from}]\nexclude = ['{n}']\n")
    });
    let deps: Vec<_> = (0..more).map(|n| format!("m{n}")).collect();
    let steps = [build("first", "touch $out/x", ""), build(MARKUP, "true", &format!("deps = {deps:?}"))];
    let file = "derivations/<img src=x>.toml";
    s.write(file, steps.into_iter().chain(merges).collect::<String>());
    s.drv("realise").arg(MARKUP).ok();
    edit(&s, file, "true", "echo '</pre><script>document.title = 1</script><img src=x>'; false");
    s.drv("realise").arg(MARKUP).fails();
    s.drv("report").ok();
    s
}

#[test]
fn markup_stays_text_and_nothing_is_loaded() {
    let page = run_with_markup(0).read("report.html");
    assert_has(&page, "&#60;/pre&#62;&#60;script&#62;");
    for forbidden in ["<img", "<script", "<link", "url(", "@import"] {
        assert!(!page.contains(forbidden), "{forbidden}");
    }
    assert_eq!(page.matches("href=").count(), page.matches("href=\"#").count());
}

#[test]
#[ignore = "needs chromium"]
fn chromium_shows_a_thousand_steps() {
    let s = run_with_markup(997);
    let chromium = format!(
        "chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
         --disable-component-update --disable-sync --user-data-dir=profile {}",
        if is_root() { "--no-sandbox" } else { "" }
    );
    let dom = sh(s.dir(), &format!("{chromium} --screenshot=page.png --dump-dom \"file://$PWD/report.html#s500\""));
    assert_has(
        &dom,
        &format!("<title>{} failed", MARKUP.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")),
    );
    // The link has opened its step.
    let counts = ["<details", "<rect", "open=\"\"", "<img", "<script"].map(|tag| dom.matches(tag).count());
    assert_eq!(counts, [1000, 1000, 1, 0, 0]);
    // A blank picture would compress to less.
    assert!(std::fs::metadata(s.path("page.png")).unwrap().len() > 10_000);
}
