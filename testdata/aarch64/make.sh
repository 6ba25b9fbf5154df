#!/bin/sh
# Rebuilds `frames` from frames.s. Needs gcc-aarch64-linux-gnu.
set -eu
cd "$(dirname "$0")"
aarch64-linux-gnu-gcc -nostdlib -static -Wl,--eh-frame-hdr,--build-id,-z,max-page-size=16 -o frames frames.s
aarch64-linux-gnu-objcopy --strip-debug frames
chmod -x frames
