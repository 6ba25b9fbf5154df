//! Vendors' event names, from libpfm4 if it is installed.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use parking_lot::{Mutex, MutexGuard};

use crate::format::{Attr, Endian};

const OS_PERF_EVENT: c_int = 1;
const KERNEL_AND_USER: c_int = 0x1 | 0x8;
const ATTR_UMASK: c_int = 1;
const PMU_CORE: c_int = 1;
const PMU_UNCORE: c_int = 2;
/// Above any release's `PFM_PMU_MAX`; the library refuses the ids that it lacks.
const PMU_LIMIT: c_int = 4096;

/// How each of the library's info structs begins.
#[repr(C)]
struct Label {
    name: *const c_char,
    description: *const c_char,
}

#[repr(C)]
struct PmuInfo {
    label: Label,
    size: usize,
    pmu: c_int,
    kind: c_int,
    events: c_int,
    first_event: c_int,
    counters: [c_int; 3],
    /// The lowest bit says that this machine has the PMU.
    flags: u32,
}

#[repr(C)]
struct EventInfo {
    label: Label,
    equivalent: *const c_char,
    size: usize,
    code: u64,
    identity: [c_int; 3],
    attributes: c_int,
    flags: [u32; 2],
}

#[repr(C)]
struct AttributeInfo {
    label: Label,
    equivalent: *const c_char,
    size: usize,
    code: u64,
    kind: c_int,
    details: [c_int; 3],
    default: u64,
}

#[repr(C)]
struct Encoding {
    attr: *mut u64,
    full_name: *mut *mut c_char,
    size: usize,
    results: [c_int; 4],
}

/// The initialized library.
pub struct Pfm {
    encode: unsafe extern "C" fn(*const c_char, c_int, c_int, *mut c_void) -> c_int,
    pmu_info: unsafe extern "C" fn(c_int, *mut PmuInfo) -> c_int,
    event_info: unsafe extern "C" fn(c_int, c_int, *mut EventInfo) -> c_int,
    attribute_info: unsafe extern "C" fn(c_int, c_int, c_int, *mut AttributeInfo) -> c_int,
    next_event: unsafe extern "C" fn(c_int) -> c_int,
    _library: libloading::Library,
}

/// One of the running CPU's PMUs, as the library models it.
#[derive(Clone, Debug)]
pub struct Model {
    pub name: String,
    pub is_core: bool,
    first_event: c_int,
}

impl Pfm {
    /// Loads the library on first use. It keeps global state, so callers take turns.
    pub fn get() -> Option<MutexGuard<'static, Self>> {
        static LOADED: OnceLock<Option<Mutex<Pfm>>> = OnceLock::new();
        let loaded = LOADED.get_or_init(|| Self::load().map(Mutex::new));
        Some(loaded.as_ref()?.lock())
    }

    fn load() -> Option<Self> {
        // SAFETY: the signatures are those of pfmlib.h for soname 4, and the pointers are stored
        // with the library that they point into.
        unsafe {
            let library = libloading::Library::new("libpfm.so.4").ok()?;
            let initialize: unsafe extern "C" fn() -> c_int =
                *library.get("pfm_initialize").ok()?;
            (initialize() == 0).then_some(())?;
            Some(Self {
                encode: *library.get("pfm_get_os_event_encoding").ok()?,
                pmu_info: *library.get("pfm_get_pmu_info").ok()?,
                event_info: *library.get("pfm_get_event_info").ok()?,
                attribute_info: *library.get("pfm_get_event_attr_info").ok()?,
                next_event: *library.get("pfm_get_event_next").ok()?,
                _library: library,
            })
        }
    }

    pub fn models(&self) -> Vec<Model> {
        let model = |id| {
            // SAFETY: the struct is plain data, and a size of zero asks for its first layout.
            let mut info: PmuInfo = unsafe { std::mem::zeroed() };
            // SAFETY: the library fills in no more than that layout.
            let found = unsafe { (self.pmu_info)(id, &mut info) } == 0;
            let present = info.flags & 1 != 0 && matches!(info.kind, PMU_CORE | PMU_UNCORE);
            (found && present).then(|| Model {
                name: info.label.texts().0,
                is_core: info.kind == PMU_CORE,
                first_event: info.first_event,
            })
        };
        (0..PMU_LIMIT).filter_map(model).collect()
    }

    /// The attr of `event` or `event.umask`, if the model has it.
    pub fn encode(&self, model: &Model, name: &str) -> Option<Attr> {
        let name = CString::new(format!("{}::{name}", model.name)).ok()?;
        // Room for any size of attr that the library was built with.
        let mut attr = [0u64; 64];
        let mut encoding = Encoding {
            attr: attr.as_mut_ptr(),
            full_name: ptr::null_mut(),
            size: size_of::<Encoding>(),
            results: [0; 4],
        };
        let argument = (&raw mut encoding).cast();
        // SAFETY: the name ends in a NUL, and the argument and its attr outlive the call.
        let status =
            unsafe { (self.encode)(name.as_ptr(), KERNEL_AND_USER, OS_PERF_EVENT, argument) };
        let bytes = attr.map(u64::to_ne_bytes);
        (status == 0).then(|| Attr::decode(bytes.as_flattened(), Endian::NATIVE))
    }

    /// A model's events, as names in perf's spelling with their descriptions.
    pub fn events(&self, model: &Model) -> Vec<(String, String)> {
        let mut events = Vec::new();
        let mut index = model.first_event;
        while index >= 0 {
            self.describe(index, &mut events);
            // SAFETY: the library checks the index.
            index = unsafe { (self.next_event)(index) };
        }
        events
    }

    fn describe(&self, index: c_int, events: &mut Vec<(String, String)>) {
        // SAFETY: the struct is plain data, and a size of zero asks for its first layout.
        let mut event: EventInfo = unsafe { std::mem::zeroed() };
        // SAFETY: the library checks the index, and fills in no more than that layout.
        if unsafe { (self.event_info)(index, OS_PERF_EVENT, &mut event) } != 0 {
            return;
        }
        let (name, description) = event.label.texts();
        let before = events.len();
        for attribute in 0..event.attributes {
            // SAFETY: as for the event.
            let mut info: AttributeInfo = unsafe { std::mem::zeroed() };
            // SAFETY: as for the event.
            let status =
                unsafe { (self.attribute_info)(index, attribute, OS_PERF_EVENT, &mut info) };
            if status == 0 && info.kind == ATTR_UMASK {
                let (umask, detail) = info.label.texts();
                let description = format!("{}: {detail}", description.trim_end_matches('.'));
                events.push((format!("{name}.{umask}").to_lowercase(), description));
            }
        }
        if events.len() == before {
            events.push((name.to_lowercase(), description));
        }
    }
}

impl Label {
    fn texts(&self) -> (String, String) {
        let text = |pointer: *const c_char| {
            if pointer.is_null() {
                return String::new();
            }
            // SAFETY: labels are only filled in by the library, with its static strings.
            let text = unsafe { CStr::from_ptr(pointer) };
            text.to_string_lossy().into_owned()
        };
        (text(self.name), text(self.description))
    }
}
