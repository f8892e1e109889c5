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
    insta::assert_snapshot!(s.drv("graph").ok().stdout, @"
    top (build, may run)
    ├── host (path, present)
    ├── base (build, present)
    │   └── host (path, present)
    └── left (build, will run)
        ├── host (path, present)
        └── base (build, present) …
    ");
    assert_eq!(s.drv("graph top --depth 0").ok().stdout, "top (build, may run)\n");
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
    insta::assert_snapshot!(s.drv("graph --format dot").ok().stdout, @r##"
    digraph drv {
      rankdir=LR;
      node [shape=box, style="rounded,filled", fontname=sans];
      n0 [label="host\npath, will run", fillcolor="#ffd9a0"];
      n1 [label="<img/src>&amp;lt;\"]|`x`*y*[z](u)\\N#35;\nbuild, may run", fillcolor="#fff4cc"];
      n0 -> n1;
    }
    "##);
    insta::assert_snapshot!(s.drv("graph --format mermaid").ok().stdout, @r##"
    flowchart LR
      n0("host<br>path, will run")
      style n0 fill:#ffd9a0,color:#000
      n1("#60;img/src#62;#38;lt#59;#34;#93;#124;#96;x#96;#42;y#42;#91;z#93;#40;u#41;#92;N#35;35#59;<br>build, may run")
      style n1 fill:#fff4cc,color:#000
      n0 --> n1
    "##);
}

#[test]
#[ignore = "needs graphviz"]
fn graphviz_draws_a_name_as_it_is() {
    let s = with_markup();
    s.write("graph.dot", s.drv("graph --format dot").ok().stdout);
    let drawn: Value = serde_json::from_str(&sh(s.dir(), "dot -Tjson graph.dot")).unwrap();
    assert!(fields(&drawn["objects"][1]["_ldraw_"], &["text"]).contains(&MARKUP.into()), "{drawn:#}");
}
