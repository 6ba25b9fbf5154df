#!/bin/sh
# Fills .fuzz/corpus from our own programs and recordings. Needs a C and a C++ compiler, zstd, and reperf on PATH.
set -eu
cd "$(dirname "$0")"
data=$PWD/../testdata
for target in fuzz_targets/*.rs; do
    name=$(basename "$target" .rs)
    mkdir -p "corpus/$name"
    [ ! -d "$data/parsers/$name" ] || cp "$data/parsers/$name"/* "corpus/$name"
done
cd corpus
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

cp "$data"/recordings/*.data recording
reperf export --format pprof -i recording/stacks.data | gunzip >import/pprof
reperf export --format folded -i recording/stacks.data >import/folded

small='-O2 -Wl,-z,noseparate-code,-z,norelro'
cc $small -g -o elf/inlined "$data/programs/inlined.c"
cc $small -gdwarf-4 -o elf/dwarf4 "$data/programs/inlined.c"
cc $small -g -gz -o elf/compressed "$data/programs/inlined.c"
cc $small -s -fcf-protection -Wl,-z,now -o elf/stripped "$data/programs/spin.c"
echo 'namespace { template <class T> [[gnu::noinline]] T f(T a) { return a * a; } } int main(int n, char **) { return f(n); }' |
    c++ $small -g -x c++ -o elf/mangled -
cp "$data/aarch64/frames" elf/aarch64

cp elf/stripped elf/aarch64 cfi
cc $small -g -fno-asynchronous-unwind-tables -o cfi/debug-frame "$data/programs/spin.c"
cc $small -s -pthread -o cfi/frames "$data/programs/frames.c"

cp "$data/recordings/spin" "$data/recordings/flat.data" "$work"
(
    cd "$work"
    export HOME="$work"
    reperf buildid-cache --add spin
    reperf archive flat.data
    tar --zstd -xf flat.data.tar.zst flat.data
    mkdir threads
    mv flat.data threads/data
    : >threads/data.0
    tar -b 1 -cf threads.tar threads/data threads/data.0
)
cp "$work/flat.data.tar.zst" "$work/threads.tar" archive
zstd -qdf archive/flat.data.tar.zst
