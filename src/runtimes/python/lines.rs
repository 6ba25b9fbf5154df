//! The three formats of a code object's table of lines.

/// The line of the instruction at `position`, which is as the frame of version 3.`minor` gave it.
/// `None` if the instruction has none, or the table does not reach it.
pub(super) fn line(
    minor: u8,
    table: &[u8],
    is_whole: bool,
    first: u32,
    position: i32,
) -> Option<u32> {
    // The frame has run no instruction yet.
    let Ok(position) = u64::try_from(position) else {
        return Some(first);
    };
    let change = match minor {
        ..=9 => by_increments(table, is_whole, position),
        10 => by_ranges(table, 2 * position),
        _ => by_locations(table, position / 2),
    };
    u32::try_from(i64::from(first) + change?).ok()
}

/// `co_lnotab`: pairs of the bytes to pass, and the change of line after them.
fn by_increments(table: &[u8], is_whole: bool, byte: u64) -> Option<i64> {
    let (mut start, mut line) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        start += u64::from(bytes);
        if start > byte {
            return Some(line);
        }
        line += i64::from(lines as i8);
    }
    is_whole.then_some(line)
}

/// Pairs of the bytes in a range, and its change of line.
fn by_ranges(table: &[u8], byte: u64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        let change = Some(lines as i8).filter(|&change| change != i8::MIN);
        (end, line) = (
            end + u64::from(bytes),
            line + i64::from(change.unwrap_or(0)),
        );
        if end > byte {
            return change.map(|_| line);
        }
    }
    None
}

/// Entries that start with the only byte that has its top bit set, which gives a form and a count
/// of instructions. The rest is columns, after the change of line in the long forms.
fn by_locations(table: &[u8], instruction: u64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_varint(&entry[1..])?,
            _ => 0,
        };
        end += u64::from(entry[0] & 7) + 1;
        if end > instruction {
            return (form != 15).then_some(line);
        }
    }
    None
}

/// Six bits in each byte, lowest first, and the sign in the lowest of all.
fn signed_varint(bytes: &[u8]) -> Option<i64> {
    let last = bytes.iter().take(6).position(|byte| byte & 0x40 == 0)?;
    let value =
        (bytes[..=last].iter().rev()).fold(0, |value, byte| value << 6 | i64::from(byte & 63));
    Some(if value & 1 == 0 {
        value >> 1
    } else {
        -(value >> 1)
    })
}
