//! The event grammar, PMUs, `list` and `test`.

mod commands;
mod grammar;
mod hybrid;

use crate::support::*;

/// Lays out `sys/` for a hybrid CPU whose first core is of one kind and whose second is of another,
/// with two memory controllers. Their type is that of software events, so that they open.
fn hybrid_machine() -> Scratch {
    let scratch = Scratch::new();
    scratch.ok(r#"
        put() { mkdir -p "$(dirname "$1")"; echo "$2" > "$1"; }
        put sys/devices/system/cpu/online "$(cat /sys/devices/system/cpu/online)"
        mkdir -p sys/bus/event_source/devices; cd sys/bus/event_source/devices
        put cpu_core/type 4; put cpu_core/cpus 0
        put cpu_atom/type 10; put cpu_atom/cpus 1
        for core in cpu_core cpu_atom; do
            put $core/format/event config:0-7,32-35; put $core/format/umask config:8-15
            put $core/format/edge config:18; put $core/format/ldlat config1:0-15
        done
        put cpu_core/events/mem-loads event=0xcd,umask=0x1,ldlat=3
        put cpu_core/events/by-unit 'event=1,umask=?'
        put intel_pt/type 8; put arm_spe_0/type 9; put arm_spe_0/cpumask 0-1
        for box in uncore_imc_0 uncore_imc_1 uncore_imc_free_running_0; do
            put $box/type 1; put $box/cpumask 0; put $box/format/event config:0-7
            put $box/events/reads event=0; put $box/events/reads.scale 1e-9; put $box/events/reads.unit MiB
        done
    "#);
    scratch
}
