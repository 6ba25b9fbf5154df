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

/// In lower case, without a prefix, right-aligned in 16 columns.
#[inline]
pub fn hex_column(number: u64) -> [u8; 16] {
    const ONES: u128 = u128::MAX / 255;
    // Every frame of `script` needs one, so all digits are made at once, one in each byte.
    let mut digits = u128::from(number);
    for shift in [32, 16, 8, 4] {
        digits = (digits | digits << shift) & (u128::MAX / ((1 << shift) + 1));
    }
    let letters = (digits + 6 * ONES) >> 4 & ONES;
    let text = digits + u128::from(b'0') * ONES + letters * u128::from(b'a' - b'9' - 1);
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
    out.extend_from_slice(colour.unwrap_or_default().as_bytes());
    // Most rows of a long report are too small to show, and need no float formatting.
    if percent < 0.004 {
        write_right(out, "0.00%", width);
    } else {
        write_right(out, &format!("{percent:.2}%"), width);
    }
    out.extend_from_slice(colour.map_or(&b""[..], |_| b"\x1b[m"));
}

/// A JSON list, each of whose items `write` appends.
#[inline]
pub fn write_list<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Vec<u8>, T),
) {
    out.push(b'[');
    for item in items {
        write(out, item);
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(b']');
}

pub fn write_json_text(out: &mut Vec<u8>, text: &str) {
    // Neither a string nor a vector can make it fail.
    let _ = serde_json::to_writer(out, text);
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
