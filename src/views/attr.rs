//! An attr's fields as `evlist -v` and the header list them.

use crate::format::{Attr, Flag};

const SAMPLE_BITS: &str = "IP TID TIME ADDR READ CALLCHAIN ID CPU PERIOD STREAM_ID RAW BRANCH_STACK REGS_USER \
    STACK_USER WEIGHT DATA_SRC IDENTIFIER TRANSACTION REGS_INTR PHYS_ADDR AUX CGROUP DATA_PAGE_SIZE \
    CODE_PAGE_SIZE WEIGHT_STRUCT";
const READ_BITS: &str = "TOTAL_TIME_ENABLED TOTAL_TIME_RUNNING ID GROUP LOST";
const BRANCH_BITS: &str = "USER KERNEL HV ANY ANY_CALL ANY_RETURN IND_CALL ABORT_TX IN_TX NO_TX COND CALL_STACK \
    IND_JUMP CALL NO_FLAGS NO_CYCLES TYPE_SAVE HW_INDEX PRIV_SAVE COUNTERS";

/// The name and value of each field that is not zero.
pub fn attr_fields(attr: &Attr) -> Vec<(&'static str, String)> {
    let number = |name, value: u64| (value != 0).then(|| (name, value.to_string()));
    let hex = |name, value: u64| (value != 0).then(|| (name, format!("{value:#x}")));
    let bits = |name, value: u64, names: &str| {
        let set = names
            .split(' ')
            .zip(0..)
            .filter(|(_, bit)| value >> bit & 1 != 0);
        (value != 0).then(|| {
            (
                name,
                set.map(|(name, _)| name).collect::<Vec<_>>().join("|"),
            )
        })
    };
    let before = [
        number("type", attr.kind.into()),
        number("size", attr.size.into()),
        hex("config", attr.config),
        number("{ sample_period, sample_freq }", attr.sample_period),
        bits("sample_type", attr.sample_type, SAMPLE_BITS),
        bits("read_format", attr.read_format, READ_BITS),
    ];
    let flags = Flag::NAMED
        .iter()
        .map(|&(flag, name)| number(name, attr.has(flag).into()));
    let after = [
        number("precise_ip", attr.precise_ip().into()),
        number("{ wakeup_events, wakeup_watermark }", attr.wakeup.into()),
        number("bp_type", attr.bp_type.into()),
        hex("{ bp_addr, config1 }", attr.config1),
        hex("{ bp_len, config2 }", attr.config2),
        bits("branch_sample_type", attr.branch_sample_type, BRANCH_BITS),
        hex("sample_regs_user", attr.sample_regs_user),
        number("sample_stack_user", attr.sample_stack_user.into()),
        attr.has(Flag::UseClockid)
            .then(|| ("clockid", attr.clockid.to_string())),
        hex("sample_regs_intr", attr.sample_regs_intr),
        number("aux_watermark", attr.aux_watermark.into()),
        number("sample_max_stack", attr.sample_max_stack.into()),
        number("aux_sample_size", attr.aux_sample_size.into()),
        hex("config3", attr.config3),
    ];
    before
        .into_iter()
        .chain(flags)
        .chain(after)
        .flatten()
        .collect()
}
