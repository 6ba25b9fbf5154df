//! Spells C++, Rust, OCaml and D symbols as perf does.

mod dlang;
mod ocaml;

use std::borrow::Cow;
use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, ParseOptions};

use super::mangled::Mangled;
use dlang::dlang;
use ocaml::ocaml;

/// Substitutions let a short symbol expand without bound.
pub(super) const MAX_LEN: usize = 64 << 10;
const MAX_DEPTH: u32 = 256;

/// C++ and D without parameters, Rust without its hash, and OCaml. Any other name is returned as it is.
pub fn demangle(symbol: &[u8]) -> Cow<'_, [u8]> {
    let spelled = match symbol {
        [b'_', b'D', ..] => spell_any(symbol, dlang),
        [b'c', b'a', b'm', b'l', ..] => spell_any(symbol, ocaml),
        _ => spell(symbol, |name| rust(name).or_else(|| cpp(name))),
    };
    spelled.map_or(symbol.into(), |name| name.into_bytes().into())
}

/// [`demangle`] for C++ alone.
pub(super) fn demangle_cpp(symbol: &[u8]) -> Option<String> {
    spell(symbol, |name| (!is_rust(name)).then(|| cpp(name))?)
}

/// A C++ function with its parameters and qualifiers.
pub(super) fn with_parameters(symbol: &[u8]) -> Option<String> {
    spell(symbol, |name| {
        let (mut name, parts) = (Cow::from(name), Mangled::new(name.as_bytes()));
        // The library takes the first parameter of such a constructor for a return type.
        if let Some((_, parameters)) = parts.signature.filter(|_| parts.is_constructor_template) {
            let end = name.find('.').unwrap_or(name.len());
            let (start, rest) = name.split_at_checked(end.checked_sub(parameters.len())?)?;
            name = format!("{start}v{rest}").into();
        }
        let (text, is_whole) = cpp_text(&name, DemangleOptions::new())?;
        // It also leaves the punctuation of an empty pack.
        let leftovers = [(", &&)", ")"), ("(&&)", "()"), (", )", ")")];
        is_whole.then(|| {
            leftovers
                .iter()
                .fold(text, |text, (from, to)| text.replace(from, to))
        })
    })
}

fn spell(symbol: &[u8], language: impl FnOnce(&str) -> Option<String>) -> Option<String> {
    matches!(symbol, [b'_', b'Z' | b'R', ..]).then(|| spell_any(symbol, language))?
}

fn spell_any(symbol: &[u8], language: impl FnOnce(&str) -> Option<String>) -> Option<String> {
    // A version or `@plt` is no part of the mangling.
    let symbol = str::from_utf8(symbol).ok()?;
    let (name, suffix) = symbol.split_at(symbol.find('@').unwrap_or(symbol.len()));
    Some(language(name)? + suffix)
}

fn is_rust(symbol: &str) -> bool {
    // But for the hash at its end, a legacy symbol is also valid C++.
    let is_hash = |(at, _): (usize, &str)| {
        let hash = symbol.as_bytes().get(at + 3..at + 20);
        matches!(hash, Some([digits @ .., b'E']) if digits.iter().all(u8::is_ascii_hexdigit))
    };
    symbol.starts_with("_R") || symbol.rmatch_indices("17h").any(is_hash)
}

fn rust(symbol: &str) -> Option<String> {
    if !is_rust(symbol) {
        return None;
    }
    let mut text = Bounded::default();
    write!(text, "{:#}", rustc_demangle::try_demangle(symbol).ok()?).ok()?;
    Some(text.0)
}

fn cpp(symbol: &str) -> Option<String> {
    let (mut name, is_whole) = cpp_text(symbol, DemangleOptions::new().no_params())?;
    // Qualifiers go with the parameters.
    for end in [" &&", " &", " const"] {
        name.truncate(name.strip_suffix(end).unwrap_or(&name).len());
    }
    // The library cannot read every template's signature, but that is not shown anyway.
    (is_whole || name.ends_with('>')).then_some(name)
}

/// The text, and whether all of the symbol was understood.
fn cpp_text(symbol: &str, style: DemangleOptions) -> Option<(String, bool)> {
    // Parts and clones such as `.cold` and `.isra.0` take their function's name.
    let symbol = symbol.split('.').next()?;
    let options = ParseOptions::default().recursion_limit(MAX_DEPTH);
    let (parsed, tail) =
        cpp_demangle::Symbol::with_tail_and_options(symbol.as_bytes(), &options).ok()?;
    let style = style.no_return_type().recursion_limit(MAX_DEPTH);
    let mut text = Bounded::default();
    parsed.structured_demangle(&mut text, &style).ok()?;
    // An empty pack leaves no comma.
    let name = text.0.replace(", >", ">");
    Some((with_literal_suffixes(&name), tail.is_empty()))
}

/// Turns `(unsigned long)64` into `64ul`.
pub(super) fn with_literal_suffixes(name: &str) -> String {
    const SUFFIXES: [(&str, &str); 5] = [
        ("unsigned int)", "u"),
        ("long)", "l"),
        ("unsigned long)", "ul"),
        ("long long)", "ll"),
        ("unsigned long long)", "ull"),
    ];
    let mut parts = name.split('(');
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let literal = SUFFIXES.iter().find_map(|(cast, suffix)| {
            let value = part.strip_prefix(cast)?;
            let rest = value.trim_start_matches(|c: char| c == '-' || c.is_ascii_digit());
            let digits = &value[..value.len() - rest.len()];
            (!digits.is_empty()).then_some([digits, suffix, rest])
        });
        text.extend(literal.unwrap_or(["(", part, ""]));
    }
    text
}

#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_LEN {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mangled_names_change() {
        for (symbol, spelled) in [
            ("f", "f"),
            ("Ss", "Ss"),
            ("RNvC1a1b", "RNvC1a1b"),
            ("_Zebra", "_Zebra"),
            ("leaf.cold", "leaf.cold"),
            ("_Z4leafi.isra.0", "leaf"),
            ("_Znwm@plt", "operator new@plt"),
            ("_ZNK3Box3getEv", "Box::get"),
            ("_Z1fIiJEEvv", "f<int>"),
            ("_ZNO3Box3getEv", "Box::get"),
            ("_ZN3BoxILm64ELln1EE3getEv", "Box<64ul, -1l>::get"),
            ("_Z1fIcEN1AIXsrSt1BIT_E1vEE1tEv", "f<char>"),
            ("_Z3maxIiET_S0_S0_", "max<int>"),
            ("_ZN12_GLOBAL__N_14workEv", "(anonymous namespace)::work"),
            ("_ZN12_GLOBAL__N_15tableE", "(anonymous namespace)::table"),
            (
                "_ZN4core3fmt5write17h0123456789abcdefE.llvm.42",
                "core::fmt::write",
            ),
            ("camlWork__leaf_12", "Work.leaf_12"),
            ("camlStdlib__List.map_334", "Stdlib.List.map_334"),
            ("camlStdlib__$40_191", "Stdlib.@_191"),
            ("caml_alloc__small", "caml_alloc__small"),
            ("_DYNAMIC", "_DYNAMIC"),
            ("_Dmain", "D main"),
            ("_D4work4leafFZv.cold", "work.leaf"),
            ("_D4work3Box6__ctorMFiZCQvQs", "work.Box.this"),
            ("_D4work5outerFAyaZ5innerMFNaZi", "work.outer.inner"),
            ("_D4work__T3maxTiVii3ZQlFiiZi", "work.max!(...).max"),
            ("_D4work4lea", "_D4work4lea"),
            ("_RNvCs15kBYyAo9fc_7mycrate7example", "mycrate::example"),
        ] {
            assert_eq!(
                String::from_utf8_lossy(&demangle(symbol.as_bytes())),
                spelled
            );
        }
    }

    #[test]
    fn parameters_come_with_qualifiers_and_before_a_suffix() {
        for (symbol, spelled) in [
            ("_ZNKR3Box3getEi.cold", "Box::get(int) const &"),
            ("_Znwm@plt", "operator new(unsigned long)@plt"),
            ("_Z3maxIiET_S0_S0_", "max<int>(int, int)"),
            ("_ZN3BoxC2IiEET_l.isra.0", "Box::Box<int>(int, long)"),
            ("_Z1fIJEEviDpOT_", "f<>(int)"),
        ] {
            assert_eq!(with_parameters(symbol.as_bytes()).unwrap(), spelled);
        }
    }

    #[test]
    fn names_that_explode_stay_mangled() {
        let doubling: String = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
            .chars()
            .map(|n| format!("S_IS{n}_S{n}_E"))
            .collect();
        let bomb = format!("_Z1fIS_IiiE{doubling}Evv");
        let deep = format!("_Z1fI{}iEvv", "P".repeat(50_000));
        for symbol in [bomb, deep] {
            assert!(demangle(symbol.as_bytes()) == symbol.as_bytes());
        }
    }
}
