//! A session joined to the binaries that it names. Every view of a recording starts here.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rustc_hash::FxHashMap;

use super::code::{Code, Location, LocationId};
use super::grain::SpanLocations;
use super::locations::Locations;
use crate::base::{Name, ObjectId, ObjectKey, ObjectKind};
use crate::binary::{Store, StoreOptions};
use crate::format::tracing::{EventFormat, TracingData};
use crate::format::{Attr, event_kind};
use crate::session::{self, Moment, Recording, Session, Window};
use crate::symbols::{Detail, JitNames, Place, Resolver};
use crate::unwind::UnwindTable;

#[derive(Clone, Debug, Default)]
pub struct ReaderOptions {
    /// What the recording itself says of its machine is filled in.
    pub store: StoreOptions,
    pub keep_mangled: bool,
}

pub struct Reader {
    session: Session,
    pub(super) resolver: Arc<Resolver>,
    tracing: OnceLock<Option<TracingData>>,
    /// The symbol and offset of each kernel address that a tracepoint has shown.
    kernel_symbols: Mutex<FxHashMap<u64, Option<(Name, u64)>>>,
    lazy: Vec<LazyTables>,
    /// By the address of the binary, which each keeps alive.
    unwind_tables: Mutex<FxHashMap<usize, Arc<UnwindTable>>>,
    locations: Mutex<Locations>,
    pub(super) code: Code,
}

#[derive(Default)]
struct LazyTables {
    unwind: OnceLock<Option<Arc<UnwindTable>>>,
    jit: OnceLock<Option<Box<JitNames>>>,
    spans: SpanLocations,
}

impl Reader {
    pub fn new(session: Session, options: ReaderOptions) -> Self {
        Self {
            resolver: Arc::new(Resolver::for_recording(
                session.recording(),
                options.store,
                !options.keep_mangled,
            )),
            session,
            kernel_symbols: Mutex::default(),
            tracing: OnceLock::new(),
            lazy: Vec::new(),
            unwind_tables: Mutex::default(),
            locations: Mutex::default(),
            code: Code::default(),
        }
    }

    #[inline]
    pub fn session(&self) -> &Session {
        &self.session
    }

    pub fn session_mut(&mut self) -> &mut Session {
        &mut self.session
    }

    #[inline]
    pub fn recording(&self) -> &Recording {
        self.session.recording()
    }

    /// The locations that had been walked by the last [`Reader::symbolize`].
    #[inline]
    pub fn code(&self) -> &Code {
        &self.code
    }

    pub fn store(&self) -> &Arc<Store> {
        self.resolver.store()
    }

    pub fn resolver(&self) -> &Resolver {
        &self.resolver
    }

    /// Appends the fields of a tracepoint's sample as escaped text.
    pub fn write_trace(&self, attr: &Attr, raw: &[u8], out: &mut Vec<u8>) {
        let symbol = |address| {
            let mut known = self
                .kernel_symbols
                .lock()
                .unwrap_or_else(PoisonError::into_inner);
            known
                .entry(address)
                .or_insert_with(|| self.kernel_symbol(address))
                .clone()
        };
        if let Some(format) = self.trace_format(attr).filter(|_| !raw.is_empty()) {
            format.write(raw, &symbol, out);
        }
    }

    fn kernel_symbol(&self, address: u64) -> Option<(Name, u64)> {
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
    pub fn trace_format(&self, attr: &Attr) -> Option<&EventFormat> {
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

    pub fn next_window(&mut self) -> Result<Option<Window>, session::Error> {
        let window = self.session.next_window()?;
        let objects = &self.session.timeline().objects;
        self.lazy
            .resize_with(objects.ids().len(), LazyTables::default);
        for id in objects.ids() {
            let key = objects.key(id);
            if self
                .code
                .objects()
                .get(id.index())
                .is_none_or(|known| known.key != key)
            {
                self.resolver.store().announce(&key);
                self.code.set_object(id, key);
                self.lazy[id.index()] = LazyTables::default();
            }
        }
        Ok(window)
    }

    /// Names the locations that walkers have met since the last call. With no `detail`, no symbol
    /// is read and each stays an address in its object.
    pub fn symbolize(&mut self, detail: Option<Detail>) {
        let mut code = std::mem::take(&mut self.code);
        code.extend(
            &self.locations(),
            detail.map(|_| self.resolver()),
            detail.unwrap_or_default(),
        );
        self.code = code;
    }

    pub(super) fn locations(&self) -> MutexGuard<'_, Locations> {
        self.locations
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub(super) fn key(&self, object: ObjectId) -> &ObjectKey {
        &self.code.object(object).key
    }

    /// The location that `exact` shares with its neighbours in a function, if it does.
    #[inline(always)]
    pub(super) fn span_at(&self, exact: Location, detail: Detail) -> Option<LocationId> {
        let spans = &self.lazy[exact.object.index()].spans;
        if !spans.is_loaded() {
            self.meet(exact.object, detail);
        }
        spans.find(exact, |span| self.locations().intern(span))
    }

    #[cold]
    fn meet(&self, object: ObjectId, detail: Detail) {
        let key = self.key(object);
        // A build-id that is yet to come may name another file than the one at its path.
        let is_settled = key.identity.is_some() || self.session.has_ended();
        let is_readable = is_settled && matches!(key.kind, ObjectKind::File { .. });
        let load = || is_readable.then(|| self.resolver.spans(key, detail))?;
        self.lazy[object.index()].spans.meet(load);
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
            let mut shared = self
                .unwind_tables
                .lock()
                .unwrap_or_else(PoisonError::into_inner);
            Some(shared.entry(address).or_insert(table).clone())
        };
        self.lazy[object.index()]
            .unwind
            .get_or_init(open)
            .as_deref()
    }
}
