//! `drv graph` in each format.

use super::*;

#[test]
fn the_tree_gives_each_steps_state() {
    let s = Space::new();
    s.recipe(
        [
            build("base", "echo 1 > $out/base", ""),
            build("left", "echo 2 > $out/left", "deps = ['base']"),
            build("top", "echo 3 > $out/top", "deps = ['base', 'left']"),
        ]
        .concat(),
    );
    s.drv("realise top").ok();
    edit_recipe(&s, "echo 2", "echo 4");
    insta::assert_snapshot!(s.drv("graph").ok().stdout, @"");
    assert_eq!(s.drv("graph top --depth 0").ok().stdout, "top (build, may be spared)\n");
    let steps = fields(&s.drv("graph left --json").ok().json(), &["name", "state"]);
    assert_eq!(steps, ["host present", "base present", "left will-run"]);
}

fn with_markup() -> Space {
    let s = Space::new();
    s.recipe(build(MARKUP, "true", ""));
    s
}

#[test]
fn markup_stays_text() {
    let s = with_markup();
    insta::assert_snapshot!(s.drv("graph --format dot").ok().stdout, @"");
    insta::assert_snapshot!(s.drv("graph --format mermaid").ok().stdout, @"");
}

#[test]
#[ignore = "needs graphviz"]
fn graphviz_draws_a_name_as_it_is() {
    let s = with_markup();
    s.write("graph.dot", s.drv("graph --format dot").ok().stdout);
    let drawn: Value = serde_json::from_str(&sh(s.dir(), "dot -Tjson graph.dot")).unwrap();
    assert!(fields(&drawn["objects"][1]["_ldraw_"], &["text"]).contains(&MARKUP.into()), "{drawn:#}");
}
