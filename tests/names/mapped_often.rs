//! One binary, known only by its inode, in many processes.

use std::os::unix::fs::MetadataExt;

use reperf::base::CpuMode;
use reperf::binary::Binary;
use reperf::format::{FileId, Mmap, MmapExtension, Record};

use crate::support::synthetic::{Synthetic, USER};
use crate::support::{Scratch, rows};

const REPORT: &str = "report --no-children -t , -F sample,sym -g folded";

/// Each process maps `spin` at an address of its own, and is sampled at its entry point.
fn record_runs(scratch: &Scratch, processes: u32) {
    scratch.build_spin("");
    let path = scratch.path("spin");
    let binary = Binary::open(&path).unwrap();
    let file = FileId::Inode {
        major: 0,
        minor: 0,
        inode: path.metadata().unwrap().ino(),
        generation: 0,
    };
    let mut recording = Synthetic::new(&["cycles"]);
    for pid in 1..=processes {
        let start = u64::from(pid) << 24;
        recording.on(pid, pid).push(Record::Mmap(Mmap {
            mode: CpuMode::User,
            pid,
            tid: pid,
            start,
            len: 1 << 24,
            extended: Some(MmapExtension {
                file,
                prot: 5,
                flags: 2,
            }),
            path: path.as_os_str().as_encoded_bytes(),
            ..Mmap::default()
        }));
        recording.chain(
            0,
            1,
            &[USER, start + binary.offset_of(binary.entry()).unwrap()],
        );
    }
    scratch.write("perf.data", recording.file());
}

#[test]
#[ignore = "needs strace"]
fn a_binary_started_2000_times_is_opened_as_often_as_one_started_once() {
    let opens = [1, 2000].map(|processes| {
        let scratch = Scratch::new();
        record_runs(&scratch, processes);
        let report = scratch.ok(&format!(
            "strace -f -e trace=open,openat -o calls \"$REPERF\" {REPORT}"
        ));
        assert_eq!(rows(&report)[0], format!("{processes},[.] _start"));
        scratch.ok("grep -c '/spin\"' calls")
    });
    assert_eq!(opens[0], opens[1]);
}

#[test]
fn a_later_hard_link_keeps_the_names_and_a_later_write_does_not() {
    let scratch = Scratch::new();
    record_runs(&scratch, 1);
    let is_named_after = |change: &str| {
        scratch
            .ok(&format!("sleep 0.05; {change}; reperf {REPORT}"))
            .contains("_start")
    };
    assert!(is_named_after("ln spin linked"));
    assert!(!is_named_after("echo >> spin"));
}
