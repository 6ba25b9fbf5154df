//! The corners of the format, each as a small made-up recording.

use reperf::base::{BuildId, CpuMode, Identity};
use reperf::format::sample_bit as bit;
use reperf::format::*;

use crate::support::synthetic::{KERNEL, Synthetic, USER, native, words};
use crate::support::{Scratch, rows};

fn report(file: Vec<u8>, options: &str) -> Vec<String> {
    let scratch = Scratch::new();
    scratch.write("perf.data", file);
    rows(&scratch.ok(&format!("reperf report -g none -t '|' {options}")))
}

fn one_sample() -> Synthetic {
    let mut recording = Synthetic::new(&["cycles"]);
    recording.comm("app", true).stack(0, 5, "main;work");
    recording
}

#[test]
fn attrs_of_every_size() {
    let recording = one_sample();
    for size in [64, 72, 80, 96, 112, 120, 128, 136, 144, 256] {
        let mut file = vec![0; FileHeader::SIZE];
        recording.events[0]
            .attr
            .encode(size, &mut Writer::native(&mut file));
        file[FileHeader::SIZE + size.min(Attr::FULL_SIZE)..].fill(0xee);
        file.extend([0; 16]);
        let (attr_size, data) = (size as u64 + 16, recording.records.concat());
        let header = FileHeader {
            attr_size,
            attrs: Section {
                offset: FileHeader::SIZE as u64,
                size: attr_size,
            },
            data: Section {
                offset: file.len() as u64,
                size: data.len() as u64,
            },
            ..FileHeader::default()
        };
        file[..FileHeader::SIZE].copy_from_slice(&header.encode());
        assert_eq!(
            report([file, data].concat(), "-F period,comm,sym"),
            ["5|app|[k] work"],
            "{size}"
        );
    }
}

#[test]
fn the_old_magic() {
    let mut file = one_sample().file();
    file[..8].copy_from_slice(b"PERFFILE");
    assert_eq!(report(file, "-F period"), ["5"]);
}

#[test]
fn a_big_endian_writer_with_32_bit_longs() {
    let mut recording = Synthetic::new(&["named-in-a-feature"]);
    recording.endian = Endian::Big;
    let mut file = recording.stack(0, 5, "work").file();
    file[72..104]
        .chunks_mut(8)
        .for_each(|word| word.rotate_left(4));
    let scratch = Scratch::new();
    scratch.write("perf.data", file);
    assert_eq!(scratch.ok("reperf evlist"), "named-in-a-feature\n");
}

#[test]
fn unknown_records_and_features_are_skipped_and_trace_data_is_announced() {
    let mut recording = one_sample();
    recording.push(Record::Other {
        kind: 45,
        misc: 0,
        body: &[0xff; 48],
    });
    recording.push(Record::Other {
        kind: 200,
        misc: 0,
        body: &[0xff; 8],
    });
    recording.push(Record::Feature {
        number: 77,
        payload: &[0xff; 16],
    });
    recording.push(Record::Other {
        kind: record_kind::AUXTRACE,
        misc: 0,
        body: &words(&[24, 0, 0, 0, 0]),
    });
    recording.records.push(vec![9; 24]);
    let scratch = Scratch::new();
    scratch.write("perf.data", recording.stack(0, 2, "work").pipe());
    let outcome = scratch.run("reperf report -g none -F period -t ,");
    assert_eq!(
        (outcome.status, rows(&outcome.stdout)),
        (Some(0), vec!["7".to_owned()])
    );
    assert!(
        outcome.stderr.contains("24 bytes of hardware trace"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn without_timestamps_file_order_decides() {
    let mut recording = Synthetic::new(&["cycles"]);
    recording.events[0].attr.sample_type &= !(bit::TIME | bit::PERIOD);
    recording.events[0].attr.sample_period = 10;
    for (library, samples) in [("/absent/one.so", 1), ("/absent/two.so", 2)] {
        recording.map(CpuMode::User, 0x1000, 0x1000, 0, library);
        (0..samples).for_each(|_| _ = recording.chain(0, 0, &[USER, 0x1800]));
    }
    assert_eq!(
        report(recording.file(), "-F period,dso"),
        ["20|two.so", "10|one.so"]
    );
}

#[test]
fn a_group_read_gives_each_member_its_change() {
    let mut recording = Synthetic::new(&["cycles", "instructions"]);
    for event in &mut recording.events {
        event.attr.sample_type |= bit::READ;
        event.attr.read_format = read_bit::GROUP | read_bit::ID | read_bit::LOST;
    }
    for (function, cycles, instructions) in [("f", 100, 7), ("g", 250, 7), ("f", 300, 9)] {
        let (ip, values) = (
            recording.function(function),
            words(&[2, cycles, 1, 0, instructions, 2, 0]),
        );
        let read = ReadValues::decode(
            &mut Reader::new(&values, Endian::NATIVE),
            recording.events[0].attr.read_format,
        );
        recording.sample(
            0,
            Sample {
                misc: 1,
                ip,
                read: read.unwrap(),
                ..Sample::default()
            },
        );
    }
    assert_eq!(
        report(recording.file(), "-F sym,period,sample"),
        ["[k] f|150|2", "[k] g|150|1", "[k] f|9|2"]
    );
}

#[test]
fn deferred_frames_join_every_sample_that_waits_for_them() {
    let mut recording = Synthetic::new(&["cycles"]);
    recording.events[0].attr.set(Flag::DeferCallchain, true);
    recording.map(CpuMode::User, 0x1000, 0x1000, 0, "/absent/app");
    for name in ["read", "write"] {
        let ip = recording.function(name);
        recording
            .chain(0, 1, &[KERNEL, ip, -640i64 as u64, 0xc00c1e])
            .push(Record::FinishedRound);
    }
    recording.push(Record::DeferredCallchain {
        cookie: 0xc00c1e,
        frames: native(&words(&[0x1100, 0x1200])),
    });
    let expected = ["100.00%|app", "50.00%|read", "50.00%|write"];
    assert_eq!(
        report(recording.pipe(), "-F overhead_children,dso"),
        expected
    );
}

#[test]
fn a_relocated_kernel_with_a_module_inside_its_map() {
    let mut recording = Synthetic::new(&["cycles"]);
    recording.map(
        CpuMode::Kernel,
        0xffff_ffff_a000_0000,
        0x1000,
        0,
        "/lib/modules/x/snd-hda.ko.xz",
    );
    recording.map(
        CpuMode::Kernel,
        0,
        u64::MAX,
        0xffff_ffff_9100_0000,
        "[kernel.kallsyms]_text",
    );
    recording
        .chain(0, 2, &[KERNEL, 0xffff_ffff_9100_0110])
        .chain(0, 1, &[KERNEL, 0xffff_ffff_a000_0010]);
    let scratch = Scratch::new();
    scratch.write("perf.data", recording.file());
    scratch.write(
        "table",
        "ffffffff81000000 T _text\nffffffff81000100 T schedule\nffffffff81000200 T _etext\n",
    );
    let text = scratch.ok("reperf report -g none -t '|' -F period,dso,sym --kallsyms table");
    assert_eq!(
        rows(&text),
        [
            "2|[kernel.kallsyms]|[k] schedule",
            "1|[snd_hda]|[k] 0xffffffffa0000010"
        ]
    );
}

#[test]
fn generated_code_has_its_name_only_while_it_is_loaded() {
    let mut recording = Synthetic::new(&["cycles"]);
    let ip = recording
        .stack(0, 2, "bpf_prog_filter")
        .function("bpf_prog_filter");
    recording.push(Record::Ksymbol {
        address: ip - 0x10,
        len: 0x100,
        kind: 1,
        unregister: true,
        name: b"bpf_prog_filter",
    });
    recording.chain(0, 1, &[KERNEL, ip]);
    assert_eq!(
        report(recording.file(), "-F period,sym"),
        ["2|[k] bpf_prog_filter", "1|[k] 0xffffffffc0000010"]
    );
}

#[test]
fn an_exec_from_a_thread_starts_a_new_address_space() {
    let mut recording = Synthetic::new(&["cycles"]);
    recording
        .comm("old", true)
        .map(CpuMode::User, 0x1000, 0x1000, 0, "/absent/old")
        .fork(100, 101);
    recording.on(100, 101).chain(0, 4, &[USER, 0x1800]);
    recording
        .on(100, 100)
        .comm("new", true)
        .map(CpuMode::User, 0x5000, 0x1000, 0, "/absent/new");
    recording
        .chain(0, 2, &[USER, 0x5800])
        .chain(0, 1, &[USER, 0x1800]);
    assert_eq!(
        report(recording.file(), "-F period,comm,dso"),
        ["4|old|old", "2|new|new", "1|new|[unknown]"]
    );
}

#[test]
fn a_reused_tid_is_another_thread() {
    let mut recording = Synthetic::new(&["cycles"]);
    for (comm, period) in [("first", 2), ("second", 1)] {
        recording
            .on(100, 100)
            .fork(200, 200)
            .on(200, 200)
            .stack(0, period, "f")
            .comm(comm, true)
            .stack(0, period, "f");
    }
    assert_eq!(
        report(recording.file(), "-F period,pid"),
        ["4|200:first", "2|200:second"]
    );
}

#[test]
fn the_two_kinds_of_loss_record_are_not_added() {
    let mut recording = one_sample();
    recording
        .push(Record::Lost { id: 1, count: 30 })
        .push(Record::LostSamples {
            count: 40,
            filtered: false,
        });
    recording.push(Record::LostSamples {
        count: 500,
        filtered: true,
    });
    let scratch = Scratch::new();
    scratch.write("perf.data", recording.file());
    let outcome = scratch.run("reperf report");
    assert!(outcome.stdout.contains("# Total Lost Samples: 40\n"));
    assert!(outcome.stderr.contains("40 samples"), "{}", outcome.stderr);
}

#[test]
fn trifling_losses_are_counted_and_get_no_notice() {
    for (count, is_notable) in [(2, false), (20, true)] {
        let mut recording = Synthetic::new(&["cycles"]);
        for ms in 1..=1000 {
            recording.at(ms * 1_000_000).stack(0, 1, "main");
        }
        recording.push(Record::Lost { id: 1, count });
        for _ in 0..count {
            recording.push(Record::Throttle {
                time: 1,
                id: 1,
                stream_id: 1,
                throttled: true,
            });
        }
        let scratch = Scratch::new();
        scratch.write("perf.data", recording.file());
        let outcome = scratch.run("reperf report");
        assert!(
            outcome
                .stdout
                .contains(&format!("# Total Lost Samples: {count}\n"))
        );
        for notice in ["were lost", "throttled"] {
            assert_eq!(outcome.stderr.contains(notice), is_notable, "{outcome:?}");
        }
    }
}

pub fn with_branches(branch_sample_type: u64) -> Synthetic {
    let mut recording = Synthetic::new(&["cycles"]);
    recording.events[0].attr.sample_type |= bit::BRANCH_STACK;
    recording.events[0].attr.branch_sample_type = branch_sample_type;
    let [f, g, h] = ["f", "g", "h"].map(|name| recording.function(name));
    let entries = words(&[g, h, 1 | 9 << 4, f, g, 2 | 3 << 4, f, g, 2 | 3 << 4]);
    let branches = BranchStack {
        entries: native(&entries),
        ..BranchStack::default()
    };
    recording.sample(
        0,
        Sample {
            misc: 1,
            ip: h,
            period: 50,
            branches,
            ..Sample::default()
        },
    );
    recording
}

#[test]
fn branches_are_counted_one_by_one() {
    let file = with_branches(branch_bit::ANY | branch_bit::HW_INDEX).file();
    let fields = "-F sample,symbol_from,symbol_to,mispredict,cycles";
    assert_eq!(
        report(file.clone(), fields),
        ["2|[k] f|[k] g|N|3", "1|[k] g|[k] h|Y|9"]
    );
    assert_eq!(
        report(file, "--no-branch-stack -F period,sym"),
        ["50|[k] h"]
    );
}

#[test]
fn an_lbr_call_stack_gives_the_callers() {
    let mut recording = Synthetic::new(&["cycles"]);
    recording.events[0].attr.sample_type |= bit::BRANCH_STACK;
    recording.events[0].attr.branch_sample_type = branch_bit::CALL_STACK | branch_bit::USER;
    recording.map(CpuMode::User, 0x1000, 0x1000, 0, "/absent/app");
    let (chain, entries) = (
        words(&[USER, 0x1300, 0xbad]),
        words(&[0x1200, 0x1280, 0, 0x1100, 0x1180, 0]),
    );
    let branches = BranchStack {
        entries: native(&entries),
        ..BranchStack::default()
    };
    recording.sample(
        0,
        Sample {
            misc: 2,
            ip: 0x1300,
            period: 1,
            callchain: native(&chain),
            branches,
            ..Sample::default()
        },
    );
    assert_eq!(
        report(
            recording.file(),
            "--no-children -F sample -g folded,0,caller,count"
        ),
        ["1", "1 0x100;0x200;0x300"]
    );
}

pub fn with_loads() -> Synthetic {
    let mut recording = Synthetic::new(&["loads"]);
    recording.events[0].attr.sample_type |= bit::ADDR | bit::WEIGHT_STRUCT | bit::DATA_SRC;
    let ip = recording.function("f");
    for (addr, weight, data_source) in [
        (0x7000, 30 | 2 << 32, 0x0102_6810_0142),
        (0x8000, 270, 0x0106_6810_0842),
    ] {
        recording.sample(
            0,
            Sample {
                misc: 1,
                ip,
                addr,
                weight,
                data_source,
                period: 1,
                ..Sample::default()
            },
        );
    }
    recording
}

#[test]
fn memory_samples_sort_by_what_they_accessed() {
    let expected = [
        "90.00%|0x8000|270|0|L3 hit|L1 or L2 hit",
        "10.00%|0x7000|30|2|L1 hit|L1 or L2 hit",
    ];
    assert_eq!(
        report(
            with_loads().file(),
            "--mem-mode -F overhead,daddr,weight,ins_lat,mem,tlb"
        ),
        expected
    );
}

#[test]
fn build_ids_are_listed_from_mappings_when_there_is_no_table() {
    let mut recording = Synthetic::new(&["cycles"]);
    for (start, path) in [
        (0x1000, "/absent/leaf"),
        (0x2000, "/absent/caller"),
        (0x3000, "/absent/idle"),
    ] {
        let file = FileId::Identity(Identity::BuildId(
            BuildId::new(&[(start >> 12) as u8; 20]).unwrap(),
        ));
        let extended = Some(MmapExtension {
            file,
            prot: 5,
            flags: 2,
        });
        let map = Mmap {
            mode: CpuMode::User,
            pid: 100,
            tid: 100,
            start,
            len: 0x1000,
            extended,
            path: path.as_bytes(),
            ..Mmap::default()
        };
        recording.push(Record::Mmap(map));
    }
    let scratch = Scratch::new();
    scratch.write(
        "perf.data",
        recording.chain(0, 1, &[USER, 0x1800, 0x2800]).file(),
    );
    let hit = format!(
        "{} /absent/leaf\n{} /absent/caller\n",
        "01".repeat(20),
        "02".repeat(20)
    );
    assert_eq!(scratch.ok("reperf buildid-list -H"), hit);
    assert_eq!(
        scratch.ok("reperf buildid-list"),
        format!("{hit}{} /absent/idle\n", "03".repeat(20))
    );
}
