//! Tests of `before` and `after`, and of what the built-in templates mend with them.

use fs_err as fs;

use super::*;

#[test]
fn before_and_after_share_the_scripts_shell_and_a_templates_go_outside() {
    let s = Space::new();
    s.recipe(
        r#"
        [template.outer]
        template = "sh"
        before = "order=outer"
        after = 'echo $order outer > $out/order'
        script = 'order="$order script" # a comment with no newline'

        [template.inner]
        template = "outer"
        before = 'order="$order inner"'
        after = 'order="$order inner"'

        [build.it]
        template = "inner"
        before = 'order="$order own"; false && echo "this is no failure"'
        after = 'order="$order own"'
        "#,
    );
    s.drv("realise it").ok();
    assert_eq!(s.read("result/order"), "outer inner own script own inner outer\n");
}

#[test]
fn after_does_not_hide_the_failure_of_the_scripts_last_command() {
    for script in ["(exit 7) && true", "set +e; (exit 7)"] {
        let s = Space::new();
        s.recipe(format!("[build.it]\ntemplate = 'sh'\nscript = '{script}'\nafter = 'true'"));
        s.drv("realise it").fails().says("status 7");
    }
}

#[test]
fn before_and_after_change_the_id_unless_they_are_empty() {
    let s = Space::new();
    let id = |keys: &str| {
        s.recipe(format!("[build.it]\ntemplate = 'sh'\nscript = 'true'\n{keys}"));
        ids(&s, "")["it"].clone()
    };
    assert_eq!(id("before = ''\nafter = ' '"), id(""));
    assert_ne!(id("before = 'ls'"), id(""));
    assert_ne!(id("after = 'ls'"), id(""));
    assert_ne!(id("before = 'ls'"), id("after = 'ls'"));
}

#[test]
fn the_built_in_templates_make_links_and_pkg_config_files_relative() {
    let s = Space::new();
    s.recipe(
        r#"
        [import.builtin]
        builtin = true

        [build.it]
        template = "builtin/relocatable"
        toolchain = "host"
        script = '''
        cd $out
        mkdir -p "lib/a b/pkgconfig" lib/pkgconfig
        echo "prefix=$prefix -I$out/include -L$prefix/lib $prefix-other" > "lib/a b/pkgconfig/a.pc"
        ln -s "../a b/pkgconfig/a.pc" lib/pkgconfig/a.pc
        echo text > lib/file
        ln -s $out/lib/file "lib/a b/by-out"
        ln -s $prefix/lib/file by-prefix
        ln -s $prefix/lib lib64
        ln -s $prefix top
        ln -s $prefix-other/file elsewhere
        '''
        "#,
    );
    let object = s.drv("realise it").ok().path();
    for (link, target) in [
        ("lib/a b/by-out", "../../lib/file"),
        ("by-prefix", "lib/file"),
        ("lib64", "lib"),
        ("top", "."),
        ("elsewhere", "/opt/rocm-other/file"),
    ] {
        assert_eq!(fs::read_link(object.join(link)).unwrap().to_str(), Some(target));
    }
    for (file, top) in
        [("lib/a b/pkgconfig/a.pc", "${pcfiledir}/../../.."), ("lib/pkgconfig/a.pc", "${pcfiledir}/../..")]
    {
        let expected = format!("prefix={top} -I{top}/include -L{top}/lib /opt/rocm-other\n");
        assert_eq!(fs::read_to_string(object.join(file)).unwrap(), expected);
    }
}
