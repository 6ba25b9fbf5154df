//! What a picture or an export must say of its recording, since it travels without the notices.

use super::Profile;
use crate::session::{Advice, NOTABLE_PERCENT};

impl Profile {
    /// A sentence for each way in which enough samples are missing to change what a profile says.
    pub fn losses(&self) -> Vec<String> {
        let (name, tally) = (&self.recording().name, &self.recording().tally);
        let lost = tally.lost();
        let share = 100.0 * lost as f64 / lost.saturating_add(tally.sample_count()).max(1) as f64;
        let (first, last) = tally.sample_times.unwrap_or_default();
        let throttled = Advice::default().throttled(tally.throttles, last - first);
        let lines = [
            (share >= NOTABLE_PERCENT)
                .then(|| format!("{lost} samples ({share:.2}%) of {name} were lost.")),
            throttled.map(|_| {
                let count = tally.throttles;
                format!("The kernel throttled sampling {count} times in {name}, and took no samples meanwhile.")
            }),
            (tally.damage).map(|damage| format!("{name} is damaged: {}.", damage.kind)),
        ];
        lines.into_iter().flatten().collect()
    }
}
