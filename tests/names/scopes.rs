//! Different functions have different names, and a function has one name whether inlined or not.

use std::collections::BTreeSet;

use super::lookup::*;
use crate::support::*;

/// What `scopes.cc` holds, but for lambdas, which each compiler numbers in its own way.
const FUNCTIONS: [&str; 12] = [
    "app::(anonymous namespace)::Parser::run",
    "app::(anonymous namespace)::Parser::Inner::run",
    "app::(anonymous namespace)::Writer::run",
    "app::(anonymous namespace)::Parser::get()",
    "app::(anonymous namespace)::Parser::get() const",
    "app::(anonymous namespace)::Parser::later",
    "app::(anonymous namespace)::Parser::visit<char const*>",
    "app::score(int)",
    "app::score(char const* const*, Point)",
    "app::shared(int)",
    "app::shared(long)",
    "host(int)::Local::run",
];

/// The names of all of `./app`'s functions, inlined or not, that start with one of `starts`.
fn functions(scratch: &Scratch, starts: &[&str]) -> BTreeSet<String> {
    let size = scratch.path("app").metadata().unwrap().len();
    let resolver = resolver(scratch, Default::default());
    let resolved = resolver.resolve(&key_of(scratch, "app"), &places(0..size), FULL);
    let names = resolved.symbols.iter().map(|it| it.name.to_string());
    names
        .filter(|name| starts.iter().any(|start| name.starts_with(start)))
        .collect()
}

#[test]
#[ignore = "needs g++, clang and dwz"]
fn inlined_cpp_functions_have_the_names_of_their_symbols() {
    for (compiler, then) in [
        ("g++", ""),
        ("g++ -gdwarf-4", ""),
        ("g++ -gsplit-dwarf", ""),
        ("g++ -fdebug-types-section", ""),
        ("g++ -flto", ""),
        ("g++", "cp app twin; dwz -m common app twin"),
        ("clang++", ""),
    ] {
        let [called, inlined] = ["-g0", "-g -DINLINE"].map(|how| {
            let scratch = Scratch::new();
            let then = if how == "-g0" { "" } else { then };
            scratch.ok(&format!(
                "{compiler} -O1 {how} -o app $PROGRAMS/scopes.cc; {then}"
            ));
            functions(&scratch, &["app::", "host"])
        });
        assert_eq!(inlined, called, "{compiler} {then}");
        for name in FUNCTIONS {
            assert!(called.contains(name), "{compiler}: {name}: {called:#?}");
        }
        let is_lambda = |it: &&String| it.starts_with("host(int)::") && it.contains("operator()");
        assert_eq!(called.iter().filter(is_lambda).count(), 4, "{called:#?}");
    }
}

/// The names are mangled by hand, so that this needs no C++ compiler.
#[test]
fn overloads_show_their_parameters_whether_sampled_or_not() {
    let scratch = Scratch::new();
    let report = |other: &str| {
        scratch.write("other.c", format!("void {other}(void) {{}}"));
        scratch.build_spin("-Dleaf=_Z5scorei -Dmid=_Z5alonel other.c");
        scratch.ok("reperf record -q -g ./spin 60; reperf export --format folded")
    };
    assert!(report("_Z5otherl").contains(";main;alone;score "));
    assert!(report("_Z5scorel").contains(";main;alone;score(int) "));
    for name in ["score", "score(int)"] {
        let rows = scratch.ok(&format!("reperf report -g none -S '{name}'"));
        assert!(rows.contains("[.] score(int)"), "{name}: {rows}");
        scratch.ok(&format!("reperf annotate '{name}'"));
    }
    assert!(rows(&scratch.ok("reperf report -S 'score(long)'")).is_empty());
    // The build that adds an overload does not rename the function.
    let compared = rows(&scratch.ok("reperf diff -c delta -t , -S score -s symbol"));
    assert!(
        matches!(&compared[..], [.., only] if only.ends_with("score(int)"))
            && compared.iter().filter(|row| row.contains("score")).count() == 1,
        "{compared:?}"
    );
}

#[test]
fn rust_closures_are_numbered_within_their_function() {
    let scratch = Scratch::new();
    scratch.write(
        "app.rs",
        "use std::hint::black_box;
         #[inline(never)] fn host() {
             let (inlined, called) = (|| black_box(1), || black_box(2));
             inlined();
             black_box(&called as &dyn Fn() -> i32)();
         }
         fn main() { host() }",
    );
    for flags in ["", "-Csymbol-mangling-version=v0"] {
        scratch.ok(&format!("rustc -O -g -Cprefer-dynamic {flags} app.rs"));
        let names = functions(&scratch, &["app::host::"]);
        assert!(
            names.len() == 2 && names.contains("app::host::{closure#1}"),
            "{flags}: {names:?}"
        );
    }
}
