//! Fits long C++ and Rust names into a width, giving up the least telling parts first.

use std::borrow::Cow;

use unicode_width::UnicodeWidthChar;

use crate::views::text::display_width;

/// Nested type arguments go first, then all of them, then outer namespaces, then the end.
pub fn shorten(name: &str, width: usize) -> Cow<'_, str> {
    if display_width(name) <= width {
        return name.into();
    }
    let fits = |text: &String| display_width(text) <= width;
    let name = &name.replace("{{closure}}", "{…}");
    let flat = without_arguments(name, 0);
    let shallow = without_paths(&without_arguments(name, 1), usize::MAX, 1);
    let by_paths = [(usize::MAX, usize::MAX), (usize::MAX, 1), (3, 1), (2, 1)];
    let mut shorter = by_paths
        .into_iter()
        .map(|(outer, inner)| without_paths(&flat, outer, inner));
    let found = Some(shallow).filter(fits).or_else(|| shorter.find(fits));
    found
        .unwrap_or_else(|| cut(&last_parts(&without_paths(&flat, 2, 1), width), width))
        .into()
}

/// Each character with the number of angle brackets around it. Those of `operator<` and `->` are
/// no brackets.
fn nested(name: &str) -> impl Iterator<Item = (usize, char, usize)> {
    let mut depth = 0;
    name.char_indices().map(move |(at, letter)| {
        let before = &name[..at];
        let is_operator = || {
            let symbols = before
                .bytes()
                .rev()
                .take(2)
                .take_while(|byte| b"<>=".contains(byte));
            before[..at - symbols.count()].ends_with("operator") || before.ends_with('-')
        };
        depth -= usize::from(letter == '>' && depth > 0 && !is_operator());
        let outside = depth;
        depth += usize::from(letter == '<' && !is_operator());
        (at, letter, outside)
    })
}

/// Keeps `kept` levels of type arguments. Rust's leading `<Type as Trait>` counts as no level.
fn without_arguments(name: &str, kept: usize) -> String {
    let (mut text, mut limit) = (String::new(), kept + usize::from(name.starts_with('<')));
    for (at, letter, depth) in nested(name) {
        if depth <= limit {
            text.push(letter);
        } else if !text.ends_with('…') {
            text.push('…');
        }
        if depth == 0 && at > 0 {
            limit = kept;
        }
    }
    text
}

/// Keeps the last `outer` parts of the name's own path, and the last `inner` of those in brackets.
/// A closure is part of its function.
fn without_paths(name: &str, outer: usize, inner: usize) -> String {
    let mut text = String::new();
    // Where each part of the present path begins in `text`, for each level of brackets.
    let mut paths: Vec<Vec<usize>> = Vec::new();
    let mut lost_outer = false;
    for (at, letter, depth) in nested(name) {
        paths.resize(depth + 1, vec![text.len()]);
        text.push(letter);
        let (starts, kept) = (&mut paths[depth], if depth == 0 { outer } else { inner });
        if text.ends_with("::") && !name[at + 1..].starts_with('{') {
            starts.push(text.len());
        } else if depth > 0 && " ,(&*[".contains(letter) && !text.ends_with("(anonymous ") {
            *starts = vec![text.len()];
        }
        if starts.len() > kept {
            let dropped = text.drain(starts[0]..starts[1]).as_str().len();
            starts.remove(0);
            starts.iter_mut().for_each(|start| *start -= dropped);
            lost_outer |= depth == 0;
        }
    }
    if lost_outer {
        format!("…{text}")
    } else {
        text
    }
}

/// Where even a type and its function do not fit, the function is what matters.
fn last_parts(name: &str, width: usize) -> String {
    let is_separator = |&(at, _, depth): &(usize, char, usize)| {
        depth == 0 && name[at..].starts_with("::") && !name[at..].starts_with("::{")
    };
    let Some((at, ..)) = nested(name).filter(is_separator).last() else {
        return name.into();
    };
    let (owner, function) = name.split_at(at);
    cut(owner, width.saturating_sub(display_width(function)).max(1)) + function
}

/// `name` without as many of its leading namespaces as keep it from fitting in `room` columns.
pub fn unqualified(name: &str, room: usize) -> &str {
    let (mut start, mut depth) = (0, 0i32);
    for (index, byte) in name.bytes().enumerate() {
        depth += i32::from(b"<([{".contains(&byte)) - i32::from(b">)]}".contains(&byte));
        // A closure says nothing without the function that it is in.
        let divides = matches!(name.as_bytes()[index..], [b':', b':', next, ..] if next != b'{');
        if depth == 0 && divides && name.len() - start > room {
            start = index + 2;
        }
    }
    &name[start..]
}

/// `text` in at most `width` columns.
pub fn cut(text: &str, width: usize) -> String {
    if display_width(text) <= width {
        return text.into();
    }
    let mut used = 0;
    let fits = |letter: &char| {
        used += letter.width().unwrap_or(0);
        used < width
    };
    text.chars()
        .take_while(fits)
        .chain((width > 0).then_some('…'))
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_function_and_its_type_go_last() {
        let cpp =
            "std::__detail::_Executor<std::pair<int, long>, std::allocator<char>, true>::_M_dfs";
        let rust = "<alloc::vec::Vec<app::token::Token> as core::ops::drop::Drop>::drop";
        for (name, width, short) in [
            (cpp, 99, cpp),
            (
                cpp,
                70,
                "std::__detail::_Executor<pair<…>, allocator<…>, true>::_M_dfs",
            ),
            (cpp, 40, "std::__detail::_Executor<…>::_M_dfs"),
            (cpp, 22, "…_Executor<…>::_M_dfs"),
            (cpp, 14, "…_Exe…::_M_dfs"),
            (
                "app::walk::Walk::visit::{{closure}}::{{closure}}",
                24,
                "…Walk::visit::{…}::{…}",
            ),
            (rust, 40, "<Vec<Token> as Drop>::drop"),
            (rust, 24, "<Vec<…> as Drop>::drop"),
            (
                "ns::Stream<char, traits>::operator<<",
                25,
                "ns::Stream<…>::operator<<",
            ),
            ("do_user_addr_fault", 10, "do_user_a…"),
        ] {
            assert_eq!(shorten(name, width), short);
        }
    }

    #[test]
    fn narrow_boxes_keep_the_end_of_a_path() {
        let label = |name, room| cut(unqualified(name, room), room);
        assert_eq!(label("app::Table::insert", 13), "Table::insert");
        assert_eq!(label("app::Table::insert", 4), "ins…");
        assert_eq!(label("std::sort<a::b>", 8), "sort<a:…");
        assert_eq!(label("app::run::{{closure}}", 6), "run::…");
    }

    proptest! {
        #[test]
        fn any_name_fits_any_width(name in "(operator|[<>:, (a界-]|::){0,40}", width in 0usize..40) {
            prop_assert!(display_width(&shorten(&name, width)) <= width);
        }
    }
}
