//! Turns windows of chunks into a profile.

use super::derived::Derivation;
use super::driver::Driver;
use super::hybrid::CoreSums;
use super::pending::Shared;
use super::query::{Measure, Query};
use super::reader::Reader;
use super::sample_pass::{Plan, SamplePass, Totals, Worker};
use super::walker::has_stacks;
use crate::model::{EventProfile, Notice, Origin, Profile, Unit};
use crate::session::{self, Chunk};

/// Gathers the samples of any number of windows.
pub struct Collector {
    query: Query,
    driver: Driver<Worker>,
    shared: Shared,
    totals: Totals,
    sums: CoreSums,
    derivation: Option<Derivation>,
}

impl Reader {
    /// Reads to the end, and names the code. `progress` is told of each run of bytes done.
    pub fn read(
        &mut self,
        query: Query,
        progress: &(dyn Fn(usize) + Sync),
    ) -> Result<Profile, session::Error> {
        let has_switches = self.recording().has_switches();
        if query.filter.times.are_relative() || has_switches {
            self.session_mut().hold_all();
        }
        let mut collector = Collector::new(query);
        while let Some(window) = self.next_window()? {
            if has_switches {
                collector.derivation = Derivation::new(self, &collector.query, &window.chunks)?;
            }
            collector.add(self, &window.chunks, progress)?;
        }
        Ok(collector.finish(self))
    }
}

impl Collector {
    pub fn new(query: Query) -> Self {
        Self {
            query,
            driver: Driver::default(),
            shared: Shared::default(),
            totals: Totals::default(),
            sums: CoreSums::default(),
            derivation: None,
        }
    }

    /// Adds the samples of `chunks`. `progress` is told the size of each chunk that is done.
    pub fn add(
        &mut self,
        reader: &Reader,
        chunks: &[Chunk],
        progress: &(dyn Fn(usize) + Sync),
    ) -> Result<(), session::Error> {
        self.sums.update(reader, &self.query);
        let plan = Plan::new(reader, &self.query, &self.sums, self.derivation.as_ref());
        let begin = |worker, chunk: &Chunk| {
            progress(chunk.size());
            SamplePass::new(&plan, &self.shared, worker)
        };
        let totals = self.driver.run(reader.session(), chunks, begin)?;
        totals.iter().for_each(|totals| self.totals.add(totals));
        Ok(())
    }

    /// Names the code and takes it from `reader`, which can go on with another collector.
    pub fn finish(mut self, reader: &mut Reader) -> Profile {
        self.sums.update(reader, &self.query);
        let mut events = self.describe_events(reader);
        let mut notices = self.sums.describe(&mut events);
        if let Some(derivation) = &self.derivation {
            derivation.add_events(&mut events);
        }
        let fill = || {
            for (index, event) in events.iter_mut().enumerate() {
                let parts = self.shared.entries.parts();
                let tables = parts.filter_map(|tables| tables.get_mut(index).map(std::mem::take));
                event.fill(tables.collect());
                event.timed.sort();
                event.set_totals(self.totals.of_event(index, event.values.len()));
            }
        };
        let (code, ()) = rayon::join(|| reader.take_code(self.query.detail), fill);
        notices.retain(|(event, _)| events[*event].total.samples > 0);
        let mut notices: Vec<Notice> = notices.into_iter().map(|(_, it)| it).collect();
        notices.extend(self.field_notices(reader));
        let mut profile = Profile {
            sources: vec![reader.source()],
            events,
            labels: self.query.labels.clone(),
            texts: Vec::from_iter(self.shared.texts.into_inner()),
            code,
        };
        profile.apply_filter(&self.query);
        notices.extend(self.derivation.iter().flat_map(|it| it.notices(&profile)));
        profile.add_notices(Some(reader), notices);
        profile
    }

    fn describe_events(&self, reader: &Reader) -> Vec<EventProfile> {
        let recorded = reader.recording().events.iter().enumerate();
        let describe = |(index, recorded): (usize, &crate::format::EventDescription)| {
            let unit = || match recorded.attr.is_clock() && !self.query.branches {
                true => Unit::Nanoseconds,
                false => Unit::Count,
            };
            let values = self.query.measures().map(|it| it.value_type(unit()));
            let mut event = EventProfile::new(reader.event_name(index), Origin::Recorded, values);
            event.has_stacks = has_stacks(&recorded.attr);
            event.attr = Some(recorded.attr.clone());
            event
        };
        recorded.map(describe).collect()
    }

    /// On the samples that weighing by a field leaves out.
    fn field_notices(&self, reader: &Reader) -> Vec<Notice> {
        let Measure::Field(field, _) = &self.query.cost else {
            return Vec::new();
        };
        let lacks_it = |&event: &usize| {
            let found = reader.trace_field(event, field);
            reader.recording().tally.samples[event] > 0
                && !found.is_some_and(|it| it.field.is_number())
        };
        let lacking = (0..reader.recording().events.len()).filter(lacks_it);
        let lacking = lacking.map(|event| Notice::LacksField {
            event: reader.event_name(event),
            field: field.clone(),
        });
        let (count, field) = (self.totals.negative, field.clone());
        let negative = (count > 0).then_some(Notice::NegativeValues { count, field });
        lacking.chain(negative).collect()
    }
}
