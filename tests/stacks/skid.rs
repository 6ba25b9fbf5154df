//! Precise samples, simulated from the steps of a real program: one step's instruction pointer
//! with the other registers and the stack of a later one.

use std::sync::Arc;

use reperf::base::{Arch, StopReason};
use reperf::binary::Binary;
use reperf::capture::recorder::{CallGraph, Options};
use reperf::format::{Attr, Endian, Sample, Words, event_kind};
use reperf::sys::sysfs::Sysfs;
use reperf::unwind::{Code, Snapshot, UnwindTable, Unwinder, sample_mask};

use crate::support::*;

const REGISTER_BYTES: usize = 17 * 8;
const PC: std::ops::Range<usize> = 64..72;

#[test]
fn a_stack_from_after_its_instruction_is_right_or_cut() {
    let scratch = Scratch::new();
    scratch.ok("cc -O2 -no-pie -o steps \"$PROGRAMS/steps.c\"; ./steps > trace");
    let binary = Arc::new(Binary::open(&scratch.path("steps")).unwrap());
    let (table, trace) = (
        UnwindTable::new(binary.clone(), || None),
        scratch.read("trace"),
    );
    let steps: Vec<&[u8]> = trace.chunks(REGISTER_BYTES + 2048).collect();
    let mut unwinder = Unwinder::default();
    let mut unwind = |step: &[u8], later: &[u8], has_skid, has_chain: bool| {
        let mut registers = later[..REGISTER_BYTES].to_vec();
        registers[PC].copy_from_slice(&step[PC]);
        let snapshot = Snapshot {
            arch: Arch::X86_64,
            abi: 2,
            mask: sample_mask(Arch::X86_64).unwrap(),
            registers: Words::new(&registers, Endian::Little),
            stack: &later[REGISTER_BYTES..],
            kernel_chain: Words::new(if has_chain { &later[PC] } else { &[] }, Endian::Little),
            has_skid,
            ..Snapshot::default()
        };
        let code_at = |address| match binary.offset_of(address) {
            Some(offset) => Code::File {
                table: &table,
                offset,
            },
            None => Code::Missing,
        };
        let mut frames = Vec::new();
        let stop = unwinder.unwind(&snapshot, code_at, &mut frames);
        (frames, stop)
    };
    for has_chain in [false, true] {
        let (mut wrong_if_trusted, mut confirmed) = (0, 0);
        for window in steps.windows(21) {
            let (step, later) = (window[0], window[20]);
            let (truth, _) = unwind(step, step, false, false);
            let (trusted, _) = unwind(step, later, false, has_chain);
            wrong_if_trusted += usize::from(!truth.starts_with(&trusted));
            match unwind(step, later, true, has_chain) {
                (frames, StopReason::Skid) => assert_eq!(frames, truth[..1]),
                (frames, _) => {
                    assert_eq!(frames, truth);
                    confirmed += 1;
                }
            }
        }
        assert!(
            wrong_if_trusted > 0 && confirmed > steps.len() / 2,
            "{wrong_if_trusted} {confirmed} of {}",
            steps.len()
        );
    }
}

#[test]
fn only_precise_hardware_events_have_skid_and_the_default_for_unwinding_is_none() {
    let has_skid = |kind, precision| {
        let mut attr = Attr {
            kind,
            ..Attr::default()
        };
        attr.set_precise_ip(precision);
        let in_user_code = Sample {
            misc: 2,
            ..Sample::default()
        };
        Snapshot::of(Arch::X86_64, &attr, &in_user_code).has_skid
    };
    assert!(has_skid(event_kind::HARDWARE, 2));
    assert!(!has_skid(event_kind::HARDWARE, 0) && !has_skid(event_kind::SOFTWARE, 3));

    let is_precise = |call_graph| {
        let options = Options {
            call_graph,
            ..Options::default()
        };
        options.default_events(&Sysfs::system()).events[0]
            .name
            .ends_with('P')
    };
    assert!(is_precise(None) && !is_precise(Some(CallGraph::Unwind(None))));
}
