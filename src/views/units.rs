//! Costs in their units.

use crate::model::{Profile, Unit};

/// The first of `nouns`, or the second where a file has stacks and does not count their samples.
pub fn samples_noun(profile: &Profile, nouns: [&'static str; 2]) -> &'static str {
    nouns[usize::from(profile.lacks_sample_counts())]
}

/// Four digits and a unit, as in `400.0ms`, `12.50MB` or `123.4K`. Each unit is 1,000 of the last.
pub fn amount(value: f64, unit: &Unit) -> String {
    // Small counts are worth having exactly.
    let (units, exact_below): (&[&str], _) = match unit {
        Unit::Nanoseconds => (&["ns", "us", "ms", "s"], 999.5),
        Unit::Bytes => (&["B", "kB", "MB", "GB", "TB", "PB", "EB"], 999.5),
        Unit::Count | Unit::Other(_) => (&["", "K", "M", "G", "T", "P", "E"], 99_999.5),
    };
    let (mut scaled, mut unit) = (value, 0);
    while value >= exact_below && scaled >= 999.95 && unit + 1 < units.len() {
        (scaled, unit) = (scaled / 1000.0, unit + 1);
    }
    let decimals = match scaled {
        _ if unit == 0 => 0,
        ..9.9995 => 3,
        ..99.995 => 2,
        _ => 1,
    };
    format!(
        "{scaled:.decimals$}{}",
        if value == 0.0 { "" } else { units[unit] }
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_keep_four_digits() {
        let times = [0.0, 999.0, 250e3, 40e6, 999.96e6, 7200e9]
            .map(|value| amount(value, &Unit::Nanoseconds));
        assert_eq!(
            times,
            ["0", "999ns", "250.0us", "40.00ms", "1.000s", "7200.0s"]
        );
        let counts =
            [99_999.0, 123_456.0, u64::MAX as f64].map(|value| amount(value, &Unit::Count));
        assert_eq!(counts, ["99999", "123.5K", "18.45E"]);
    }
}
