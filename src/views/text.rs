//! Numbers and padding, appended to byte buffers without the cost of `fmt`.

use unicode_width::UnicodeWidthStr;

use crate::base::hex_digits;

/// The columns that escaped text takes on a terminal.
#[inline]
pub fn display_width(text: &str) -> usize {
    width_of_bytes(text.as_bytes())
}

/// [`display_width`] of text that has been written to a buffer.
#[inline]
pub fn width_of_bytes(text: &[u8]) -> usize {
    match text.is_ascii() {
        true => text.len(),
        false => String::from_utf8_lossy(text).width(),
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
    write_filled(out, number, width, b' ');
}

/// With leading zeros up to `digits`.
#[inline]
pub fn write_digits(out: &mut Vec<u8>, number: u64, digits: usize) {
    write_filled(out, number, digits, b'0');
}

#[inline]
fn write_filled(out: &mut Vec<u8>, number: impl itoa::Integer, width: usize, fill: u8) {
    let mut buffer = itoa::Buffer::new();
    let text = buffer.format(number);
    out.resize(out.len() + width.saturating_sub(text.len()), fill);
    out.extend_from_slice(text.as_bytes());
}

/// In lower case, without a prefix, right-aligned in 16 columns.
#[inline]
pub fn hex_column(number: u64) -> [u8; 16] {
    const ONES: u128 = u128::MAX / 255;
    let text = hex_digits(number);
    let used = u128::MAX >> (8 * (number.max(1).leading_zeros() / 4));
    (text & used | (u128::from(b' ') * ONES) & !used).to_be_bytes()
}

/// Like [`hex_column`], in at least `width` columns, which is at most 16.
#[inline]
pub fn write_hex(out: &mut Vec<u8>, number: u64, width: usize) {
    let digits = number.max(1).ilog2() as usize / 4 + 1;
    out.extend_from_slice(&hex_column(number)[16 - digits.max(width)..]);
}

/// Two decimals and a percent sign, in perf's colours if asked: red from 5%, green from 0.5%.
pub fn write_percent(out: &mut Vec<u8>, percent: f64, width: usize, colour: bool) {
    let colour = match percent {
        5.0.. if colour => Some("\x1b[31m"),
        0.5.. if colour => Some("\x1b[32m"),
        _ => None,
    };
    if let Some(colour) = colour {
        out.extend_from_slice(colour.as_bytes());
    }
    // Most rows of a long report are too small to show, and formatting them would add 7%.
    if percent < 0.004 {
        pad(out, width.saturating_sub(5));
        out.extend_from_slice(b"0.00%");
    } else {
        write_right(out, &format!("{percent:.2}%"), width);
    }
    if colour.is_some() {
        out.extend_from_slice(b"\x1b[m");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hex_is_what_fmt_gives() {
        for number in
            (0..64).flat_map(|shift| [0xfedc_ba98_7654_3210_u64 >> shift, (1 << shift) - 1])
        {
            assert_eq!(hex_column(number), format!("{number:16x}").as_bytes());
        }
    }
}
