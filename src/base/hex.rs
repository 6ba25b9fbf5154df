/// Sixteen hexadecimal digits in lower case, one in each byte. Every frame of `script` needs
/// them, so all are made at once.
#[inline]
pub fn hex_digits(number: u64) -> u128 {
    const ONES: u64 = u64::MAX / 255;
    let half = |half: u32| {
        let mut digits = u64::from(half);
        for shift in [16, 8, 4] {
            digits = (digits | digits << shift) & (u64::MAX / ((1 << shift) + 1));
        }
        let letters = (digits + 6 * ONES) >> 4 & ONES;
        u128::from(digits + u64::from(b'0') * ONES + letters * u64::from(b'a' - b'9' - 1))
    };
    half((number >> 32) as u32) << 64 | half(number as u32)
}
