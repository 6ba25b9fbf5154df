//! What we ask of the kernel for each event, and what the recording says that we asked.

use super::Error;
use super::options::{CallGraph, Options, Privilege, parse_branch_filter};
use crate::base::Arch;
use crate::events::{Event, Rate};
use crate::format::{Attr, Flag, branch_bit, event_kind, read_bit, sample_bit as bit};
use crate::sys::procfs;
use crate::unwind;

const DEFAULT_FREQUENCY: u64 = 4000;
const LARGEST_DEFAULT_STACK_COPY: usize = 48 << 10;
const USUAL_DEFAULT_STACK_COPY: usize = 32 << 10;
const SMALLEST_DEFAULT_STACK_COPY: usize = 4 << 10;
/// A ring of stack copies should last about 30 ms at the default frequency.
pub const COPIES_WANTED: usize = 128;
/// The default copy shrinks below the usual size only for a ring to hold this many.
const COPIES_NEEDED: usize = 32;
/// With fewer copies than this in a ring, the default frequency falls until they last [`RING_MS`].
const COPIES_FOR_FULL_RATE: usize = 48;
const RING_MS: usize = 30;
/// About the most that a sample holds besides its stack and its callchain.
const OTHER_FIELDS: usize = 512;
/// Every record that the kernel sends us ends in these.
const TRAILER: u64 = bit::IDENTIFIER | bit::TID | bit::TIME | bit::CPU;
const TRACKING: [Flag; 5] = [
    Flag::Mmap,
    Flag::Mmap2,
    Flag::Comm,
    Flag::CommExec,
    Flag::Task,
];

/// Sets what an event's samples hold and how often they come. Returns a line for the user, if any.
pub fn configure(event: &mut Event, options: &Options) -> Result<Option<String>, Error> {
    let refuse = |why: &str| Err(Error::Misuse(format!("{}: {why}", event.name)));
    if event.terms.time == Some(false) {
        return refuse("samples always carry their time; leave out time=0");
    }
    if event
        .terms
        .overwrite
        .is_some_and(|own| own != options.overwrite.is_some())
    {
        return refuse("overwriting is for all events or none; use --overwrite");
    }
    if let Some(only) = options.only {
        event.attr.set(Flag::ExcludeKernel, only == Privilege::User);
        event.attr.set(Flag::ExcludeUser, only == Privilege::Kernel);
        event.attr.set(Flag::ExcludeHv, true);
    }
    event.attr.sample_type |= bit::IP | options.sample_fields & !bit::PERIOD;
    event.attr.read_format |= read_bit::LOST;
    if event.attr.kind == event_kind::TRACEPOINT {
        event.attr.sample_type |= bit::RAW;
    }
    configure_branches(event, options)?;
    configure_call_graph(event, options)?;
    configure_rate(event, options)
}

fn configure_rate(event: &mut Event, options: &Options) -> Result<Option<String>, Error> {
    // Hunting for a frequency, the kernel gives one page fault the weight of thousands.
    let is_occasional = event.attr.sample_period == 1
        || event.attr.kind == event_kind::SOFTWARE && !event.is_cpu_time();
    let asked = event.terms.rate.or(options.rate);
    let default = if is_occasional {
        Rate::Period(1)
    } else {
        Rate::Frequency(DEFAULT_FREQUENCY)
    };
    let attr = &mut event.attr;
    let frequency = match asked.unwrap_or(default) {
        Rate::Frequency(frequency) => frequency,
        Rate::Period(period) => {
            attr.sample_period = period;
            // With this field, the kernel samples every software event whatever its period.
            attr.sample_type |= if period == 1 { bit::PERIOD } else { 0 };
            return Ok(None);
        }
    };
    let limit = procfs::kernel_setting("perf_event_max_sample_rate").unwrap_or(frequency);
    attr.set(Flag::Freq, true);
    attr.sample_type |= bit::PERIOD;
    attr.sample_period = frequency.min(limit);
    let is_lowered = frequency > limit && frequency != u64::MAX;
    let line = || format!("{frequency} Hz is above kernel.perf_event_max_sample_rate");
    match is_lowered {
        true if options.strict_frequency => {
            Err(Error::Misuse(format!("{}; use -F {limit} or less", line())))
        }
        _ => Ok(is_lowered.then(|| format!("{}; sampling at {limit} Hz", line()))),
    }
}

fn configure_branches(event: &mut Event, options: &Options) -> Result<(), Error> {
    let bits = match event.terms.branch_type.as_deref() {
        Some("no") => 0,
        Some(list) => parse_branch_filter(list)?,
        None => options.branches,
    };
    if bits != 0 {
        event.attr.sample_type |= bit::BRANCH_STACK;
        event.attr.branch_sample_type = bits;
    }
    Ok(())
}

fn configure_call_graph(event: &mut Event, options: &Options) -> Result<(), Error> {
    let call_graph = match event.terms.call_graph.as_deref() {
        Some("no") => None,
        Some(mode) => Some(mode.parse()?),
        None => options.call_graph,
    };
    let Some(call_graph) = call_graph else {
        return Ok(());
    };
    let (attr, terms) = (&mut event.attr, &event.terms);
    attr.sample_type |= bit::CALLCHAIN;
    attr.sample_max_stack = terms.max_stack.unwrap_or(0);
    match (call_graph, unwind::sample_mask(Arch::host())) {
        (CallGraph::Unwind(size), Some(registers)) => {
            attr.sample_type |= bit::REGS_USER | bit::STACK_USER;
            attr.sample_regs_user = registers;
            attr.sample_stack_user = terms.stack_size.or(size).unwrap_or(0).next_multiple_of(8);
            // perf would show the kernel's walk and its own unwinding one after the other.
            attr.set(Flag::ExcludeCallchainUser, options.keep_stacks);
        }
        (CallGraph::Unwind(_), None) => {}
        (CallGraph::FramePointer(frames), _) => {
            attr.sample_max_stack = terms.max_stack.or(frames).unwrap_or(0)
        }
        (CallGraph::LastBranches, _) if attr.samples(bit::BRANCH_STACK) => {
            return Err(Error::Misuse(
                "--call-graph lbr needs the branch records to itself; leave out -b and -j".into(),
            ));
        }
        (CallGraph::LastBranches, _) => {
            attr.sample_type |= bit::BRANCH_STACK;
            attr.branch_sample_type = branch_bit::USER
                | branch_bit::CALL_STACK
                | branch_bit::NO_FLAGS
                | branch_bit::NO_CYCLES;
        }
    }
    // A reader can tell that the kernel cut a chain only if it knows the limit.
    if attr.sample_max_stack == 0 {
        attr.sample_max_stack = procfs::kernel_setting("perf_event_max_stack").unwrap_or(0);
    }
    Ok(())
}

/// The event that reports tasks and mappings, and nothing else.
pub fn tracker(options: &Options) -> Event {
    let mut event = Event::dummy();
    event.attr.read_format = read_bit::LOST;
    track(&mut event.attr, options);
    event
}

/// Makes an event report tasks and mappings.
pub fn track(attr: &mut Attr, options: &Options) {
    for flag in TRACKING.into_iter().chain([Flag::Ksymbol]) {
        attr.set(flag, true);
    }
    let release = rustix::system::uname();
    attr.set(
        Flag::BuildId,
        keeps_build_id_marks_apart(&release.release().to_string_lossy()),
    );
    attr.set(Flag::MmapData, options.sample_fields & bit::ADDR != 0);
}

/// An older kernel that gives us a build-id marks the same mapping's records for other profilers
/// as having one too, and they then take the inode for it.
fn keeps_build_id_marks_apart(release: &str) -> bool {
    let mut numbers = release
        .split(|c: char| !c.is_ascii_digit())
        .map(|it| it.parse().unwrap_or(0));
    (numbers.next(), numbers.next()) >= (Some(7), Some(3))
}

/// Prepares an event to share a ring of `ring_size` bytes, whose reader wakes at `watermark`.
pub fn fit_to_ring(attr: &mut Attr, ring_size: usize, watermark: usize, clock: Option<i32>) {
    attr.sample_type |= TRAILER;
    attr.set(Flag::SampleIdAll, true);
    attr.set(Flag::Watermark, true);
    attr.wakeup = u32::try_from(watermark).unwrap_or(u32::MAX);
    attr.set(Flag::UseClockid, clock.is_some());
    attr.clockid = clock.unwrap_or(0);
    if attr.samples(bit::STACK_USER) && attr.sample_stack_user == 0 {
        let usual = (ring_size / COPIES_NEEDED)
            .clamp(SMALLEST_DEFAULT_STACK_COPY, USUAL_DEFAULT_STACK_COPY);
        let size = (ring_size / COPIES_WANTED).clamp(usual, LARGEST_DEFAULT_STACK_COPY);
        attr.sample_stack_user = size as u32;
    }
}

/// Lowers the default frequency of an event whose ring would otherwise fill before its reader is
/// sure to run. Returns a line for the user if it did.
pub fn slow_to_ring(event: &mut Event, ring_size: usize, options: &Options) -> Option<String> {
    let is_default = event.terms.rate.or(options.rate).is_none() && options.ring_size.is_none();
    let attr = &mut event.attr;
    let copies = ring_size / sample_size(attr);
    if !is_default
        || !attr.has(Flag::Freq)
        || !attr.samples(bit::STACK_USER)
        || copies >= COPIES_FOR_FULL_RATE
    {
        return None;
    }
    let frequency = ((copies * 1000 / RING_MS) as u64 + 50) / 100 * 100;
    attr.sample_period = attr.sample_period.min(frequency.max(100));
    let (frequency, copy) = (attr.sample_period, attr.sample_stack_user >> 10);
    Some(format!(
        "Sampling at {frequency} Hz with {copy} KiB of stack, which rings of {} KiB can hold; raise 'ulimit -l' or run as root for more",
        ring_size >> 10
    ))
}

/// The bytes of stack that an event's samples always have room for. The kernel shortens the copy
/// so that the record fits its size field.
pub fn sure_copy(attr: &Attr) -> usize {
    let rest = OTHER_FIELDS + 8 * usize::from(attr.sample_max_stack);
    sample_size(attr).saturating_sub(rest)
}

/// About the most that one sample takes in a ring.
pub fn sample_size(attr: &Attr) -> usize {
    let stack = match attr.sample_stack_user {
        0 if attr.samples(bit::STACK_USER) => LARGEST_DEFAULT_STACK_COPY,
        size => size as usize,
    };
    (OTHER_FIELDS + stack + 8 * usize::from(attr.sample_max_stack)).min(u16::MAX.into())
}

/// An open event's attr as the recording holds it, with only the `optional` trailer fields.
pub fn recorded(opened: &Attr, optional: u64, options: &Options) -> Attr {
    let mut attr = opened.clone();
    attr.sample_type &= !(bit::IDENTIFIER | bit::CPU) | optional;
    attr.sample_type |= options.sample_fields & bit::PERIOD;
    attr.set(Flag::Watermark, false);
    attr.set(Flag::BuildId, false);
    attr.wakeup = 0;
    if !attr.samples(bit::READ) {
        attr.read_format = read_bit::ID;
    }
    if attr.samples(bit::STACK_USER) && !options.keep_stacks {
        attr.sample_type &= !(bit::REGS_USER | bit::STACK_USER);
        (attr.sample_regs_user, attr.sample_stack_user) = (0, 0);
        // The kernel's limit on frames is not that of the chains that we unwind.
        attr.sample_max_stack = u16::MAX;
    }
    attr
}

/// Credits a recorded event with the side-band that events outside the recording brought.
pub fn adopt_side_band(attr: &mut Attr, from: &Attr) {
    for flag in TRACKING.into_iter().chain([
        Flag::MmapData,
        Flag::Ksymbol,
        Flag::ContextSwitch,
        Flag::Cgroup,
    ]) {
        attr.set(flag, attr.has(flag) || from.has(flag));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_new_kernels_are_asked_for_build_ids() {
        let releases = ["5.15.0-91-generic", "6.12.3", "7.2-rc1", "7.3.0", "10.0"];
        let asked = releases.map(keeps_build_id_marks_apart);
        assert_eq!(asked, [false, false, false, true, true]);
    }
}
