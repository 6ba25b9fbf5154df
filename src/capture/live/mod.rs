//! A profile of the last seconds, for as long as it is wanted.
//!
//! A reader's tables only grow, and it reads a JIT's map once. So when they have grown large, or a
//! map has, the recording starts again with a fresh reader, and the history moves over by name.

mod reach;
mod stream;

use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use rustc_hash::FxHashSet;

use super::recorder::{self, Notify, Options};
use crate::base::{CpuSet, Interner, ObjectId, ObjectKey, ObjectKind};
use crate::events::{self, Selection, Target, Tasks};
use crate::profile::{Collector, Entry, History, Profile, Query, Reader, ReaderOptions};
use crate::session::{self, Moment};
use crate::sys::heap;
use crate::sys::signals::wait_readable;
use stream::Stream;

/// The part of each weight that outlasts a refresh, as in perf.
const KEPT: f64 = 7.0 / 8.0;
/// How far a reader may grow beyond twice its first size, in locations.
const ALLOWANCE: usize = 20_000;
/// An object may hold a whole symbol table, so it counts as this many locations.
const OBJECT_SIZE: usize = 50;
/// A new reader parses every symbol table again, so growth alone replaces one no sooner than this.
const LEAST_AGE: Duration = Duration::from_secs(30);
/// A JIT's map is read again no more often than this.
const JIT_PATIENCE: Duration = Duration::from_secs(8);
/// A process may end between being listed and being opened.
const RESTART_TRIES: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Recorder(#[from] recorder::Error),
    #[error(transparent)]
    Session(#[from] session::Error),
    #[error("cannot go on sampling: {0}")]
    System(#[from] io::Error),
}

impl From<events::Error> for Error {
    fn from(error: events::Error) -> Self {
        Self::Recorder(error.into())
    }
}

/// What to sample, and what to keep of it.
pub struct Plan {
    pub selection: Selection,
    pub target: Target,
    /// The CPUs that the user named.
    pub cpus: Option<CpuSet>,
    pub options: Options,
    pub reader: ReaderOptions,
    pub query: Query,
    pub hides_kernel: bool,
    pub hides_user: bool,
}

pub struct Live {
    plan: Plan,
    now: Generation,
    collector: Collector,
    history: History,
    said: Arc<Mutex<Interner<String>>>,
    /// Of the last interval.
    notices: Vec<String>,
    refreshed: Instant,
    rate: f64,
    /// By earlier generations.
    lost: u64,
}

/// One recording, and its reader.
struct Generation {
    profile: Profile,
    stream: Stream,
    started: SystemTime,
    first_size: Option<usize>,
    /// The horizon at the last refresh, and now.
    horizons: [Moment; 2],
    /// The objects that have been looked for.
    reached: FxHashSet<ObjectKey>,
}

impl Generation {
    fn start(
        plan: &Plan,
        target: Target,
        said: &Arc<Mutex<Interner<String>>>,
    ) -> Result<Self, Error> {
        let (said, started) = (said.clone(), SystemTime::now());
        let notify: Notify = Arc::new(move |line| {
            _ = said
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(line)
        });
        let (stream, session) = Stream::start(plan, target, notify)?;
        let mut reader = Reader::new(session, plan.reader.clone());
        // The header alone, which makes the reader's table of objects.
        reader.next_window()?;
        let (events, texts) = Collector::new(plan.query.clone()).take(&mut reader);
        Ok(Self {
            profile: Profile {
                events,
                query: plan.query.clone(),
                texts,
                reader,
            },
            stream,
            started,
            first_size: None,
            horizons: Default::default(),
            reached: FxHashSet::default(),
        })
    }
}

impl Live {
    pub fn start(plan: Plan) -> Result<Self, Error> {
        heap::release_large_blocks();
        let said = Arc::default();
        Ok(Self {
            now: Generation::start(&plan, plan.target.clone(), &said)?,
            collector: Collector::new(plan.query.clone()),
            history: History::default(),
            notices: Vec::new(),
            refreshed: Instant::now(),
            rate: 0.0,
            lost: 0,
            plan,
            said,
        })
    }

    /// As of the last refresh.
    pub fn profile(&self) -> &Profile {
        &self.now.profile
    }

    /// Readable when [`Live::read`] has work. `None` once the targets have exited.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.now.stream.fd()
    }

    /// Samples a second, in the last interval.
    pub fn rate(&self) -> f64 {
        self.rate
    }

    pub fn lost(&self) -> u64 {
        self.lost + self.profile().recording().tally.lost()
    }

    /// What the recorder has said, in order.
    pub fn warnings(&self) -> Vec<String> {
        self.said
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .cloned()
            .collect()
    }

    /// What has no name, and which stacks are cut, in the last interval.
    pub fn notices(&self) -> &[String] {
        &self.notices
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
        let reader = &mut self.now.profile.reader;
        let Some(window) = reader.next_window()? else {
            return self.now.stream.end();
        };
        self.now.horizons[1] = window.horizon;
        let chunks = if gathers { &window.chunks[..] } else { &[] };
        Ok(self.collector.add(reader, chunks, &|_| {})?)
    }

    /// It lags a little, since a thread is still sampled after its exit is recorded.
    fn forget_the_past(&mut self) {
        let [earlier, latest] = self.now.horizons;
        self.now.profile.reader.session_mut().forget_before(earlier);
        self.now.horizons[0] = latest;
    }

    /// Fades the profile, or with `zeroes` clears it, and adds what has been gathered since.
    pub fn refresh(&mut self, zeroes: bool) -> Result<(), Error> {
        let (now, plan) = (&mut self.now, &self.plan);
        for object in self.history.unnamed_objects(&mut now.profile) {
            if now
                .reached
                .insert(now.profile.code().object(object).key.clone())
            {
                reach::fetch_if_foreign(&now.profile.reader, object);
            }
        }
        let mut collector =
            std::mem::replace(&mut self.collector, Collector::new(plan.query.clone()));
        let profile = &mut now.profile;
        (profile.events, profile.texts) = collector.take(&mut profile.reader);
        let samples: u64 = profile.events.iter().map(|event| event.total.samples).sum();
        self.rate = samples as f64
            / std::mem::replace(&mut self.refreshed, Instant::now())
                .elapsed()
                .as_secs_f64();
        let of_the_file = if samples > 0 {
            profile.recording().notices().len()
        } else {
            usize::MAX
        };
        self.notices = profile.notices().into_iter().skip(of_the_file).collect();
        let lags_behind_jit = has_grown_jit_map(profile, now.started);
        let is_wanted = |entry: &Entry| {
            !if entry.in_kernel() {
                plan.hides_kernel
            } else {
                plan.hides_user
            }
        };
        self.history
            .absorb(profile, if zeroes { 0.0 } else { KEPT }, is_wanted);

        let code = profile.code();
        let size =
            code.location_count() + code.objects().len() * OBJECT_SIZE + self.history.text_count();
        let has_grown = size > 2 * *now.first_size.get_or_insert(size) + ALLOWANCE;
        let is_old = now.started.elapsed().map_or(true, |age| age > LEAST_AGE);
        self.forget_the_past();
        if has_grown && is_old || lags_behind_jit {
            self.renew()
        } else {
            Ok(())
        }
    }

    /// Goes on with a new recording and reader. Call it right after a refresh.
    pub fn renew(&mut self) -> Result<(), Error> {
        if self.fd().is_none() {
            return Ok(());
        }
        // The old rings go first, since an ordinary user may lock only one set.
        self.now.stream.ask_to_stop();
        while self.fd().is_some() {
            self.read_window(false)?;
        }
        let mut tries = 0;
        let mut next = loop {
            tries += 1;
            let Some(tasks) = self.survivors(tries < RESTART_TRIES) else {
                return Ok(());
            };
            let start = |mut target: Target| {
                target.inherit = self.plan.target.inherit;
                Generation::start(&self.plan, target, &self.said)
            };
            match Target::new(tasks, self.plan.cpus.clone())
                .map_err(Error::from)
                .and_then(start)
            {
                Err(_) if tries < RESTART_TRIES => {}
                outcome => break outcome?,
            }
        };
        self.history.carry(&self.now.profile, &mut next.profile);
        (self.lost, self.refreshed) = (self.lost(), Instant::now());
        self.now = next;
        heap::trim();
        Ok(())
    }

    /// What is still there to sample, with `inherited` also what the targets have started.
    fn survivors(&self, inherited: bool) -> Option<Tasks> {
        let alive = |named: &[u32], of: fn(&session::View) -> u32| {
            let threads = self.profile().reader.session().timeline().live_threads();
            let started = threads
                .map(|view| of(&view))
                .filter(|_| inherited && self.plan.target.inherit);
            let all: Interner<u32> = named.iter().copied().chain(started).collect();
            let runs = |id: &u32| Path::new(&format!("/proc/{id}/exe")).read_link().is_ok();
            Some(all.into_iter().filter(runs).collect::<Vec<_>>()).filter(|ids| !ids.is_empty())
        };
        match &self.plan.target.tasks {
            Tasks::Processes(pids) => alive(pids, |view| view.pid).map(Tasks::Processes),
            Tasks::Threads(tids) => alive(tids, |view| view.tid).map(Tasks::Threads),
            tasks => Some(tasks.clone()),
        }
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
    let objects: FxHashSet<ObjectId> = unnamed.map(|leaf| code.location(leaf).object).collect();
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
