//! The values of record's options.

use std::time::Duration;

use rustix::param::page_size;

use crate::capture::recorder::{CommandLines, Switch};

const SIZE_UNITS: [(char, u64); 4] = [('B', 1), ('K', 1 << 10), ('M', 1 << 20), ('G', 1 << 30)];
const TIME_UNITS: [(char, u64); 4] = [('s', 1), ('m', 60), ('h', 3600), ('d', 86400)];
const CLOCKS: [([&str; 2], i32); 5] = [
    (["monotonic", "mono"], libc::CLOCK_MONOTONIC),
    (["monotonic_raw", "raw"], libc::CLOCK_MONOTONIC_RAW),
    (["realtime", "real"], libc::CLOCK_REALTIME),
    (["boottime", "boot"], libc::CLOCK_BOOTTIME),
    (["tai", "tai"], libc::CLOCK_TAI),
];
/// The most that the kernel maps.
const MAX_RING: u64 = 1 << 31;

fn with_unit(text: &str, units: [(char, u64); 4]) -> Option<u64> {
    let scaled = |(letter, factor): (char, u64)| {
        text.strip_suffix(letter)?
            .parse::<u64>()
            .ok()?
            .checked_mul(factor)
    };
    units
        .into_iter()
        .find_map(scaled)
        .filter(|&value| value > 0)
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    with_unit(&text.to_uppercase(), SIZE_UNITS).ok_or("write a size with B, K, M or G, as in 100M")
}

pub fn frequency(text: &str) -> Result<u64, &'static str> {
    match text.parse() {
        Ok(frequency @ 1..) => Ok(frequency),
        _ if text == "max" => Ok(u64::MAX),
        _ => Err("write a number of samples a second, or max"),
    }
}

/// In bytes, rounded up to a power of two.
pub fn ring_size(text: &str) -> Result<usize, &'static str> {
    let page = page_size() as u64;
    let pages = text
        .parse()
        .ok()
        .and_then(|pages: u64| pages.checked_mul(page));
    let bytes = pages
        .or(size(text).ok())
        .filter(|bytes| (1..=MAX_RING).contains(bytes));
    let bytes = bytes.ok_or("write a number of pages, or a size up to 2G with B, K, M or G")?;
    Ok(bytes.max(page).next_power_of_two() as usize)
}

pub fn clock(text: &str) -> Result<i32, &'static str> {
    let name = text.to_lowercase();
    let name = name.strip_prefix("clock_").unwrap_or(&name);
    let is_meant =
        |(names, id): &([&str; 2], i32)| names.contains(&name) || name.parse() == Ok(*id);
    let found = CLOCKS.into_iter().find(is_meant).map(|(_, id)| id);
    found.ok_or("choose from monotonic, monotonic_raw, realtime, boottime and tai")
}

pub fn switch(text: &str) -> Result<Switch, &'static str> {
    let size = with_unit(text, SIZE_UNITS);
    let interval = with_unit(text, TIME_UNITS).map(Duration::from_secs);
    let is_known = text == "signal" || size.is_some() || interval.is_some();
    let switch = Switch {
        size,
        interval,
        max_files: None,
    };
    is_known
        .then_some(switch)
        .ok_or("write signal, a size with B, K, M or G, or a time with s, m, h or d")
}

pub fn command_lines(text: &str) -> Result<CommandLines, &'static str> {
    match text {
        "none" => Ok(CommandLines::None),
        "target" => Ok(CommandLines::Target),
        "all" => Ok(CommandLines::All),
        _ => Err("choose from none, target and all"),
    }
}

/// A count, or `cpu` for one to each CPU.
pub fn threads(text: &str) -> Result<usize, &'static str> {
    match text.parse() {
        Ok(count @ 1..=1024) => Ok(count),
        _ if text == "cpu" => Ok(std::thread::available_parallelism().map_or(1, usize::from)),
        _ => Err("write cpu, or a number up to 1024"),
    }
}
