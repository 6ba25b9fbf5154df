//! HotSpot's streams of small numbers, in the encoding that it calls UNSIGNED5.

/// From this version, no number has a zero byte.
const WITHOUT_ZEROS: u64 = 20;
/// A byte below this, less the excluded one, ends its number.
const LOW_BYTES: u32 = 192;

/// Takes a number from the start of `bytes`.
pub(super) fn number(bytes: &mut &[u8], version: u64) -> Option<u32> {
    let (mut sum, excluded) = (0u32, u32::from(version >= WITHOUT_ZEROS));
    for index in 0..5 {
        let byte = u32::from(*bytes.split_off_first()?);
        sum = sum.wrapping_add(byte.checked_sub(excluded)? << (6 * index));
        if byte < LOW_BYTES {
            break;
        }
    }
    Some(sum)
}

/// A method's table of bytecode indexes and lines. `None` if `bytes` do not reach its end.
pub(super) fn lines(mut bytes: &[u8], version: u64) -> Option<Vec<(u32, u32)>> {
    let (mut lines, mut last) = (Vec::new(), (0u32, 0u32));
    loop {
        let changes = match *bytes.split_off_first()? {
            0 => return Some(lines),
            0xff => {
                let mut signed =
                    || number(&mut bytes, version).map(|it| it >> 1 ^ (it & 1).wrapping_neg());
                (signed()?, signed()?)
            }
            both => ((both >> 3).into(), (both & 7).into()),
        };
        last = (
            last.0.wrapping_add(changes.0),
            last.1.wrapping_add(changes.1),
        );
        lines.push(last);
    }
}
