#!/bin/sh
# Remakes the files in this folder with reperf as of commit 7b486ea, which must be on PATH.
# Needs root. They hold only our own programs, and no stack memory, environment or other process.
set -eu
[ -n "${IN_NAMESPACE:-}" ] || IN_NAMESPACE=1 exec unshare --mount --uts "$0"
out=$(cd "$(dirname "$0")" && pwd)

# A private /mnt and host name keep this machine's names out of the files.
hostname fixture
mount -t tmpfs none /mnt
cp "$(command -v reperf)" "$out/../programs/spin.c" "$out/../programs/runtime.c" /mnt
cd /mnt
export HOME=/mnt PATH="/mnt:$PATH"
small='-O2 -Wl,-z,noseparate-code,-z,norelro'
cc $small -o spin spin.c -Wl,--build-id
cc $small -o hashed spin.c -Wl,--build-id=none
cc $small -o runtime runtime.c -DCODE='0xff, 0xcf, 0x75, 0xfc, 0xc3'

# Records until no sample lies in a system library, which the archive would bring along.
record() {
  name=$1.data
  shift
  while rm -f "$name"; reperf record -q -F 499 -e cpu-clock:u -o "$name" "$@"
    reperf report -i "$name" --stdio -q -s dso | grep -q '\.so\|vdso'; do :; done
}
record build-id ./spin 30
record hashed ./hashed 30
record map ./runtime pid list 0 from_map run 0 runtime 30
record dump ./runtime pid dump list 0 from_dump run 0 runtime 30
reperf record -q -F 499 -e cpu-clock:u -g -o stacks.data ./spin 30
for pid in $(cat pid); do rm -f "/tmp/perf-$pid.map"; done
for name in build-id map; do reperf archive $name.data; done

reperf buildid-cache --list | awk '$2 !~ /^\/(mnt|tmp)\// { print $1 }' |
  xargs -r -n 1 reperf buildid-cache --remove
tar --numeric-owner -czf cache.tar.gz .debug
install -m 644 ./*.data ./*.tar.zst cache.tar.gz "$out"
