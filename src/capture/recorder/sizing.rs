//! How large the rings are.

use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use super::attrs;
use crate::format::{Attr, Flag, sample_bit};
use crate::sys::procfs;

const PLAIN_RING: usize = 512 << 10;
/// For events that may come far more often than a timer would.
const BURSTY_RING: usize = 4 << 20;
const STEADY_FREQUENCY: u64 = 10_000;

const SIDE_BAND_RING: usize = 1 << 20;
/// Unless asked for, all CPUs together get no more than these.
const ALL_RINGS: usize = 512 << 20;
const ALL_SIDE_BAND_RINGS: usize = 32 << 20;

/// The bytes of each CPU's two rings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RingSizes {
    pub samples: usize,
    pub side_band: usize,
}

impl RingSizes {
    pub fn wanted<'a>(
        attrs: impl Iterator<Item = &'a Attr>,
        asked: Option<usize>,
        cpus: usize,
    ) -> Self {
        let need = |attr: &Attr| match attr.samples(sample_bit::STACK_USER) {
            true => (attrs::sample_size(attr) * attrs::COPIES_WANTED)
                .next_power_of_two()
                .max(BURSTY_RING),
            false if attr.has(Flag::Freq) && attr.sample_period <= STEADY_FREQUENCY => PLAIN_RING,
            false => BURSTY_RING,
        };
        let default = attrs
            .map(need)
            .max()
            .unwrap_or(PLAIN_RING)
            .min(round_down(ALL_RINGS / cpus));
        Self {
            samples: asked.unwrap_or(default),
            side_band: SIDE_BAND_RING.min(round_down(ALL_SIDE_BAND_RINGS / cpus)),
        }
    }

    /// Shrunk to what the limits on locked memory allow, if nothing else of this user's needs any.
    pub fn within_limits(self, cpus: usize) -> Self {
        let (Some(own), false) = (
            getrlimit(Resource::Memlock).current,
            rustix::process::geteuid().is_root(),
        ) else {
            return self;
        };
        let granted: usize = procfs::kernel_setting("perf_event_mlock_kb").unwrap_or(0);
        self.within((granted << 10).saturating_add(own as usize / cpus))
    }

    /// Whether the limits on locked memory would allow no larger rings of samples.
    pub fn is_at_limit(self, cpus: usize) -> bool {
        let samples = 2 * self.samples;
        Self { samples, ..self }.within_limits(cpus).samples < samples
    }

    /// The next sizes to try after a refusal.
    pub fn smaller(self) -> Option<Self> {
        Some(self.within((self.samples + self.side_band) * 2 / 3))
            .filter(|&smaller| smaller != self)
    }

    fn within(self, bytes: usize) -> Self {
        // Each ring also has a control page.
        let room = bytes.saturating_sub(2 * page_size());
        let samples = self.samples.min(round_down(room / 17 * 16));
        let side_band = self.side_band.min(round_down(room.saturating_sub(samples)));
        Self { samples, side_band }
    }
}

/// To a power of two, and at least a page.
fn round_down(bytes: usize) -> usize {
    1 << bytes.max(page_size()).ilog2()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shrinking_fits_and_ends_at_a_page() {
        let wanted = RingSizes {
            samples: 8 << 20,
            side_band: 1 << 20,
        };
        let fitted = wanted.within((516 + 4096) << 10);
        assert_eq!(
            fitted,
            RingSizes {
                samples: 4 << 20,
                side_band: 256 << 10
            }
        );
        let smallest = std::iter::successors(Some(wanted), |sizes| sizes.smaller())
            .last()
            .unwrap();
        assert_eq!(
            (smallest.samples, smallest.side_band),
            (page_size(), page_size())
        );
    }
}
