//! Numbers and padding, appended to byte buffers without the cost of `fmt`.

use unicode_width::UnicodeWidthStr;

/// The columns that escaped text takes on a terminal.
pub fn display_width(text: &str) -> usize {
    if text.is_ascii() {
        text.len()
    } else {
        text.width()
    }
}

#[inline]
pub fn pad(out: &mut Vec<u8>, spaces: usize) {
    out.resize(out.len() + spaces, b' ');
}

/// Right-aligned in `width` columns.
#[inline]
pub fn write_right(out: &mut Vec<u8>, text: &str, width: usize) {
    pad(out, width.saturating_sub(display_width(text)));
    out.extend_from_slice(text.as_bytes());
}

#[inline]
pub fn write_decimal(out: &mut Vec<u8>, number: impl itoa::Integer, width: usize) {
    write_right(out, itoa::Buffer::new().format(number), width);
}

/// With leading zeros up to `digits`.
#[inline]
pub fn write_digits(out: &mut Vec<u8>, number: u64, digits: usize) {
    let mut buffer = itoa::Buffer::new();
    let text = buffer.format(number);
    out.resize(out.len() + digits.saturating_sub(text.len()), b'0');
    out.extend_from_slice(text.as_bytes());
}

/// In lower case, without a prefix.
#[inline]
pub fn write_hex(out: &mut Vec<u8>, number: u64, width: usize) {
    let digits = number.max(1).ilog2() as usize / 4 + 1;
    pad(out, width.saturating_sub(digits));
    out.extend(
        (0..digits)
            .rev()
            .map(|digit| b"0123456789abcdef"[(number >> (4 * digit) & 15) as usize]),
    );
}

/// Two decimals and a percent sign, in perf's colours if asked: red from 5%, green from 0.5%.
pub fn write_percent(out: &mut Vec<u8>, percent: f64, width: usize, colour: bool) {
    let colour = match percent {
        5.0.. if colour => Some("\x1b[31m"),
        0.5.. if colour => Some("\x1b[32m"),
        _ => None,
    };
    out.extend_from_slice(colour.unwrap_or_default().as_bytes());
    // Most rows of a long report are too small to show, and need no float formatting.
    if percent < 0.004 {
        write_right(out, "0.00%", width);
    } else {
        write_right(out, &format!("{percent:.2}%"), width);
    }
    out.extend_from_slice(colour.map_or(&b""[..], |_| b"\x1b[m"));
}
