//! A profile of the last seconds, for as long as it is wanted.
//!
//! Each refresh makes a profile of the last interval, and merges it into a history that fades. The
//! history owns its names, so the reader can let go of files and maps while the recording goes on.

mod reach;
mod stream;

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::recorder::{self, Notify, Options};
use crate::base::{CpuMode, Interner, ObjectId, ObjectKey, ObjectKind};
use crate::events::{Selection, Target};
use crate::model::{Entry, Notice, Profile};
use crate::profile::{Collector, Query, Reader, ReaderOptions};
use crate::session::{self, Moment};
use crate::sys::heap;
use crate::sys::signals::wait_readable;
use stream::Stream;

/// The part of each weight that outlasts a refresh, as in perf.
const KEPT: f64 = 7.0 / 8.0;
/// The history's weights are this many times the true ones, so that they can hold fractions.
const PRECISION: f64 = 1024.0;
/// A stack is forgotten once it counts for less than this part of a sample.
const FAINTEST: f64 = 0.02;
/// How many objects a reader may gain before it lets go of them. Each may hold a symbol table.
const ALLOWANCE: usize = 400;
/// Symbol tables must be parsed again once they are freed, so growth alone frees them no sooner.
const LEAST_AGE: Duration = Duration::from_secs(30);
/// A JIT's map is read again no more often than this.
const JIT_PATIENCE: Duration = Duration::from_secs(8);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Recorder(#[from] recorder::Error),
    #[error(transparent)]
    Session(#[from] session::Error),
    #[error("cannot go on sampling: {0}")]
    System(#[from] io::Error),
}

/// What to sample, and what to keep of it.
pub struct Plan {
    pub selection: Selection,
    pub target: Target,
    pub options: Options,
    pub reader: ReaderOptions,
    pub query: Query,
    pub hides_kernel: bool,
    pub hides_user: bool,
}

/// A recording in progress, and the profile of its recent samples.
pub struct Live {
    plan: Plan,
    stream: Stream,
    reader: Reader,
    files: OpenFiles,
    /// Of the samples since the last refresh.
    collector: Collector,
    /// In units of 1 / [`PRECISION`]. It has no sources.
    history: Profile,
    shown: Profile,
    warnings: Arc<Mutex<Interner<String>>>,
    /// The session's horizon at the last refresh, and now.
    horizons: [Moment; 2],
    refreshed: Instant,
    rate: f64,
}

/// What is known of the files that the reader has opened since it last let go of them.
struct OpenFiles {
    since: SystemTime,
    /// The objects that have been looked for.
    reached: FxHashSet<ObjectKey>,
}

impl OpenFiles {
    fn new() -> Self {
        Self {
            since: SystemTime::now(),
            reached: FxHashSet::default(),
        }
    }
}

impl Live {
    pub fn start(plan: Plan) -> Result<Self, Error> {
        heap::release_large_blocks();
        let warnings = Arc::<Mutex<Interner<String>>>::default();
        let said = warnings.clone();
        let notify: Notify = Arc::new(move |line| _ = said.lock().insert(line));
        let (stream, session) = Stream::start(&plan, notify)?;
        let mut reader = Reader::new(session, plan.reader.clone());
        // The header alone, which names the events.
        reader.next_window()?;
        let mut shown = Collector::new(plan.query.clone()).finish(&mut reader);
        shown.sources[0].notices.clear();
        Ok(Self {
            collector: Collector::new(plan.query.clone()),
            files: OpenFiles::new(),
            history: Profile::default(),
            horizons: Default::default(),
            refreshed: Instant::now(),
            rate: 0.0,
            plan,
            stream,
            reader,
            shown,
            warnings,
        })
    }

    /// As of the last refresh. Its notices are of the last interval.
    pub fn profile(&self) -> &Profile {
        &self.shown
    }

    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// Readable when [`Live::read`] has work. `None` once the targets have exited.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.stream.fd()
    }

    /// Samples a second, in the last interval.
    pub fn rate(&self) -> f64 {
        self.rate
    }

    /// What the recorder has said, in order.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.lock().iter().cloned().collect()
    }

    /// Gathers what has come, without waiting for more.
    pub fn read(&mut self) -> Result<(), Error> {
        match wait_readable([self.fd()], Some(Duration::ZERO))? {
            [true] => self.read_window(true),
            [false] => Ok(()),
        }
    }

    /// Like [`Live::read`], but drops the samples.
    pub fn skip(&mut self) -> Result<(), Error> {
        if wait_readable([self.fd()], Some(Duration::ZERO))? == [true] {
            self.read_window(false)?;
            self.forget_the_past();
        }
        self.refreshed = Instant::now();
        Ok(())
    }

    fn read_window(&mut self, gathers: bool) -> Result<(), Error> {
        let reader = &mut self.reader;
        let Some(window) = reader.next_window()? else {
            return self.stream.end();
        };
        self.horizons[1] = window.horizon;
        let chunks = if gathers { &window.chunks[..] } else { &[] };
        Ok(self.collector.add(reader, chunks, &|_| {})?)
    }

    /// It lags a little, since a thread is still sampled after its exit is recorded.
    fn forget_the_past(&mut self) {
        let [earlier, latest] = self.horizons;
        self.reader.session_mut().forget_before(earlier);
        self.horizons[0] = latest;
    }

    /// Fades the profile, or with `zeroes` clears it, and adds what has been gathered since.
    pub fn refresh(&mut self, zeroes: bool) {
        let mut interval = self.end_interval();
        let has_grown = self.reader.session().timeline().objects.recent_count() > ALLOWANCE;
        let is_old = self
            .files
            .since
            .elapsed()
            .map_or(true, |age| age > LEAST_AGE);
        let lags_behind_jit = has_grown_jit_map(&interval, self.files.since);

        self.history.scale(if zeroes { 0.0 } else { KEPT });
        for event in &mut self.history.events {
            event.retain(|entry| entry.weight.samples as f64 >= FAINTEST * PRECISION);
        }
        self.reader
            .name_hashed_objects(&mut self.history, self.plan.query.detail);
        let sources = std::mem::take(&mut interval.sources);
        interval.scale(PRECISION);
        self.history.merge(&interval);
        self.shown = Profile {
            sources,
            ..self.history.clone()
        };
        self.shown.scale(PRECISION.recip());

        self.forget_the_past();
        if has_grown && is_old || lags_behind_jit {
            self.forget_files();
        }
    }

    /// The profile of what has been gathered since the last refresh.
    fn end_interval(&mut self) -> Profile {
        for object in self.reader.walked_objects() {
            if (self.files.reached).insert(self.reader.code().object(object).key.clone()) {
                reach::fetch_if_foreign(&self.reader, object);
            }
        }
        let next = Collector::new(self.plan.query.clone());
        let mut interval = std::mem::replace(&mut self.collector, next).finish(&mut self.reader);
        let samples: u64 = interval.events.iter().map(|it| it.total.samples).sum();
        let began = std::mem::replace(&mut self.refreshed, Instant::now());
        self.rate = samples as f64 / began.elapsed().as_secs_f64();
        // The title counts lost samples, and a stream is always unfinished.
        let source = &mut interval.sources[0];
        let of_the_file = Notice::of_file(&source.recording).len();
        source.notices.drain(
            ..if samples > 0 {
                of_the_file
            } else {
                source.notices.len()
            },
        );
        let Plan {
            hides_kernel,
            hides_user,
            ..
        } = self.plan;
        let is_hidden = |it: Entry| {
            if it.mode() == CpuMode::Kernel {
                hides_kernel
            } else {
                hides_user
            }
        };
        interval
            .events
            .iter_mut()
            .for_each(|event| event.retain(|entry| !is_hidden(entry)));
        interval
    }

    /// Frees what was read from binaries and JIT maps. Call it right after a refresh.
    pub fn forget_files(&mut self) {
        self.reader.forget_files(self.plan.reader.clone());
        self.files = OpenFiles::new();
        heap::trim();
    }
}

/// Whether samples fell in unnamed code of a JIT that has written to its map since `started`.
fn has_grown_jit_map(profile: &Profile, started: SystemTime) -> bool {
    let code = profile.code();
    let leaves = profile
        .events
        .iter()
        .flat_map(|event| event.entries())
        .map(|entry| entry.leaf());
    let unnamed = leaves.filter(|&leaf| code.function_at(leaf).is_unnamed());
    let objects: FxHashSet<ObjectId> = unnamed.map(|leaf| code.address(leaf).object).collect();
    let has_grown = |key: &ObjectKey| {
        let ObjectKind::Jit(image) = &key.kind else {
            return false;
        };
        let mut paths = image.dumps.iter().map(|dump| &dump.path).chain([&key.path]);
        paths.any(|path| {
            path.as_path()
                .metadata()
                .and_then(|file| file.modified())
                .is_ok_and(|time| time > started)
        })
    };
    started.elapsed().is_ok_and(|age| age > JIT_PATIENCE)
        && objects
            .iter()
            .any(|&object| has_grown(&code.object(object).key))
}
