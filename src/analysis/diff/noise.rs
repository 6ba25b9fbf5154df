//! Whether a change is more than sampling alone would bring about.
//!
//! A count of samples is taken to be Poisson, so `n` samples that weigh `w` together have a
//! variance of `w² / n`. That says nothing of how the program itself varies from run to run.

use crate::model::Weight;

/// The bar for a single comparison, in standard errors.
const LEAST_BAR: f64 = 3.0;
/// The chance that any row of a table is wrongly marked is at most this.
const TABLE_RISK: f64 = 0.05;

/// How many standard errors a change must exceed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bar(pub f64);

/// One cost in two recordings.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub before: Weight,
    pub after: Weight,
    pub bar: Bar,
}

impl Bar {
    pub const SINGLE: Self = Self(LEAST_BAR);
    /// Every change exceeds it.
    pub const NONE: Self = Self(0.0);

    /// The more rows are tested, the more pass by chance, so the bar rises with their number.
    /// `samples` has each row's samples in all recordings. Rows with too few to pass do not count.
    pub fn for_table(samples: impl Iterator<Item = u64>) -> Self {
        let tested = samples
            .filter(|&count| count as f64 > LEAST_BAR * LEAST_BAR)
            .count();
        Self(
            (2.0 * (tested.max(1) as f64 / TABLE_RISK).ln())
                .sqrt()
                .max(LEAST_BAR),
        )
    }
}

impl Change {
    pub fn amount(&self) -> i128 {
        i128::from(self.after.period) - i128::from(self.before.period)
    }

    /// `None` where there was nothing before.
    pub fn percent(&self) -> Option<f64> {
        (self.before.period > 0).then(|| 100.0 * self.amount() as f64 / self.before.period as f64)
    }

    /// The largest change that is put down to sampling.
    pub fn noise(&self) -> f64 {
        let variance =
            |weight: Weight| (weight.period as f64).powi(2) / weight.samples.max(1) as f64;
        self.bar.0 * (variance(self.before) + variance(self.after)).sqrt()
    }

    pub fn exceeds_noise(&self) -> bool {
        self.amount().abs() as f64 > self.noise()
    }

    /// Whether the cost has grown by more than `percent`, and by more than noise.
    pub fn is_regression(&self, percent: f64) -> bool {
        self.amount() > 0
            && self.exceeds_noise()
            && self.percent().is_none_or(|grown| grown > percent)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn change(before: u64, after: u64, period: u64) -> Change {
        let [before, after] = [before, after].map(|samples| Weight {
            samples,
            period: samples * period,
        });
        Change {
            before,
            after,
            bar: Bar::SINGLE,
        }
    }

    #[test]
    fn the_same_growth_needs_enough_samples() {
        assert!(!change(100, 110, 1000).is_regression(5.0));
        assert!(change(10_000, 11_000, 1000).is_regression(5.0));
        assert!(!change(10_000, 11_000, 1000).is_regression(10.0));
        assert!(!change(11_000, 10_000, 1000).is_regression(0.0));
        assert!(!change(0, 8, 1000).exceeds_noise());
        assert!(change(0, 10, 1000).is_regression(1000.0));
    }

    #[test]
    fn the_bar_rises_only_with_rows_that_could_pass() {
        assert_eq!(Bar::for_table([2; 1000].into_iter()), Bar::SINGLE);
        assert!((Bar::for_table([50; 1000].into_iter()).0 - 4.45).abs() < 0.01);
    }

    proptest! {
        #[test]
        fn the_verdict_ignores_direction_and_unit(a in 0u64..5000, b in 0u64..5000, shift in 0u32..40) {
            prop_assert_eq!(change(a, b, 1).exceeds_noise(), change(b, a, 1 << shift).exceeds_noise());
        }
    }
}
