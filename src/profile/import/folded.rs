//! Folded stacks: on each line the frames from the root, with semicolons between, and a number.

use bstr::ByteSlice;
use rustc_hash::FxHashMap;

use super::ImportError;
use super::builder::{Builder, mode};
use crate::model::{Address, FunctionKind, Location, LocationId, Profile, Unit, Weight};
use crate::session::Objects;

/// The file does not say what its numbers count.
const EVENT: &str = "count";

/// The lines that are neither blank nor comments, each with its number.
fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let lines = text.lines().flat_map(|line| line.split_str("\r"));
    let lines = (1..).zip(lines.map(<[u8]>::trim_ascii_end));
    lines.filter(|(_, line)| !matches!(line, [] | [b'#'] | [b'#', b' ' | b'#', ..]))
}

/// What precedes the last word, and that word, if it is a decimal number.
fn split_number(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (stack, number) = line.split_at(line.rfind_byteset(" \t")? + 1);
    let is_number =
        number.first()?.is_ascii_digit() && number.find_not_byteset("0123456789.").is_none();
    is_number.then_some((stack.trim_ascii(), number))
}

pub fn starts(head: &[u8]) -> bool {
    !head.contains(&0)
        && lines(head)
            .next()
            .is_some_and(|(_, line)| split_number(line).is_some())
}

fn count(number: &[u8]) -> Result<u64, &'static str> {
    let (whole, fraction) = number.split_once_str(".").unwrap_or((number, b""));
    if fraction.iter().any(|&digit| digit != b'0') {
        return Err("its number has a fraction; multiply all the numbers so that they are whole");
    }
    let count = whole.to_str_lossy().parse();
    count.or(Err("its number is above 2^64; divide all the numbers"))
}

pub fn read(text: &[u8], mut builder: Builder) -> Result<Profile, ImportError> {
    let has_two = |(_, line)| {
        split_number(line)
            .and_then(|it| split_number(it.0))
            .is_some()
    };
    if lines(text).nth(1).is_some() && lines(text).all(has_two) {
        return Err(ImportError::TwoCounts);
    }
    builder.source.lacks_sample_counts = true;
    let (mut known, mut stack) = (FxHashMap::default(), Vec::new());
    for (line_number, line) in lines(text) {
        let parts =
            split_number(line).ok_or("write frames, a space and a number, as in 'main;parse 12'");
        let parts = parts.and_then(|(frames, number)| Ok((frames, count(number)?)));
        let (frames, period) = parts.map_err(|why| ImportError::BadLine(line_number, why))?;
        let frames = frames.strip_suffix(b";").unwrap_or(frames);
        stack.clear();
        for name in frames
            .rsplit(|&byte| byte == b';')
            .filter(|_| !frames.is_empty())
        {
            stack.push(
                *known
                    .entry(name)
                    .or_insert_with(|| location(&mut builder, name)),
            );
        }
        if period > 0 {
            builder.add(&stack, Weight { samples: 1, period }, |_| None);
        }
    }
    Ok(builder.finish(EVENT.into(), Unit::Count, Vec::new()))
}

fn location(builder: &mut Builder, name: &[u8]) -> LocationId {
    Builder::marker(name).unwrap_or_else(|| {
        // Collapsers mark the kernel's frames so.
        let address = Address::new(Objects::UNKNOWN, 0, mode(name.ends_with(b"_[k]")));
        let name = if name.is_empty() { b"[unknown]" } else { name };
        let function = builder.function(&address, FunctionKind::Named, name);
        (builder.code).add_location(Location::Named(address), [(function, None)])
    })
}
