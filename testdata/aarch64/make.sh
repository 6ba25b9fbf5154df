#!/bin/sh
# Rebuilds `frames`, and `frames.ko` as a stand-in for a kernel module, from frames.s. Needs gcc-aarch64-linux-gnu.
set -eu
cd "$(dirname "$0")"
aarch64-linux-gnu-gcc -nostdlib -static -Wl,--eh-frame-hdr,--build-id,-z,max-page-size=16 -o frames frames.s
aarch64-linux-gnu-objcopy --strip-debug frames
aarch64-linux-gnu-gcc -nostdlib -r -Wl,--build-id -o frames.ko frames.s
chmod -x frames
