//! Rules from the call frame information in `.eh_frame` and `.debug_frame`.

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EndianSlice, LittleEndian, RegisterRule, UnwindExpression,
    UnwindSection,
};
use rustc_hash::FxHashMap;

use super::machine::Machine;
use super::rule::{Cfa, General, Recovery, Rule};

pub(super) type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub(super) type Fde<'a> = gimli::FrameDescriptionEntry<Bytes<'a>>;
pub(super) type Context = gimli::UnwindContext<usize>;

// These bound the work for one address. Both are far above what compilers write.
const MAX_ENTRY_BYTES: usize = 1 << 20;
const MAX_EXPRESSION_BYTES: usize = 256;

/// Where each function's entry is, for a section that comes without a search table.
pub(super) struct Index(Vec<(u64, usize)>);

impl Index {
    pub fn build<'a, S: UnwindSection<Bytes<'a>>>(section: &S, bases: &BaseAddresses) -> Self {
        let mut functions = Vec::new();
        let mut entries = section.entries(bases);
        let mut parsed = FxHashMap::default();
        let mut common_entry = |section: &S, bases: &_, offset: S::Offset| {
            let known = parsed.entry(gimli::UnwindOffset::into(offset));
            known
                .or_insert_with(|| section.cie_from_offset(bases, offset))
                .clone()
        };
        while let Ok(Some(entry)) = entries.next() {
            // Linkers leave the entries of discarded functions behind, at address zero.
            if let CieOrFde::Fde(partial) = entry
                && let Ok(fde) = partial.parse(&mut common_entry)
                && fde.initial_address() != 0
                && fde.len() != 0
            {
                functions.push((fde.initial_address(), fde.offset()));
            }
        }
        functions.sort_unstable();
        Self(functions)
    }

    pub fn find<'a, S: UnwindSection<Bytes<'a>>>(
        &self,
        section: &S,
        bases: &BaseAddresses,
        address: u64,
    ) -> Option<Fde<'a>> {
        let after = self.0.partition_point(|&(start, _)| start <= address);
        let offset = self.0[after.checked_sub(1)?].1;
        let fde = section.fde_from_offset(bases, offset.into(), S::cie_from_offset);
        fde.ok().filter(|fde| fde.contains(address))
    }
}

/// Whether `fde` adds nothing to the rule that all functions start with.
pub(super) fn is_blank<'a>(
    section: &impl UnwindSection<Bytes<'a>>,
    bases: &BaseAddresses,
    fde: &Fde<'a>,
) -> bool {
    let first = fde.instructions(section, bases).next();
    matches!(first, Ok(None | Some(gimli::CallFrameInstruction::Nop)))
}

/// The rule that `fde` gives for `address`, if it can be understood.
pub(super) fn rule<'a>(
    machine: &Machine,
    section: &impl UnwindSection<Bytes<'a>>,
    bases: &BaseAddresses,
    fde: &Fde<'a>,
    address: u64,
    context: &mut Context,
) -> Option<Rule> {
    if fde.entry_len().max(fde.cie().entry_len()) > MAX_ENTRY_BYTES {
        return None;
    }
    let row = fde.unwind_info_for_address(section, bases, context, address);
    let row = row.ok()?;
    let return_column = fde.cie().return_address_register();
    if row.register(return_column) == Some(RegisterRule::Undefined) {
        return Some(Rule::Root { trampoline: false });
    }
    let code = |expression: &UnwindExpression<usize>| {
        let code = expression.get(section).ok()?.0.slice();
        (code.len() <= MAX_EXPRESSION_BYTES).then(|| Box::from(code))
    };
    let recovery = |rule: &RegisterRule<usize>| match rule {
        RegisterRule::Offset(offset) => Some(Recovery::Slot(*offset)),
        RegisterRule::ValOffset(offset) => Some(Recovery::CfaPlus(*offset)),
        RegisterRule::Register(other) => machine.register(*other).map(Recovery::Register),
        RegisterRule::Expression(expression) => code(expression).map(Recovery::SlotExpression),
        RegisterRule::ValExpression(expression) => code(expression).map(Recovery::Expression),
        _ => None,
    };
    let changed = row
        .registers()
        .filter(|(_, rule)| *rule != RegisterRule::SameValue);
    let recoveries = changed.filter_map(|(register, rule)| {
        let register = machine.register(*register)?;
        Some((register, recovery(rule).unwrap_or(Recovery::Lost)))
    });
    let general = General {
        cfa: match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Cfa::Register(machine.register(*register)?, *offset)
            }
            CfaRule::Expression(expression) => Cfa::Expression(code(expression)?),
        },
        recoveries: recoveries.collect(),
        return_column: machine.register(return_column)?,
        signal: fde.is_signal_trampoline(),
    };
    Some(match general.to_plain(machine) {
        Some(plain) => Rule::Plain(plain),
        None => Rule::General(general),
    })
}
