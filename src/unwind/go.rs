//! Rules from Go's function table.

use super::machine::Machine;
use super::rule::{Plain, Resumption, Rule};
use super::{derive, x86_64};
use crate::base::Arch;
use crate::binary::Binary;

pub(super) fn rule(machine: &Machine, binary: &Binary, address: u64, exact: bool) -> Option<Rule> {
    let function = binary.go_functions()?.find(address)?;
    let size = function.frame_size(address)?;
    let name = function.name.strip_prefix(b"runtime.").unwrap_or_default();
    // In the others, paths that have changed stacks join paths that have not.
    let is_linear = matches!(name, b"mcall" | b"morestack" | b"systemstack");
    // Whether it is on another stack than its caller, if that is known.
    let has_switched = match (function.writes_stack_pointer(), exact) {
        (true, true) if !is_linear => None,
        (true, true) => {
            let fetch = &mut |at| (machine.idioms.decode)(binary.bytes_at(at)?, at);
            derive::keeps_stack(machine, function.start, address, fetch).map(|is_kept| !is_kept)
        }
        (switches, _) => Some(switches),
    };
    // What these call works for the scheduler or for a new thread, and not for a caller.
    let is_root = match name {
        b"mcall" => has_switched == Some(true),
        b"clone" | b"goschedImpl" | b"preemptPark" => !exact,
        _ => false,
    };
    if function.is_top_frame() || is_root {
        return Some(Rule::Root { trampoline: false });
    }
    let has_frame = size > 0;
    if has_switched != Some(false) {
        let (has_record, resumption) = match name {
            // Their callers have not set up a frame yet.
            b"morestack" => (false, Some(Resumption::InCaller)),
            b"mcall" => (false, None),
            b"systemstack" | b"asmcgocall" => (has_frame, Some(Resumption::InFrame(size as u64))),
            _ => (has_frame, None),
        };
        return Some(Rule::StackSwitch {
            has_record,
            resumption: resumption.filter(|_| has_switched.is_some()),
        });
    }
    Some(Rule::Plain(match binary.arch() {
        Arch::Aarch64 => Plain {
            cfa: size,
            return_slot: has_frame.then_some(-size),
            fp_slot: has_frame.then_some(-size - 8),
            has_record: has_frame,
            ..Plain::default()
        },
        _ => Plain {
            cfa: size + 8,
            fp_slot: has_frame.then_some(-16),
            has_record: has_frame,
            ..x86_64::pushed(0)
        },
    }))
}
