//! `choices`, which refuses a parameter's value before anything is built.

use super::*;

const RECIPE: &str = r#"
    params.targets = ["a"]
    template.picky = { template = "sh", params = "targets", choices.targets = ["a", "b"] }
    build.base = { template = "sh", script = 'touch "$out/base"' }
    build.top = { template = "picky", deps = "base", script = 'echo "$targets" > "$out/targets"' }"#;

#[test]
fn a_word_outside_the_choices_is_refused_before_any_input_is_built() {
    let s = Space::new();
    s.recipe(RECIPE);
    let refused = s.drv("realise top --set targets=b,c,ab").fails();
    refused.says("`top` cannot be built with `c`, `ab` in `targets`").says("hint: the choices are a, b");
    s.drv("realise top --set targets=").fails().says("with an empty `targets`");

    let accepted = s.drv("realise top --set targets=b,a:fast --json").ok();
    assert!(accepted.built().contains(&"base".into()));
    assert_eq!(s.read("result/targets"), "b a:fast\n");
}

#[test]
fn choices_change_no_id_and_stop_no_other_build() {
    let s = Space::new();
    s.recipe(RECIPE);
    let with_choices = ids(&s, "--set targets=c");
    s.drv("realise base --set targets=c").ok();
    s.recipe(RECIPE.replace(r#", choices.targets = ["a", "b"]"#, ""));
    assert_eq!(ids(&s, "--set targets=c"), with_choices);
}

#[test]
fn choices_must_name_a_variable_and_a_word() {
    let s = Space::new();
    s.recipe(RECIPE.replace("choices.targets", "choices.target"));
    s.drv("list").fails().says("`target` is not in the `params` or `env` of `top`").says("did you mean `targets`?");
    s.recipe(RECIPE.replace(r#"["a", "b"]"#, "[]"));
    s.drv("list").fails().says("`targets` has no choices");
}
