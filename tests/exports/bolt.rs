//! BOLT's `perf2bolt`, with reperf as the `perf` that it runs.

use reperf::base::CpuMode;
use reperf::format::{
    BranchStack, FileId, Mmap, MmapExtension, Record, Sample, branch_bit, sample_bit,
};

use crate::names::lookup::offsets_of;
use crate::support::Scratch;
use crate::support::synthetic::{Synthetic, native, words};

/// The lines of the profile that `perf2bolt` makes with this `perf`, sorted.
fn profile(scratch: &Scratch, perf: &str, flags: &str) -> String {
    scratch.ok(&format!(
        "mkdir -p bin; ln -sf \"$(command -v {perf})\" bin/perf; rm -f fdata
         PATH=$PWD/bin:$PATH /usr/lib/llvm-19/bin/perf2bolt {flags} -p perf.data -o fdata spin >&2
         sort fdata"
    ))
}

#[test]
#[ignore = "needs bolt-19 and perf"]
fn perf2bolt_makes_the_same_profile_as_with_perf() {
    for (link, record) in [("-pie", "./spin"), ("-no-pie", "-d sh -c './spin; :'")] {
        let scratch = Scratch::new();
        scratch.build_spin(&format!("-Wl,--emit-relocs {link}"));
        scratch.ok(&format!("reperf record -e cpu-clock:u {record}"));
        let ours = profile(&scratch, "$REPERF", "-nl");
        assert!(ours.contains("1 leaf "), "{ours}");
        assert_eq!(ours, profile(&scratch, "perf", "-nl"), "{link}");
    }
}

#[test]
#[ignore = "needs bolt-19"]
fn perf2bolt_counts_branches() {
    const BASE: u64 = 0x5555_0000_0000;
    let scratch = Scratch::new();
    scratch.build_spin("-Wl,--emit-relocs -pie -Wl,-z,noseparate-code");
    let [mid, leaf] = ["mid", "leaf"].map(|name| offsets_of(&scratch, "spin", name).start);
    let listing = scratch.ok("objdump -w --disassemble=mid spin");
    let call = listing.lines().find(|line| line.ends_with("<leaf>"));
    let call = call.unwrap().split(':').next().unwrap().trim();
    let call = u64::from_str_radix(call, 16).unwrap();

    let mut recording = Synthetic::new(&["cycles"]);
    // BOLT cannot parse stacks, from perf either.
    recording.events[0].attr.sample_type &= !sample_bit::CALLCHAIN;
    recording.events[0].attr.sample_type |= sample_bit::BRANCH_STACK;
    recording.events[0].attr.branch_sample_type = branch_bit::ANY;
    recording
        .on(7, 7)
        .comm("spin", true)
        .push(Record::Mmap(Mmap {
            mode: CpuMode::User,
            pid: 7,
            tid: 7,
            start: BASE,
            len: 0x1000,
            path: scratch.path("spin").to_str().unwrap().as_bytes(),
            extended: Some(MmapExtension {
                file: FileId::NONE,
                prot: (libc::PROT_READ | libc::PROT_EXEC) as u32,
                flags: libc::MAP_PRIVATE as u32,
            }),
            ..Mmap::default()
        }));
    // Mispredicted once, and predicted twice.
    for flags in [1, 2, 2] {
        let entries = words(&[BASE + call, BASE + leaf, flags]);
        let branches = BranchStack {
            entries: native(&entries),
            ..BranchStack::default()
        };
        let sample = Sample {
            misc: 2,
            ip: BASE + leaf,
            branches,
            ..Sample::default()
        };
        recording.sample(0, sample);
    }
    scratch.write("perf.data", recording.file());
    assert_eq!(
        profile(&scratch, "$REPERF", "--ignore-build-id"),
        format!("1 mid {:x} 1 leaf 0 1 3\n", call - mid)
    );
}
