//! Turns types as GCC writes them in names into types as they are demangled.

use std::borrow::Cow;

const MAX_DEPTH: usize = 64;

/// A class that a text may speak of: its name without scopes as GCC writes it, which a lambda
/// lacks, and its whole name as it is demangled.
pub(super) type Class<'a> = (Option<&'a str>, String);

pub(super) fn builtin(name: &str) -> &str {
    match name {
        "short int" => "short",
        "short unsigned int" => "unsigned short",
        "long int" => "long",
        "long unsigned int" => "unsigned long",
        "long long int" => "long long",
        "long long unsigned int" => "unsigned long long",
        "__int128 unsigned" => "unsigned __int128",
        "decltype(nullptr)" => "std::nullptr_t",
        "typedef __va_list_tag __va_list_tag" => "__va_list_tag",
        other => other,
    }
}

/// Symbols have short forms for these classes.
pub(super) fn abbreviated(name: String) -> String {
    let short = match name.strip_suffix("<char, std::char_traits<char> >") {
        Some("std::basic_istream") => "std::istream",
        Some("std::basic_ostream") => "std::ostream",
        Some("std::basic_iostream") => "std::iostream",
        _ if name == "std::basic_string<char, std::char_traits<char>, std::allocator<char> >" => {
            "std::string"
        }
        _ => return name,
    };
    short.into()
}

pub(super) fn with_arguments(template: &str, arguments: &[String]) -> String {
    let list = arguments.join(", ");
    let before = if template.ends_with('<') { " " } else { "" };
    let after = if list.ends_with('>') { " " } else { "" };
    format!("{template}{before}<{list}{after}>")
}

/// Where the bracket is that the last character of `text` closes.
fn opening(text: &str) -> Option<usize> {
    let mut depth = 0;
    text.bytes().rposition(|byte| {
        depth += nesting(byte);
        depth >= 0
    })
}

fn nesting(byte: u8) -> isize {
    isize::from(b"<(".contains(&byte)) - isize::from(b">)".contains(&byte))
}

/// The parts of `text` between the `separator`s that are in no brackets.
fn split<'t>(text: &'t str, separator: &str) -> Vec<&'t str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, byte) in text.bytes().enumerate() {
        depth += nesting(byte);
        if depth == 0 && at >= start && text.as_bytes()[at..].starts_with(separator.as_bytes()) {
            parts.push(text[start..at].trim());
            start = at + separator.len();
        }
    }
    parts.extend(Some(text[start..].trim()).filter(|last| !last.is_empty()));
    parts
}

/// `map` and `[int, long]` from `map<int, long>`. `None` if `name` is no instance of a template.
pub(super) fn split_arguments(name: &str) -> Option<(&str, Vec<&str>)> {
    let inner = name.strip_suffix('>')?;
    let (template, list) = inner.split_at_checked(opening(name)?)?;
    let is_template = !matches!(template, "" | "~" | "operator");
    let list = list.strip_prefix('<').filter(|_| is_template)?;
    Some((template.trim_end(), split(list, ",")))
}

/// What is not understood stays as it is.
pub(super) fn respell(text: &str, classes: &[Class]) -> String {
    Respeller { classes }.argument(text, 0).into_owned()
}

struct Respeller<'c> {
    classes: &'c [Class<'c>],
}

impl Respeller<'_> {
    fn list(&self, texts: Vec<&str>, depth: usize) -> Vec<String> {
        let spell = |text| self.argument(text, depth + 1).into_owned();
        texts.into_iter().map(spell).collect()
    }

    fn argument<'t>(&self, text: &'t str, depth: usize) -> Cow<'t, str> {
        if depth > MAX_DEPTH {
            return text.into();
        }
        let inner = |text: &str| self.argument(text.trim_end(), depth + 1).into_owned();
        for end in ["&", "*", " const", " volatile"] {
            if let Some(rest) = text.strip_suffix(end) {
                return (inner(rest) + end).into();
            }
        }
        // A function, or a pointer to one.
        if let Some(start) = text.ends_with(')').then(|| opening(text)).flatten() {
            let parameters = self.list(split(&text[start + 1..text.len() - 1], ","), depth);
            let (result, pointer) = match text[..start].strip_suffix("(*)") {
                Some(result) => (result, "(*)"),
                None => (&text[..start], ""),
            };
            return format!("{} {pointer}({})", inner(result), parameters.join(", ")).into();
        }
        for qualifier in ["const volatile", "const", "volatile"] {
            if let Some(rest) = text
                .strip_prefix(qualifier)
                .and_then(|it| it.strip_prefix(' '))
            {
                return format!("{} {qualifier}", inner(rest)).into();
            }
        }
        self.qualified_name(text, depth).into()
    }

    fn qualified_name(&self, text: &str, depth: usize) -> String {
        let parts = split(text, "::");
        if let Some(whole) = self.class_named(&parts) {
            return whole.into();
        }
        let part = |part: &&str| match (*part, split_arguments(part)) {
            ("<unnamed>" | "{anonymous}", _) => "(anonymous namespace)".into(),
            (_, Some((template, texts))) => with_arguments(template, &self.list(texts, depth)),
            (part, None) => builtin(part).into(),
        };
        abbreviated(Vec::from_iter(parts.iter().map(part)).join("::"))
    }

    /// The one class that a name can mean, if its text alone does not give the demangled one.
    fn class_named(&self, parts: &[&str]) -> Option<&str> {
        let last = *parts.last()?;
        let is_inexact = parts
            .iter()
            .any(|it| it.ends_with(['>', ')']) && !it.starts_with('('));
        let name = (!last.starts_with("<lambda")).then_some(last);
        let mut named = self
            .classes
            .iter()
            .filter(|class| is_inexact && class.0 == name);
        let (_, whole) = named.next()?;
        named.all(|other| other.1 == *whole).then_some(whole)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gccs_types_become_the_demanglers() {
        for (text, spelled) in [
            (
                "const long unsigned int* const&",
                "unsigned long const* const&",
            ),
            (
                "a::B<const char*, C<short int> >",
                "a::B<char const*, C<short> >",
            ),
            (
                "void(const {anonymous}::R&, int)",
                "void ((anonymous namespace)::R const&, int)",
            ),
            ("int (*)(long int)", "int (*)(long)"),
            ("f(int)::<lambda()>&", "f(int)::{lambda()#2}&"),
        ] {
            assert_eq!(
                respell(text, &[(None, "f(int)::{lambda()#2}".into())]),
                spelled
            );
        }
    }

    #[test]
    fn the_brackets_of_operators_hold_no_arguments() {
        for name in [
            "operator>",
            "operator>>",
            "operator->",
            "operator<=>",
            "~<lambda>",
        ] {
            assert_eq!(split_arguments(name), None, "{name}");
        }
        assert_eq!(
            split_arguments("operator< <int>"),
            Some(("operator<", vec!["int"]))
        );
    }

    proptest::proptest! {
        #[test]
        fn any_text_can_be_respelled(text in "(const |[<>(),:*&é ]|a){0,30}") {
            respell(&text, &[]);
        }
    }
}
