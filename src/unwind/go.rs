//! Rules from Go's function table.

use super::rule::{Plain, Resumption, Rule};
use super::x86_64;
use crate::base::Arch;
use crate::binary::Binary;

pub(super) fn rule(binary: &Binary, address: u64, exact: bool) -> Option<Rule> {
    let function = binary.go_functions()?.find(address)?;
    let size = function.frame_size(address)?;
    // What these call works for the scheduler or for a new thread, and not for a caller.
    let roots = ["mcall", "clone", "goschedImpl", "preemptPark"];
    let name = function.name.strip_prefix(b"runtime.").unwrap_or_default();
    if function.is_top_frame() || !exact && roots.iter().any(|root| root.as_bytes() == name) {
        return Some(Rule::Root { trampoline: false });
    }
    let has_frame = size > 0;
    if function.writes_stack_pointer() {
        let (has_record, resumption) = match name {
            // Their callers have not set up a frame yet.
            b"morestack" => (false, Some(Resumption::InCaller)),
            b"mcall" => (false, None),
            b"systemstack" | b"asmcgocall" => (has_frame, Some(Resumption::InFrame(size as u64))),
            _ => (has_frame, None),
        };
        return Some(Rule::StackSwitch {
            has_record,
            resumption: resumption.filter(|_| !exact),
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
