//! main calls mid calls leaf, which burns CPU for argv[1] million rounds (default 100).

use std::hint::black_box;

#[inline(never)]
fn leaf() -> u64 {
    (0..1_000_000).fold(0, |sum: u64, i| black_box(sum.wrapping_mul(31) ^ i))
}

#[inline(never)]
fn mid(rounds: u64) -> u64 {
    (0..rounds).fold(0, |sum, _| black_box(sum ^ leaf()))
}

fn main() {
    let rounds = std::env::args()
        .nth(1)
        .map_or(100, |text| text.parse().unwrap());
    black_box(mid(rounds));
}
