#!/bin/sh
# Remakes the recordings in this folder, and `spin`, the program that they profile.
# Needs root, and reperf and perf on PATH. None holds stack memory, an environment or another process.
set -eu
[ -n "${IN_NAMESPACE:-}" ] || IN_NAMESPACE=1 exec unshare --mount --uts "$0"
out=$(cd "$(dirname "$0")" && pwd)
exec 3<"$(command -v reperf)" 4<"$out/../programs/spin.c"

# A private /mnt and host name keep this machine's names out of the files.
hostname fixture
mount -t tmpfs none /mnt
mount -t tracefs none /sys/kernel/tracing 2>/dev/null || true
cd /mnt
cat <&3 >reperf
cat <&4 >spin.c
chmod +x reperf
export HOME=/mnt PATH="/mnt:$PATH"
cc -O2 -g -fno-omit-frame-pointer -Wl,-z,noseparate-code,-z,norelro,--build-id -o spin spin.c

rate='-F 999'
reperf record -q $rate -e cpu-clock:u -o flat.data ./spin 30
reperf record -q $rate -e cpu-clock:u -g -o stacks.data ./spin 30
reperf record -q $rate -e cpu-clock:u -g -z -o compressed.data ./spin 30
reperf record -q $rate -e cpu-clock:u -g -o - ./spin 30 >pipe.data
reperf record -q -e 'cpu-clock/freq=499/u,page-faults/period=4/u' -d -W --sample-cpu -o events.data ./spin 30
reperf record -q -e 'syscalls:sys_enter_mmap,sched:sched_process_exit' -o tracepoint.data ./spin 3
reperf record -q $rate -e cpu-clock:u --off-cpu -o waits.data sh -c 'sleep 0.01; ./spin 10'

perf='perf record -q --no-bpf-event'
$perf $rate -e cpu-clock:u -g -o perf-stacks.data ./spin 30
$perf $rate -e cpu-clock:u -g -z -o perf-compressed.data ./spin 30
$perf $rate -e cpu-clock:u -g -o - ./spin 30 >perf-pipe.data
$perf $rate -e '{cpu-clock:u,page-faults:u}:S' -o perf-group.data ./spin 30

install -m 644 spin ./*.data "$out"
