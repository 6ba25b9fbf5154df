//! The words for each [`Notice`].

use std::fmt::{self, Display, Formatter};

use crate::base::{CpuMode, Name, StopReason, listed};
use crate::format::{RawRecord, Reach};
use crate::model::{
    Advice, MissingFile, NoSamples, Notice, Source, Unlike, UnnamedShare, Unsampled,
};
use crate::session::Damage;

const MOST_OBJECTS: usize = 4;
const LARGEST_COPY: u32 = RawRecord::MAX_SIZE as u32;
const NO_REGISTERS: &str = "those threads were asleep before recording began, and their callers depend on registers that cannot be read then; record from before they wait";

/// The notices of `sources`. With `attributed`, each says which file it is about.
pub fn of_sources(sources: &[Source], attributed: bool) -> Vec<String> {
    let mut lines = Vec::new();
    for Source {
        recording, notices, ..
    } in sources
    {
        for notice in notices {
            let text = match attributed && !names_its_file(notice) {
                true => format!("{}: {notice}", recording.name),
                false => notice.to_string(),
            };
            lines.extend(text.lines().map(String::from));
        }
    }
    lines
}

/// What a picture or an export must say of its sources, since it travels without the notices.
pub fn losses(sources: &[Source]) -> Vec<String> {
    let mut lines = Vec::new();
    for Source {
        recording, notices, ..
    } in sources
    {
        let name = &recording.name;
        lines.extend(notices.iter().filter_map(|notice| match notice {
            Notice::Lost { count, percent, .. } => {
                Some(format!("{count} samples ({percent:.2}%) of {name} were lost."))
            }
            Notice::Throttled { count, .. } => Some(format!(
                "The kernel throttled sampling {count} times in {name}, and took no samples meanwhile."
            )),
            _ => None,
        }));
        let damage = recording.tally.damage;
        lines.extend(damage.map(|damage| format!("{name} is damaged: {}.", damage.kind)));
    }
    lines
}

fn names_its_file(notice: &Notice) -> bool {
    use Notice::*;
    matches!(
        notice,
        Damaged { .. }
            | Unfinished { .. }
            | UnknownRecords { .. }
            | NoEventIds { .. }
            | NoSamples { .. }
            | NoCgroups { .. }
            | NoStacks { .. }
            | OtherValues { .. }
            | OtherEvents { .. }
            | EventsAdded { .. }
            | EventTakenFor { .. }
    )
}

impl Display for Notice {
    #[rustfmt::skip]
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        use Notice::*;
        match self {
            Damaged { file, damage, lost_build_ids } => damaged(f, file, damage, *lost_build_ids),
            Unfinished { file } => write!(f, "{file} is still being written, or its recorder was killed. All that was written is whole."),
            Lost { count, percent, shed, advice } => write!(f, "{count} samples ({percent:.2}%) were lost: {}.", advice.why_lost(*shed)),
            Throttled { count, advice } => write!(f, "The kernel throttled sampling {count} times, and took no samples meanwhile; {}.", advice.sample_less()),
            AuxData { bytes } => write!(f, "{bytes} bytes of hardware trace (AUX data) were skipped; 'perf inject --itrace' turns them into samples."),
            UnknownRecords { file, count } => write!(f, "{count} records of unknown types were skipped; {file} is from a newer perf, or corrupt."),
            NoEventIds { file } => write!(f, "The samples of {file} carry no event id, so all are counted under its first event."),
            NoSamples { file, why } => no_samples(f, file, *why),
            FromRecorder(text) => text.fmt(f),
            NoCgroups { file } => write!(f, "{file} holds no cgroups; record with --all-cgroups."),
            Unnamed { event, percent, objects } => {
                write!(f, "{percent:.2}% of {event} has no symbol name:")?;
                unnamed(f, objects)
            }
            MissingDwarf { event, percent, object, missing, others } => {
                let whole = event.as_ref().map_or("the samples".into(), Name::text);
                write!(f, "Inlined functions are not shown for {percent:.2}% of {whole}: {}", missing_file(object, missing, *others))
            }
            CutStacks { count, percent, reason, advice } => write!(f, "{count} stacks ({percent:.2}%) are marked [stack cut]: {}.", advice.why_cut(*reason)),
            CoreSum { event, parts } => write!(f, "{event} adds up the kinds of core; -e chooses one: {}.", listed(parts)),
            UnknownWaits { percent, were_sampled } => write!(f, "{percent:.2}% of waiting time is marked [stack unknown]: {}.", match were_sampled {
                true => "those switches were not sampled, their samples were lost, or their threads were asleep before and could not be read",
                false => "the kernel shows where threads wait only to root, or with kernel.perf_event_paranoid at 1 or below",
            }),
            EarlierWaits { percent } => write!(f, "{percent:.2}% of waiting time is marked [stack cut]: {NO_REGISTERS}."),
            UnknownRunning { percent, why } => write!(f, "{percent:.2}% of on-cpu is marked [stack unknown]: {}.", match why {
                Unsampled::All => "the recording has no cpu-clock, task-clock or cycles event",
                Unsampled::Kernel => "no sample fell there, as in the kernel, which was not sampled, or in threads that end within a few periods",
                Unsampled::Gaps => "no sample fell there, as in threads that end within a few periods, or where samples were lost or held back",
            }),
            UnendedWaits { count } => write!(f, "{count} waits are left out: their ends were lost, or came while recording was paused."),
            LacksField { event, field } => write!(f, "{event} has no number {field}, so it is left out."),
            NegativeValues { count, field } => write!(f, "{count} samples weigh nothing, since their {field} is below zero."),
            OtherValues { file, shown, others } => write!(f, "Showing {shown} of {file}; --weigh chooses another: {}.", listed(others)),
            OtherEvents { file, shown, others } => write!(f, "Showing {shown}, the busiest event of {file}; -e chooses another: {}.", listed(others)),
            EventsAdded { file, events } => write!(f, "These events of {file} are added up: {}.", listed(events)),
            NoStacks { file } => write!(f, "{file} has no stacks, so its samples count toward no caller; record with -g."),
            StaleSource { path, than_binary } => write!(f, "the source {path} is newer than the {}, so its text may not match the code", if *than_binary { "binary" } else { "recording" }),
            NoInlined { object, missing } => write!(f, "Inlined functions are not shown: {}", missing_file(object, missing, 0)),
            ObjectTakenFor { file, object, baseline } => write!(f, "{object} of {file} is compared with {baseline}, and shown under that name."),
            NotCompared { event, file, other } => write!(f, "Warning: {event} of {file} is not in {other}, so it is not compared with it."),
            UnlikeEvents { events: [a, b], files: [of_a, of_b], how } => match how {
                Unlike::Modes([in_a, in_b]) => write!(f, "Warning: {a} of {of_a} covers {}, but {b} of {of_b} covers {}; record both alike.", modes(*in_a), modes(*in_b)),
                Unlike::Cores => write!(f, "Warning: {a} of {of_a} is compared with {b} of {of_b}, but one covers only one kind of core."),
                Unlike::Clocks => write!(f, "{a} of {of_a} is compared with {b} of {of_b}; both count CPU time."),
            },
            EventTakenFor { file, event, wanted } => write!(f, "{event} of {file} is taken for {wanted}."),
        }
    }
}

fn modes(only: Option<CpuMode>) -> &'static str {
    match only {
        Some(CpuMode::Kernel) => "only the kernel",
        Some(_) => "only user space",
        None => "user space and the kernel",
    }
}

fn damaged(f: &mut Formatter, file: &str, damage: &Damage, lost_build_ids: bool) -> fmt::Result {
    let Damage { part, offset, kind } = damage;
    let part = part.map_or(String::new(), |number| format!("/data.{number}"));
    let unproven = match lost_build_ids {
        true => " Its build-ids are lost, so names are right only for files that are unchanged.",
        false => "",
    };
    write!(
        f,
        "Warning: {file}{part} is damaged at offset {offset}: {kind}. Every whole record was used; copy or record it again for the rest.{unproven}"
    )
}

fn no_samples(f: &mut Formatter, file: &str, why: NoSamples) -> fmt::Result {
    let why = match why {
        NoSamples::Filtered => return write!(f, "No sample of {file} passes the filters."),
        NoSamples::Unexplained => "",
        NoSamples::NothingRan => {
            ": what it watched hardly ran, or its events did not occur. 'reperf record --off-cpu' shows where threads wait"
        }
        NoSamples::NothingRanOrWaited => ": no thread that it watched ran or waited",
    };
    write!(f, "{file} has no samples{why}.")
}

fn unnamed(f: &mut Formatter, objects: &[UnnamedShare]) -> fmt::Result {
    for object in objects.iter().take(MOST_OBJECTS) {
        let why = object.why.as_deref().unwrap_or(match object.is_unmapped {
            true => {
                "the recording shows nothing mapped there; for kernel addresses, record as root"
            }
            false => "no symbol covers these addresses",
        });
        write!(f, "\n{:>8.2}%  {}: {why}", object.percent, object.dso)?;
    }
    if let Some(rest @ [_, ..]) = objects.get(MOST_OBJECTS..) {
        let share: f64 = rest.iter().map(|object| object.percent).sum();
        write!(f, "\n{share:>8.2}%  in {} other objects", rest.len())?;
    }
    Ok(())
}

/// What is wrong and what to do. `others` is how many more files of `object` are missing.
fn missing_file(object: &Name, file: &MissingFile, others: usize) -> String {
    match file {
        MissingFile::SplitUnit(path) => {
            let (files, them) = match others {
                0 => (format!("{path} is"), "it"),
                _ => (format!("{path} and {others} more .dwo files are"), "them"),
            };
            format!(
                "{files} missing, or of another build. Put {them} back, there or beside {object}, \
                 or supply {object}.dwp."
            )
        }
        MissingFile::Supplement(path) => format!(
            "{path}, into which dwz moved DWARF of {object}, is missing, or of another build. \
             Put it back, or install the debug package that holds it."
        ),
    }
}

impl Advice {
    fn sample_less(&self) -> &'static str {
        match self.has_frequency {
            true => "lower -F",
            false => "raise -c",
        }
    }

    fn why_lost(&self, shed: bool) -> String {
        let less = self.sample_less();
        match self.setup {
            _ if shed => format!(
                "unwinding or the output could not keep up; {less}, or write somewhere faster"
            ),
            Some(setup) if setup.is_at_locked_limit => format!(
                "the recorder fell behind; raise 'ulimit -l', which limits the rings, or {less}"
            ),
            _ => format!("the recorder fell behind; raise -m, or {less}"),
        }
    }

    fn why_cut(&self, reason: StopReason) -> String {
        let is_ours = self.setup.is_some() && self.kept_stack == 0;
        let why = match reason {
            StopReason::Complete => "",
            StopReason::StackExhausted => return self.why_exhausted(),
            StopReason::Overloaded => {
                return format!("the recorder could not keep up; {}", self.sample_less());
            }
            StopReason::JitEdge | StopReason::JitFrame if self.has_plain_java && !is_ours => {
                let flag = Self::JAVA_FLAG;
                return format!(
                    "Java's compiled code keeps no frame pointers; record with 'reperf record -g', or run java with {flag}"
                );
            }
            StopReason::JitEdge | StopReason::JitFrame if self.kept_stack > 0 => {
                "generated code may have had no frame of its own, and the recording lacks its instructions; record with 'reperf record -g', which reads them"
            }
            StopReason::JitEdge => {
                "generated code may have had no frame of its own yet, and its instructions could not show its caller"
            }
            StopReason::JitFrame => {
                "generated code may keep no frame pointer, and its instructions could not show its caller"
            }
            StopReason::NoRule => {
                "code without unwind tables, whose instructions do not show its caller; if it is yours, build it with -fasynchronous-unwind-tables, or give assembly .cfi directives"
            }
            StopReason::MissingBinary if is_ours => {
                "a binary was gone or unreadable before the recorder could open it"
            }
            StopReason::MissingBinary => {
                "a binary was not found; bring it with 'reperf archive' or --symfs"
            }
            StopReason::BadFrame => {
                "unwind tables gave an impossible caller; check the assembly or stack switching at the cut"
            }
            StopReason::DepthLimit
                if self.kept_stack > 0 || self.setup.is_some_and(|it| it.stack_copy > 0) =>
            {
                "they are deeper than the 2,048 frames that are kept"
            }
            StopReason::DepthLimit => {
                "they are deeper than kernel.perf_event_max_stack, or than the limit given; 'reperf record -g' keeps 2,048 frames"
            }
            StopReason::ReturnProbe => {
                "a return probe hid a caller; record without the probe, or with frame pointers on Linux 6.11 or later"
            }
            StopReason::StackSwitch => {
                "Go's runtime had left the goroutine's stack, which 'reperf record -g' as root follows on x86-64, or a virtual thread's callers were on Java's heap"
            }
            StopReason::NoStack => "the stack could not be read, as while a process execs or exits",
            StopReason::Skid => {
                "a precise event's stack is from after its instruction; record an event without :p or :P, as 'reperf record -g' does"
            }
            StopReason::NoRegisters => NO_REGISTERS,
            StopReason::Unverified => {
                "their Java code was first read after a garbage collection or a sweep, which may have replaced it, or the JVM had exited; record for longer"
            }
            StopReason::Unsupported => {
                "only x86 and AArch64 code is unwound; record other code with --call-graph fp"
            }
        };
        why.to_owned()
    }

    fn why_exhausted(&self) -> String {
        let reach = self.setup.map(|setup| setup.reach);
        let copy = self.setup.map_or(self.kept_stack, |setup| setup.stack_copy);
        let remedies = [
            match reach {
                Some(Reach::Pages) => {
                    return "they reach further than could be copied at the instant of their sample".to_owned();
                }
                Some(Reach::NeedsPrivilege) => Some("as root, which reads past it"),
                Some(Reach::NeedsKernel) => {
                    Some("on Linux 5.5 or later with BTF, where root reads past it")
                }
                Some(Reach::KeptStacks) => {
                    Some("as root without --keep-stacks, which reads past it")
                }
                Some(Reach::NeedsDescriptors) => Some("as root with a higher 'ulimit -n'"),
                Some(Reach::Tracepoints) => None,
                None => Some("with 'reperf record -g' as root, which reads past it"),
            },
            (copy < LARGEST_COPY).then_some("with --call-graph dwarf,65528"),
            (self.kept_stack == 0).then_some("a build that has frame pointers"),
        ];
        let remedies: Vec<_> = remedies.into_iter().flatten().collect();
        format!("the stack copy ran out; record {}", remedies.join(", or "))
    }
}
