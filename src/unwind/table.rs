//! Everything that one binary says about its frames.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use gimli::{BaseAddresses, DebugFrame, EhFrame, EhFrameHdr, LittleEndian, UnwindSection, Vendor};

use super::cfi::{self, Bytes, Context, Fde, Index};
use super::derive::{self, Boundary, Flow, Instruction, MAX_INSTRUCTION_BYTES};
use super::go;
use super::machine::Machine;
use super::rule::Rule;
use crate::base::Arch;
use crate::binary::{Binary, Section};

/// How far an entry point's code without tables may run.
const ENTRY_BYTES: u64 = 256;
/// How far into a function without tables its frame pointer's set-up is looked for.
const FUNCTION_BYTES: usize = 64 << 10;
/// How far into a function without tables a frame is taken for a leaf's.
const LEAF_BYTES: u64 = 4 << 10;

type FindDebugFile = Box<dyn Fn() -> Option<Arc<Binary>> + Send + Sync>;

/// A binary's unwind information, shared between threads. Making one parses nothing.
pub struct UnwindTable {
    id: u64,
    binary: Arc<Binary>,
    /// Built only if the linker wrote no search table.
    eh_frame_index: OnceLock<Index>,
    is_python: OnceLock<bool>,
    find_debug_file: FindDebugFile,
    debug_frame: OnceLock<Option<(Arc<Binary>, Index)>>,
}

/// A call instruction.
pub(super) enum Call {
    /// To this distance from its return address.
    Direct(i64),
    Indirect,
}

/// A frame's place in a file's bytes.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    file: &'a [u8],
    offset: usize,
    pub exact: bool,
}

impl<'a> Site<'a> {
    /// The code that starts `back` bytes before the site.
    pub fn from(self, back: usize) -> &'a [u8] {
        (self.offset.checked_sub(back)).map_or(&[], |start| &self.file[start..])
    }

    /// Whether `code` starts at one of these distances before the site.
    pub fn within(self, code: &[u8], distances: &[usize]) -> bool {
        (distances.iter()).any(|&back| self.from(back).starts_with(code))
    }

    pub fn before(self, len: usize) -> &'a [u8] {
        &self.file[self.offset.saturating_sub(len)..self.offset]
    }
}

/// What an instruction set's code says by itself.
pub(super) struct Idioms {
    /// Rules that hold whatever the tables say.
    pub trampoline: fn(Site) -> Option<Rule>,
    /// The rule in a stub that the linker made. Also gets the file and the site's address.
    pub stub: fn(Site, &Binary, u64) -> Option<Rule>,
    /// Whether this is where a thread or a fiber ends, in code that was written by hand for that.
    pub ends_thread: fn(Site) -> bool,
    /// The instruction with which code at an address starts.
    pub decode: fn(&[u8], u64) -> Option<Instruction>,
    /// Whether a function may start after this code.
    pub boundary: fn(&[u8]) -> Option<Boundary>,
    /// Where the starts of functions are looked for.
    pub function_alignment: u64,
    /// Whether code runs straight on, through calls, to its end.
    pub runs_straight: fn(&[u8]) -> bool,
    pub sets_frame_pointer: fn(&[u8]) -> bool,
    /// The call with which code ends.
    pub last_call: fn(&[u8]) -> Option<Call>,
}

impl UnwindTable {
    /// `find_debug_file` is called at most once, and only for code that the binary does not describe.
    pub fn new(
        binary: Arc<Binary>,
        find_debug_file: impl Fn() -> Option<Arc<Binary>> + Send + Sync + 'static,
    ) -> Self {
        static TABLES_MADE: AtomicU64 = AtomicU64::new(0);
        Self {
            id: TABLES_MADE.fetch_add(1, Ordering::Relaxed),
            binary,
            eh_frame_index: OnceLock::new(),
            is_python: OnceLock::new(),
            find_debug_file: Box::new(find_debug_file),
            debug_frame: OnceLock::new(),
        }
    }

    pub fn binary(&self) -> &Arc<Binary> {
        &self.binary
    }

    pub(super) fn id(&self) -> u64 {
        self.id
    }

    /// The rule for a frame whose instruction pointer or return address is at `offset`.
    pub(super) fn rule(&self, offset: u64, exact: bool, context: &mut Context) -> Rule {
        self.find_rule(offset, exact, context)
            .unwrap_or(Rule::Undescribed {
                frameless: false,
                framed: false,
            })
    }

    fn find_rule(&self, offset: u64, exact: bool, context: &mut Context) -> Option<Rule> {
        let (machine, site) = self.site(offset, exact)?;
        let idioms = &machine.idioms;
        if let Some(rule) = (idioms.trampoline)(site) {
            return Some(rule);
        }
        let address = self
            .binary
            .address_of(offset.checked_sub((!exact).into())?)?;
        // Go's runtime fakes calls from any instruction, to preempt and to panic.
        if let Some(rule) = go::rule(machine, &self.binary, address, exact) {
            return Some(rule);
        }
        let described = self
            .eh_frame_rule(machine, address, context)
            .or_else(|| {
                self.is_entry_code(machine, address)
                    .then_some(Rule::Root { trampoline: false })
            })
            .or_else(|| exact.then(|| (idioms.stub)(site, &self.binary, address))?)
            .or_else(|| self.debug_frame_rule(machine, address, context));
        let needs_call = match &described {
            Some(Rule::Root { .. }) => false,
            Some(Rule::General(general)) => !general.signal,
            _ => true,
        };
        let has_no_call = !exact && needs_call && !self.follows_call(offset);
        if !exact && (has_no_call || described.is_none()) && (idioms.ends_thread)(site) {
            let trampoline = has_no_call;
            return Some(Rule::Root { trampoline });
        }
        if has_no_call {
            let entry = self.eh_frame_entry(address + 1);
            let starts_function = entry.is_some_and(|(.., fde)| fde.initial_address() > address);
            return Some(Rule::NotAReturn { starts_function });
        }
        described
            .or_else(|| self.derived_rule(machine, offset, exact))
            .or_else(|| {
                Some(Rule::Undescribed {
                    frameless: exact,
                    framed: (idioms.sets_frame_pointer)(site.before(FUNCTION_BYTES)),
                })
            })
    }

    /// The rule that the instructions prove, whatever the tables say.
    pub(super) fn derived_rule(&self, machine: &Machine, offset: u64, exact: bool) -> Option<Rule> {
        let site = |offset| Some(self.site(offset, true)?.1);
        let fetch = &mut |offset| (machine.idioms.decode)(site(offset)?.from(0), offset);
        let boundary_at =
            |offset| (machine.idioms.boundary)(site(offset)?.before(MAX_INSTRUCTION_BYTES));
        derive::from_exit(machine, offset, exact, fetch)
            .or_else(|| derive::from_entry(machine, offset, fetch, boundary_at))
    }

    /// Whether the call that returns to `offset` goes to code that reaches `leaf` with no frame.
    pub(super) fn calls_frameless_code(&self, offset: u64, leaf: u64) -> bool {
        let frameless = || {
            let (machine, callee) = self.direct_callee(offset)?;
            let len = leaf.checked_sub(callee).filter(|&len| len < LEAF_BYTES)?;
            let code = self.site(leaf, true)?.1.before(len as usize);
            Some(!(machine.idioms.sets_frame_pointer)(code))
        };
        frameless().unwrap_or(false)
    }

    /// The file offsets of the function at `offset`, if it has unwind tables.
    pub(super) fn function_at(&self, offset: u64) -> Option<std::ops::Range<u64>> {
        let (.., fde) = self.eh_frame_entry(self.binary.address_of(offset)?)?;
        let start = self.binary.offset_of(fde.initial_address())?;
        Some(start..start.saturating_add(fde.len()))
    }

    /// The file offsets of the function at `offset`, and of the parts that the compiler moved out
    /// of it: code that it jumps to, and that begins with a frame already made.
    pub fn parts_of_function(&self, offset: u64) -> Vec<std::ops::Range<u64>> {
        let mut parts = Vec::from_iter(self.function_at(offset));
        let (Some(main), Some((machine, _))) = (parts.first().cloned(), self.site(offset, true))
        else {
            return parts;
        };
        let (mut at, context) = (main.start, &mut Context::default());
        while let Some((_, site)) = self.site(at, true).filter(|_| at < main.end)
            && let Some(instruction) = (machine.idioms.decode)(site.from(0), at)
        {
            if let Flow::Branch(to) | Flow::Jump(to) = instruction.flow
                && !parts.iter().any(|part| part.contains(&to))
                && matches!(self.rule(to, true, context), Rule::Plain(it) if it.from_fp || it.cfa > 8)
            {
                parts.extend(self.function_at(to));
            }
            at += instruction.len as u64;
        }
        parts
    }

    /// Whether the call that returns to `offset` names `callee` itself.
    pub(super) fn calls(&self, offset: u64, callee: u64) -> bool {
        self.direct_callee(offset)
            .is_some_and(|(_, to)| to == callee)
    }

    pub(super) fn follows_call(&self, offset: u64) -> bool {
        let site = self.site(offset, false);
        site.is_some_and(|(machine, site)| (machine.idioms.last_call)(site.before(8)).is_some())
    }

    /// Whether a call, or the kernel for a signal handler, may have put `offset` on a stack.
    pub(super) fn may_be_returned_to(&self, offset: u64) -> bool {
        let is_trampoline = |(machine, site): (&Machine, Site)| (machine.idioms.trampoline)(site);
        self.follows_call(offset) || self.site(offset, false).and_then(is_trampoline).is_some()
    }

    pub(super) fn is_python(&self) -> bool {
        *self.is_python.get_or_init(|| {
            self.binary.has_section(".PyRuntime") && self.binary.address_size() == 8
        })
    }

    fn direct_callee(&self, offset: u64) -> Option<(&'static Machine, u64)> {
        let (machine, site) = self.site(offset, false)?;
        match (machine.idioms.last_call)(site.before(8))? {
            Call::Direct(distance) => Some((machine, offset.checked_add_signed(distance)?)),
            Call::Indirect => None,
        }
    }

    fn site(&self, offset: u64, exact: bool) -> Option<(&'static Machine, Site<'_>)> {
        let machine = Machine::of(self.binary.arch())?;
        let file = self.binary.data();
        let offset = usize::try_from(offset)
            .ok()
            .filter(|&at| at <= file.len())?;
        Some((
            machine,
            Site {
                file,
                offset,
                exact,
            },
        ))
    }

    /// Libraries may name any code as their entry point, but only a real one never branches or returns.
    fn is_entry_code(&self, machine: &Machine, address: u64) -> bool {
        let entry = self.binary.entry();
        let len = address.wrapping_sub(entry);
        if entry == 0 || len >= ENTRY_BYTES {
            return false;
        }
        let code = self.binary.bytes_at(entry).unwrap_or_default();
        // A return address has been moved back into its call, which is thus taken whole.
        let runs_to = |len: u64| {
            code.get(..len as usize)
                .is_some_and(machine.idioms.runs_straight)
        };
        runs_to(len) || runs_to(len + 1)
    }

    fn eh_frame_rule(
        &self,
        machine: &Machine,
        address: u64,
        context: &mut Context,
    ) -> Option<Rule> {
        let (section, bases, fde) = self.eh_frame_entry(address)?;
        let fetch = &mut |at| (machine.idioms.decode)(self.binary.bytes_at(at)?, at);
        // Assembly may begin and end an entry, and never describe the frame that it makes.
        let is_wrong = cfi::is_blank(&section, &bases, &fde)
            && derive::makes_frame(machine, fde.initial_address(), fetch);
        let rule = cfi::rule(machine, &section, &bases, &fde, address, context);
        rule.filter(|rule| !(is_wrong && matches!(rule, Rule::Plain(it) if it.cfa <= 8)))
    }

    fn eh_frame_entry(&self, address: u64) -> Option<(EhFrame<Bytes<'_>>, BaseAddresses, Fde<'_>)> {
        let frames = self.binary.eh_frame()?;
        let mut section = EhFrame::new(frames.data, LittleEndian);
        section.set_address_size(self.binary.address_size());
        section.set_vendor(self.vendor());
        let mut bases = BaseAddresses::default().set_eh_frame(frames.address);
        let header = self.binary.eh_frame_hdr().and_then(|header| {
            bases.eh_frame_hdr.section = Some(header.address);
            bases.eh_frame_hdr.data = Some(header.address);
            parse_header(header, &bases, self.binary.address_size())
        });
        let fde = match header.as_ref().and_then(|header| header.table()) {
            Some(table) => table
                .fde_for_address(&section, &bases, address, EhFrame::cie_from_offset)
                .ok()?,
            None => {
                let index = self
                    .eh_frame_index
                    .get_or_init(|| Index::build(&section, &bases));
                index.find(&section, &bases, address)?
            }
        };
        Some((section, bases, fde))
    }

    fn debug_frame_rule(
        &self,
        machine: &Machine,
        address: u64,
        context: &mut Context,
    ) -> Option<Rule> {
        let bases = BaseAddresses::default();
        let (file, index) = self
            .debug_frame
            .get_or_init(|| {
                let own = Some(self.binary.clone()).filter(|own| own.has_section(".debug_frame"));
                let file = own.or_else(&self.find_debug_file)?;
                let index = Index::build(&self.debug_frame_of(&file)?, &bases);
                Some((file, index))
            })
            .as_ref()?;
        let section = self.debug_frame_of(file)?;
        let fde = index.find(&section, &bases, address)?;
        cfi::rule(machine, &section, &bases, &fde, address, context)
    }

    fn debug_frame_of<'a>(&self, file: &'a Binary) -> Option<DebugFrame<Bytes<'a>>> {
        let mut section = DebugFrame::new(file.section(".debug_frame")?.data, LittleEndian);
        section.set_address_size(self.binary.address_size());
        section.set_vendor(self.vendor());
        Some(section)
    }

    fn vendor(&self) -> Vendor {
        match self.binary.arch() {
            Arch::Aarch64 => Vendor::AArch64,
            _ => Vendor::Default,
        }
    }
}

fn parse_header<'a>(
    header: Section<'a>,
    bases: &BaseAddresses,
    address_size: u8,
) -> Option<gimli::ParsedEhFrameHdr<Bytes<'a>>> {
    let parsed = EhFrameHdr::new(header.data, LittleEndian)
        .parse(bases, address_size)
        .ok()?;
    // gimli's search multiplies by the count without checking it.
    let count = parsed
        .table()
        .map_or(0, |table| table.iter(bases).size_hint().0);
    (count <= header.data.len()).then_some(parsed)
}
