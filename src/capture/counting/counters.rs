use std::io;

use crate::events::{self, Error, Opened, Purpose, Selection, Target, Tasks};

/// Counts events, by default in the calling thread.
///
/// ```
/// use reperf::capture::counting::Counters;
///
/// let counters = Counters::new("page-faults")?;
/// let (_memory, counts) = counters.measure(|| vec![1u8; 64 << 20])?;
/// assert!(counts[0] > Some(0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Counters(Opened);

impl Counters {
    /// Opens a list of events in perf's grammar on the calling thread, stopped.
    pub fn new(events: &str) -> Result<Self, Error> {
        Self::on(Selection::parse(events)?, &Target::new(Tasks::Own, None)?)
    }

    /// Opens events on any CPUs or threads, stopped.
    pub fn on(selection: Selection, target: &Target) -> Result<Self, Error> {
        events::open(selection, target, Purpose::Counting).map(Self)
    }

    /// The events' final names, their counters on each CPU and thread, and any fallbacks taken.
    pub fn opened(&self) -> &Opened {
        &self.0
    }

    /// Starts or resumes counting.
    pub fn start(&self) -> io::Result<()> {
        self.0.enable()
    }

    /// Pauses counting. What was gathered so far stays.
    pub fn stop(&self) -> io::Result<()> {
        self.0.disable()
    }

    /// Each event's total so far, scaled up if it took turns with others.
    /// `None` for one that the machine lacks, that this user cannot see, or that never got a turn.
    pub fn read(&self) -> io::Result<Vec<Option<u64>>> {
        Ok(self
            .readings()?
            .iter()
            .map(|r| r.as_ref()?.scaled())
            .collect())
    }

    /// Runs `work`, and returns its result with what was counted meanwhile, as [`Self::read`] does.
    pub fn measure<T>(&self, work: impl FnOnce() -> T) -> io::Result<(T, Vec<Option<u64>>)> {
        let before = self.readings()?;
        self.start()?;
        let result = work();
        self.stop()?;
        let pairs = self.readings()?.into_iter().zip(before);
        let counts = pairs.map(|(after, before)| after?.since(&before?).scaled());
        Ok((result, counts.collect()))
    }

    fn readings(&self) -> io::Result<Vec<Option<events::Reading>>> {
        let reading = |open: &events::OpenEvent| {
            let counts = !open.instances.is_empty() && !open.event.is_blind();
            counts.then(|| open.read()).transpose()
        };
        self.0.events.iter().map(reading).collect()
    }
}
