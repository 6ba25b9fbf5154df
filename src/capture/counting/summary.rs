//! The mean and the spread of repeated runs.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use super::table::{Count, Table};
use crate::events::Reading;

/// Welford's running mean and variance.
#[derive(Clone, Copy, Debug, Default)]
struct Moments {
    count: f64,
    mean: f64,
    squares: f64,
}

impl Moments {
    fn add(&mut self, value: f64) {
        self.count += 1.0;
        let step = value - self.mean;
        self.mean += step / self.count;
        self.squares += step * (value - self.mean);
    }

    /// The standard error of the mean, as a fraction of it.
    fn spread(&self) -> f64 {
        let spread = (self.squares / (self.count - 1.0) / self.count).sqrt() / self.mean;
        if spread.is_finite() { spread } else { 0.0 }
    }
}

/// A row's aggregate, its event's name, and its number among the rows that share both.
/// Threads come and go between runs, so its position will not do.
type RowKey = (Arc<str>, String, usize);

#[derive(Default)]
pub struct Summary {
    rows: IndexMap<RowKey, (Count, Moments, Reading)>,
    elapsed: Moments,
}

impl Summary {
    pub fn add(&mut self, table: Table) {
        self.elapsed.add(table.elapsed.as_secs_f64());
        let mut same_name: IndexMap<_, usize> = IndexMap::new();
        for count in table.counts {
            let (aggregate, name) = (count.aggregate.clone(), count.series.event.name.clone());
            let nth = same_name
                .entry((aggregate.clone(), name.clone()))
                .or_default();
            *nth += 1;
            let row = self.rows.entry((aggregate, name, *nth));
            let (_, moments, sum) =
                row.or_insert((count.clone(), Default::default(), Default::default()));
            *sum += count.reading;
            if let Ok(value) = count.value {
                moments.add(value);
            }
        }
    }

    pub fn runs(&self) -> u64 {
        self.elapsed.count as u64
    }

    /// The spread of the elapsed time, if there were several runs.
    pub fn elapsed_spread(&self) -> Option<f64> {
        (self.runs() > 1).then(|| self.elapsed.spread())
    }

    /// Each row's mean over the runs that counted it.
    pub fn table(&self) -> Table {
        let runs = self.runs();
        let mean = |(first, moments, sum): &(Count, Moments, Reading)| Count {
            value: if moments.count > 0.0 {
                Ok(moments.mean)
            } else {
                first.value
            },
            reading: Reading {
                value: sum.value / runs,
                enabled: sum.enabled / runs,
                running: sum.running / runs,
                lost: 0,
            },
            spread: (runs > 1).then(|| moments.spread()),
            ..first.clone()
        };
        Table {
            counts: self.rows.values().map(mean).collect(),
            elapsed: Duration::from_secs_f64(self.elapsed.mean),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spread_is_the_standard_error_of_the_mean() {
        let mut moments = Moments::default();
        moments.add(0.0);
        assert_eq!(moments.spread(), 0.0);
        for value in [10.0, 20.0, 30.0, 40.0] {
            moments.add(value);
        }
        assert_eq!(moments.mean, 20.0);
        assert!((moments.spread() - 50f64.sqrt() / 20.0).abs() < 1e-12);
    }
}
