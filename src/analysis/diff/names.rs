//! The part of a function's name that stays the same from build to build.

use std::borrow::Cow;

use bstr::ByteSlice;

use crate::symbols::demangle;

/// What GCC and LLVM append, after a dot, to the parts and copies that they make of a function.
const CLONE_MARKS: [&str; 11] = [
    "isra",
    "constprop",
    "part",
    "cold",
    "llvm",
    "lto_priv",
    "localalias",
    "__uniq",
    "__part",
    "specialized",
    "argprom",
];
/// V8 follows these with a mark for the compiler tier, which depends on timing.
const V8_PREFIXES: [&str; 3] = ["JS:", "LazyCompile:", "Function:"];

/// A name without mangling, Rust's hash, a compiler's clone suffixes or V8's tier.
pub fn stable_name(name: &[u8]) -> Cow<'_, [u8]> {
    for prefix in V8_PREFIXES {
        if let Some([b'*' | b'~' | b'^' | b'+', rest @ ..]) = name.strip_prefix(prefix.as_bytes()) {
            return [prefix.as_bytes(), rest].concat().into();
        }
    }
    match demangle(name) {
        Cow::Borrowed(name) => without_hash(without_clone_marks(name)).into(),
        spelled => spelled,
    }
}

/// Numbers go only after a mark, since Go's `main.run.func1.2` is a function of its own.
fn without_clone_marks(name: &[u8]) -> &[u8] {
    let (mut kept, mut rest) = (name, name);
    while let Some((head @ [_, ..], word)) = rest.rsplit_once_str(".") {
        if CLONE_MARKS.iter().any(|mark| mark.as_bytes() == word) {
            // Go's `main.part` is a function too; compilers number all marks but these.
            let is_numbered = rest.len() < kept.len();
            if !is_numbered && !matches!(word, b"cold" | b"localalias" | b"argprom") {
                break;
            }
            kept = head;
        } else if word.is_empty() || !word.iter().all(u8::is_ascii_digit) {
            break;
        }
        rest = head;
    }
    kept
}

fn without_hash(name: &[u8]) -> &[u8] {
    match name.rsplit_once_str("::h") {
        Some((path, hash)) if hash.len() == 16 && hash.iter().all(u8::is_ascii_hexdigit) => path,
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_rebuild_changes_is_dropped() {
        for (name, stable) in [
            ("parse.isra.0", "parse"),
            ("parse.constprop.12.isra.3.cold", "parse"),
            ("parse.llvm.8812345678", "parse"),
            ("parse.cold.1", "parse"),
            ("app::run::h0123456789abcdef", "app::run"),
            ("_ZN3app3run17h0123456789abcdefE.llvm.7", "app::run"),
            ("JS:*fib /app/a.js:1:2", "JS:fib /app/a.js:1:2"),
            ("app::hash", "app::hash"),
            ("main.run.func1.2", "main.run.func1.2"),
            ("main.part", "main.part"),
            ("runtime.init.0", "runtime.init.0"),
            (".cold", ".cold"),
        ] {
            assert_eq!(stable_name(name.as_bytes()).as_bstr(), stable, "{name}");
        }
    }
}
