//! A session joined to the binaries that it names. Every view of a recording starts here.

use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;

use super::granularity::SpanLocations;
use super::locations::Locations;
use super::naming::{name_locations, name_runtime_location};
use crate::base::{Name, ObjectId, ObjectKey, ObjectKind};
use crate::binary::{Store, StoreOptions};
use crate::format::tracing::{EventFormat, TracingData};
use crate::format::{Attr, event_kind};
use crate::model::{Address, FrameTable, Location, LocationId, Notice, Object, Profile, Source};
use crate::session::{self, Moment, Recording, Session, Window};
use crate::symbols::{Detail, JitNames, Place, Resolver};
use crate::unwind::UnwindTable;

/// Where a [`Reader`] looks for binaries, and how it spells their names.
#[derive(Clone, Debug, Default)]
pub struct ReaderOptions {
    /// What the recording itself says of its machine is filled in.
    pub store: StoreOptions,
    /// Show names as the linker sees them.
    pub keep_mangled: bool,
    /// Keep an interpreter's own native frames between those of the code that it runs.
    pub show_interpreter: bool,
}

/// An open recording, and the binaries that it names.
///
/// Its [`Session`] knows which object was mapped at an address. The reader finds that object's
/// file, unwinds with its tables, and names the address from its symbols, each of which it reads
/// only when a sample needs it. [`Reader::read`] makes a profile, and a [`Cursor`](super::Cursor)
/// goes through the records in time order.
pub struct Reader {
    session: Session,
    pub(super) resolver: Arc<Resolver>,
    pub(super) shows_interpreter: bool,
    tracing: OnceLock<Option<TracingData>>,
    /// The symbol and offset of each kernel address that a tracepoint has shown.
    kernel_symbols: RwLock<FxHashMap<u64, Option<(Name, u64)>>>,
    /// One for each object.
    lazy: Vec<LazyTables>,
    /// By the address of the binary, which each keeps alive.
    unwind_tables: Mutex<FxHashMap<usize, Arc<UnwindTable>>>,
    pub(super) locations: Locations,
    code: FrameTable,
}

#[derive(Default)]
struct LazyTables {
    unwind: OnceLock<Option<Arc<UnwindTable>>>,
    jit: OnceLock<Option<Box<JitNames>>>,
    spans: SpanLocations,
}

impl Reader {
    /// Opens no binary yet.
    pub fn new(session: Session, options: ReaderOptions) -> Self {
        Self {
            resolver: Arc::new(Resolver::for_recording(
                session.recording(),
                options.store,
                !options.keep_mangled,
            )),
            session,
            shows_interpreter: options.show_interpreter,
            kernel_symbols: RwLock::default(),
            tracing: OnceLock::new(),
            lazy: Vec::new(),
            unwind_tables: Mutex::default(),
            locations: Locations::default(),
            code: FrameTable::default(),
        }
    }

    /// The records.
    #[inline]
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The session, for scanning it without naming anything.
    pub fn session_mut(&mut self) -> &mut Session {
        &mut self.session
    }

    /// See [`Session::recording`].
    #[inline]
    pub fn recording(&self) -> &Recording {
        self.session.recording()
    }

    /// The locations that had been walked by the last [`Reader::symbolize`].
    #[inline]
    pub fn code(&self) -> &FrameTable {
        &self.code
    }

    pub(crate) fn store(&self) -> &Arc<Store> {
        self.resolver.store()
    }

    pub(crate) fn resolver(&self) -> &Arc<Resolver> {
        &self.resolver
    }

    /// Appends the fields of a tracepoint's sample as escaped text.
    pub fn write_trace(&self, attr: &Attr, raw: &[u8], out: &mut Vec<u8>) {
        if let Some(format) = self.trace_format(attr).filter(|_| !raw.is_empty()) {
            format.write(raw, &|address| self.kernel_symbol(address), out);
        }
    }

    /// The kernel function that holds an address, and the offset in it.
    pub(super) fn kernel_symbol(&self, address: u64) -> Option<(Name, u64)> {
        let known = self.kernel_symbols.read().get(&address).cloned();
        known.unwrap_or_else(|| {
            let found = self.find_kernel_symbol(address);
            self.kernel_symbols.write().insert(address, found.clone());
            found
        })
    }

    fn find_kernel_symbol(&self, address: u64) -> Option<(Name, u64)> {
        let mapping = self
            .session
            .timeline()
            .view(0, 0, Moment::END)
            .kernel_mapping(address)?;
        let place = Place {
            offset: address,
            epoch: 0,
        };
        let symbol = self
            .resolver
            .resolve(self.key(mapping.object), &[place], Detail::default())
            .symbols
            .pop()?;
        Some((symbol.name, address.wrapping_sub(symbol.start)))
    }

    /// The format of an event that is a tracepoint.
    pub(super) fn trace_format(&self, attr: &Attr) -> Option<&EventFormat> {
        let bytes = self
            .recording()
            .features
            .tracing_data
            .as_ref()
            .filter(|_| attr.kind == event_kind::TRACEPOINT)?;
        self.tracing
            .get_or_init(|| TracingData::parse(bytes).ok())
            .as_ref()?
            .format(attr.config)
    }

    /// The recorded name of an event, or the one that perf would give its attr.
    pub fn event_name(&self, event: usize) -> Name {
        let event = &self.recording().events[event];
        let traced = || Some(self.trace_format(&event.attr)?.full_name().into());
        event
            .name
            .clone()
            .or_else(traced)
            .unwrap_or_else(|| crate::events::attr_name(&event.attr).into())
    }

    /// What is known of the recording so far, with every event named.
    pub fn source(&self) -> Source {
        let mut recording = self.recording().clone();
        for event in 0..recording.events.len() {
            recording.events.rename(event, &self.event_name(event));
        }
        Source {
            notices: Notice::of_file(&recording),
            recording,
            lacks_sample_counts: false,
        }
    }

    /// Like [`Session::next_window`], and takes in the objects that its chunks need.
    pub fn next_window(&mut self) -> Result<Option<Window>, session::Error> {
        let window = self.session.next_window()?;
        self.update_objects();
        Ok(window)
    }

    fn update_objects(&mut self) {
        let objects = &self.session.timeline().objects;
        (self.lazy).resize_with(objects.ids().len(), LazyTables::default);
        for id in objects.ids() {
            let (key, known) = (objects.key(id), self.code.objects().get(id.index()));
            if known.is_none_or(|known| known.key != key) {
                self.resolver.store().announce(&key);
                let name = key.short_name();
                self.code.set_object(id, key, name);
                self.lazy[id.index()] = LazyTables::default();
            }
        }
    }

    /// Names the locations that have been walked since the last call. With no `detail`, no symbol
    /// is read and each stays an address in its object.
    pub fn symbolize(&mut self, detail: Option<Detail>) {
        let named = self.code.frames().is_empty().then_some(0);
        let first = named.unwrap_or(self.code.location_count()) as u32;
        self.locations.move_new_to(&mut self.code);
        let mut new = Vec::from_iter((first..self.code.location_count() as u32).map(LocationId));
        new.retain(|&id| {
            let Location::Named(at) = self.code.location(id) else {
                return true;
            };
            let known = self.session.timeline().runtime_location(at.offset as u32);
            let name = |(_, it): &(_, _)| {
                name_runtime_location(&mut self.code, id, it, detail.unwrap_or_default())
            };
            known.map(name).is_none()
        });
        let resolver = detail.map(|_| &*self.resolver);
        name_locations(
            &mut self.code,
            new.into_iter(),
            resolver,
            detail.unwrap_or_default(),
        );
    }

    /// The objects that hold the locations walked so far, in the order in which they were mapped.
    pub(crate) fn walked_objects(&mut self) -> Vec<ObjectId> {
        self.update_objects();
        self.locations.move_new_to(&mut self.code);
        let mut is_hit = vec![false; self.code.objects().len()];
        let locations = self.code.locations.iter();
        locations.for_each(|(it, _)| is_hit[it.address().object.index()] = true);
        let ids = (0..).map(ObjectId).zip(is_hit);
        ids.filter_map(|(id, is_hit)| is_hit.then_some(id))
            .collect()
    }

    /// Names all locations and hands them over. Later walks number theirs from the start.
    pub(super) fn take_code(&mut self, detail: Detail) -> FrameTable {
        self.update_objects();
        self.symbolize(Some(detail));
        self.code.tell_overloads_apart();
        self.locations = Locations::default();
        std::mem::take(&mut self.code)
    }

    /// Names again the code of `earlier` whose file had a provisional id then, and has its hash now.
    pub(crate) fn name_hashed_objects(&self, earlier: &mut Profile, detail: Detail) {
        let (code, objects) = (&mut earlier.code, &self.session.timeline().objects);
        let update = |object: &mut Object| {
            let identity = object.key.identity.map(|it| objects.hashed(it));
            std::mem::replace(&mut object.key.identity, identity) != identity
        };
        let has_changed = Vec::from_iter(code.objects.iter_mut().map(update));
        let is_stale = |&id: &LocationId| has_changed[code.address(id).object.index()];
        let stale = Vec::from_iter(code.location_ids().filter(is_stale));
        name_locations(code, stale.into_iter(), Some(&self.resolver), detail);
    }

    /// Frees all that was read from binaries and maps, and the objects that are no longer mapped.
    /// Call it only when no location has been walked since a profile was made.
    pub(crate) fn forget_files(&mut self, options: ReaderOptions) {
        self.session.forget_objects();
        let resolver =
            Resolver::for_recording(self.recording(), options.store, !options.keep_mangled);
        self.resolver = Arc::new(resolver);
        (
            self.kernel_symbols,
            self.unwind_tables,
            self.lazy,
            self.code,
        ) = Default::default();
    }

    #[inline]
    pub(super) fn key(&self, object: ObjectId) -> &ObjectKey {
        &self.code.object(object).key
    }

    /// The location that `exact` shares with its neighbours in a function, if it does.
    #[inline(always)]
    pub(super) fn span_at(&self, exact: Address, detail: Detail) -> Option<LocationId> {
        let spans = &self.lazy[exact.object.index()].spans;
        if !spans.is_loaded() {
            self.load_spans(exact.object, detail);
        }
        spans.find(exact, |span| self.locations.intern(span))
    }

    #[cold]
    fn load_spans(&self, object: ObjectId, detail: Detail) {
        let key = self.key(object);
        // A build-id that is yet to come may name another file than the one at its path.
        let is_settled = key.identity.is_some() || self.session.has_ended();
        let is_readable = is_settled && matches!(key.kind, ObjectKind::File { .. });
        let load = || is_readable.then(|| self.resolver.spans(key, detail))?;
        self.lazy[object.index()].spans.count_lookup(load);
    }

    #[inline]
    pub(super) fn jit_epochs(&self, object: ObjectId) -> Option<&JitNames> {
        let ObjectKind::Jit(image) = &self.key(object).kind else {
            return None;
        };
        let read = || self.resolver().jit_epochs(image).map(Box::new);
        self.lazy[object.index()].jit.get_or_init(read).as_deref()
    }

    #[inline]
    pub(super) fn unwind_table(&self, object: ObjectId) -> Option<&UnwindTable> {
        let open = || {
            let (store, key) = (self.store().clone(), self.key(object).clone());
            let binary = store.open(&key).ok()?;
            let address = Arc::as_ptr(&binary) as usize;
            let table = Arc::new(UnwindTable::new(binary, move || store.debug_file(&key)));
            let mut shared = self.unwind_tables.lock();
            Some(shared.entry(address).or_insert(table).clone())
        };
        self.lazy[object.index()]
            .unwind
            .get_or_init(open)
            .as_deref()
    }
}
