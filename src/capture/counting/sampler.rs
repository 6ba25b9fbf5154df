use std::collections::BTreeMap;
use std::io;

use rustc_hash::FxHashMap;

use crate::events::{self, Error, Event, Opened, Purpose, Rate, Selection, Target, Tasks};
use crate::format::{Endian, Flag, RawRecord, Record, Sample, record_kind, sample_bit};
use crate::sys::event_fd::EventFd;
use crate::sys::ring::{self, Ring};

/// They hold about 10,000 samples without call chains.
const RING_PAGES: usize = 128;

/// Samples events into memory, by default in the calling thread.
///
/// ```
/// use reperf::capture::counting::Sampler;
/// use reperf::events::Rate;
///
/// let mut sampler = Sampler::new("page-faults", Rate::Period(1))?;
/// sampler.start()?;
/// std::hint::black_box(vec![1u8; 1 << 20]);
/// sampler.stop()?;
/// let mut addresses = Vec::new();
/// sampler.drain(|_event, sample| addresses.push(sample.ip));
/// assert!(!addresses.is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Sampler {
    opened: Opened,
    rings: Vec<Ring>,
    event_of: FxHashMap<u64, usize>,
}

impl Sampler {
    /// Opens a list of events in perf's grammar on the calling thread, stopped.
    pub fn new(events: &str, rate: Rate) -> Result<Self, Error> {
        Self::on(
            Selection::parse(events)?,
            &Target::new(Tasks::Own, None)?,
            rate,
        )
    }

    /// Opens events on any CPUs or threads, stopped. An event's own `period` or `freq` wins over `rate`.
    ///
    /// Samples hold their address, thread, time and CPU, and whatever else an event's attr asks for.
    pub fn on(mut selection: Selection, target: &Target, rate: Rate) -> Result<Self, Error> {
        use sample_bit::{CPU, IDENTIFIER, IP, PERIOD, TID, TIME};
        for Event { attr, terms, .. } in &mut selection.events {
            attr.sample_type |= IDENTIFIER | IP | TID | TIME | CPU;
            match terms.rate.unwrap_or(rate) {
                Rate::Period(period) => attr.sample_period = period,
                Rate::Frequency(frequency) => {
                    attr.sample_period = frequency;
                    attr.sample_type |= PERIOD;
                    attr.set(Flag::Freq, true);
                }
            }
        }
        let opened = events::open(selection, target, Purpose::Sampling)?;
        let mut event_of = FxHashMap::default();
        let mut on_cpu: BTreeMap<_, Vec<&EventFd>> = BTreeMap::new();
        for (index, open) in opened.events.iter().enumerate() {
            for instance in &open.instances {
                event_of.insert(instance.id, index);
                on_cpu.entry(instance.cpu).or_default().push(&instance.fd);
            }
        }
        let owners: Vec<_> = on_cpu.values().map(|fds| fds[0]).collect();
        let rings = map_rings(&owners, RING_PAGES)?;
        for fds in on_cpu.values() {
            fds[1..].iter().try_for_each(|fd| fd.set_output(fds[0]))?;
        }
        Ok(Self {
            opened,
            rings,
            event_of,
        })
    }

    /// The events' final names and attrs, and any fallbacks taken.
    pub fn opened(&self) -> &Opened {
        &self.opened
    }

    /// Starts or resumes sampling.
    pub fn start(&self) -> io::Result<()> {
        self.opened.enable()
    }

    /// Pauses sampling. What was gathered so far stays.
    pub fn stop(&self) -> io::Result<()> {
        self.opened.disable()
    }

    /// Visits the samples taken since the last call, CPU by CPU, and frees their room.
    ///
    /// Returns how many were lost to a full ring. The kernel says so once there is room again.
    pub fn drain(&mut self, mut visit: impl FnMut(&Event, &Sample)) -> u64 {
        let mut lost = 0;
        let mut take = |raw: RawRecord| {
            if raw.kind != record_kind::SAMPLE {
                if let Ok(Record::Lost { count, .. }) = Record::decode(raw) {
                    lost += count;
                }
                return None;
            }
            let index = self.event_of.get(&raw.body().u64().ok()?)?;
            let event = &self.opened.events[*index].event;
            visit(event, &Sample::decode(raw, &event.attr).ok()?);
            Some(())
        };
        for ring in &mut self.rings {
            ring.drain(|bytes| RawRecord::all(bytes, Endian::NATIVE).for_each(|raw| _ = take(raw)));
        }
        lost
    }
}

/// Halves the size until the rings fit in the memory that this user may lock.
fn map_rings(owners: &[&EventFd], pages: usize) -> io::Result<Vec<Ring>> {
    match owners.iter().map(|owner| Ring::map(owner, pages)).collect() {
        Err(cause) if pages > 1 && ring::is_too_large(&cause) => map_rings(owners, pages / 2),
        outcome => outcome,
    }
}
