//! What to tell the user about samples that were lost and stacks that were cut.
//!
//! `record` and the readers share it. A remedy depends on how the recording was made: nobody is
//! told to use an option that was in use, or one that cannot help them.

use super::{Recording, Timeline};
use crate::base::{Name, ObjectKind, StopReason};
use crate::format::{Attr, Flag, RawRecord, Reach, Setup, sample_bit};

/// A smaller share, in percent, does not change what a profile says, and gets no notice.
pub const NOTABLE_PERCENT: f64 = 0.5;
/// Nor do fewer cut stacks than this.
const NOTABLE_CUTS: u64 = 5;
/// Throttling lasts until the next timer tick, which is about this many nanoseconds away.
const THROTTLING: u64 = 2_000_000;
const LARGEST_COPY: u32 = RawRecord::MAX_SIZE as u32;
const JAVA_FLAG: &str = "-XX:+PreserveFramePointer";

/// How many stacks ended for each [`StopReason`].
pub type Endings = [u64; StopReason::ALL.len()];

/// How a recording was made, as far as remedies depend on that.
#[derive(Clone, Debug, Default)]
pub struct Advice {
    /// `None` unless our recorder said.
    setup: Option<Setup>,
    /// The bytes of stack that the recording holds for each sample.
    kept_stack: u32,
    has_frequency: bool,
    /// A JVM ran without [`JAVA_FLAG`].
    has_plain_java: bool,
}

impl Advice {
    /// The cause of [`StopReason::NoRegisters`], and its remedy.
    pub const NO_REGISTERS: &str = "those threads were asleep before recording began, and their callers depend on registers that cannot be read then; record from before they wait";

    pub fn new<'a>(setup: Option<Setup>, attrs: impl Iterator<Item = &'a Attr>) -> Self {
        let mut advice = Self {
            setup,
            ..Self::default()
        };
        for attr in attrs {
            if attr.samples(sample_bit::STACK_USER) {
                advice.kept_stack = advice.kept_stack.max(attr.sample_stack_user);
            }
            advice.has_frequency |= attr.has(Flag::Freq);
        }
        advice
    }

    pub fn of(recording: &Recording, timeline: &Timeline) -> Self {
        let attrs = recording.events.iter().map(|event| &event.attr);
        let mut advice = Self::new(recording.tally.setup, attrs);
        let own_arguments = recording.features.command_line.iter();
        for object in timeline.objects.ids() {
            if let ObjectKind::Jit(image) = timeline.objects.key(object).kind {
                let arguments = timeline.command_lines_of(image.pid);
                advice.note_runtime(&image.program, arguments.chain(own_arguments.clone()));
            }
        }
        advice
    }

    /// Takes in a program that generated code, and whatever is known of its arguments.
    pub fn note_runtime<'a>(
        &mut self,
        program: &[u8],
        arguments: impl IntoIterator<Item = &'a Name>,
    ) {
        let has_flag = |text: &Name| memchr::memmem::find(text, JAVA_FLAG.as_bytes()).is_some();
        self.has_plain_java |= program == b"java" && !arguments.into_iter().any(has_flag);
    }

    fn sample_less(&self) -> &'static str {
        match self.has_frequency {
            true => "lower -F",
            false => "raise -c",
        }
    }

    /// On `lost` samples for which a ring had no room, beside `kept` others.
    pub fn overflowed(&self, lost: u64, kept: u64) -> Option<String> {
        let more_room = match self.setup.is_some_and(|setup| setup.is_at_locked_limit) {
            true => "raise 'ulimit -l', which limits the rings",
            false => "raise -m",
        };
        let less = self.sample_less();
        lost_line(
            lost,
            kept,
            &format!("the recorder fell behind; {more_room}, or {less}"),
        )
    }

    /// On `lost` samples that the recorder gave up, beside `kept` others.
    pub fn shed(&self, lost: u64, kept: u64) -> Option<String> {
        let less = self.sample_less();
        let why = "unwinding or the output could not keep up";
        lost_line(
            lost,
            kept,
            &format!("{why}; {less}, or write somewhere faster"),
        )
    }

    /// On `count` throttlings of busy CPUs in a recording that lasted `nanoseconds`.
    pub fn throttled(&self, count: u64, nanoseconds: u64) -> Option<String> {
        let less = self.sample_less();
        (count > 1 && is_notable(count.saturating_mul(THROTTLING), nanoseconds)).then(|| {
            format!("The kernel throttled sampling {count} times, and took no samples meanwhile; {less}.")
        })
    }

    /// A line for each notable reason for which stacks of `samples` samples were cut.
    pub fn cut_stacks(&self, endings: &Endings, samples: u64) -> Vec<String> {
        let line = |(reason, &count): (StopReason, &u64)| {
            let share = percent(count, samples);
            let matters = count >= NOTABLE_CUTS && is_notable(count, samples);
            let why = self.why_cut(reason).filter(|_| matters)?;
            Some(format!(
                "{count} stacks ({share:.2}%) are marked [stack cut]: {why}."
            ))
        };
        let counts = StopReason::ALL.into_iter().zip(endings);
        counts.filter_map(line).collect()
    }

    fn why_cut(&self, reason: StopReason) -> Option<String> {
        let is_ours = self.setup.is_some() && self.kept_stack == 0;
        let why = match reason {
            StopReason::Complete => return None,
            StopReason::StackExhausted => return Some(self.why_exhausted()),
            StopReason::Overloaded => {
                return Some(format!(
                    "the recorder could not keep up; {}",
                    self.sample_less()
                ));
            }
            StopReason::JitEdge | StopReason::JitFrame if self.has_plain_java => {
                return Some(format!(
                    "Java's compiled code keeps no frame pointers; run java with {JAVA_FLAG}"
                ));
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
                "Go's runtime had left the goroutine's stack, as it does to grow it"
            }
            StopReason::NoStack => "the stack could not be read, as while a process execs or exits",
            StopReason::Skid => {
                "a precise event's stack is from after its instruction; record an event without :p or :P, as 'reperf record -g' does"
            }
            StopReason::NoRegisters => Self::NO_REGISTERS,
            StopReason::Unsupported => {
                "only x86-64 and AArch64 code is unwound; record other code with --call-graph fp"
            }
        };
        Some(why.to_owned())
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
            Some("a build that has frame pointers").filter(|_| self.kept_stack == 0),
        ];
        let remedies: Vec<_> = remedies.into_iter().flatten().collect();
        format!("the stack copy ran out; record {}", remedies.join(", or "))
    }
}

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// Whether `part` is enough of `whole` to deserve a notice.
pub fn is_notable(part: u64, whole: u64) -> bool {
    percent(part, whole) >= NOTABLE_PERCENT
}

fn lost_line(lost: u64, kept: u64, why: &str) -> Option<String> {
    let all = lost.saturating_add(kept);
    let share = percent(lost, all);
    is_notable(lost, all).then(|| format!("{lost} samples ({share:.2}%) were lost: {why}."))
}
