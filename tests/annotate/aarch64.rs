//! A made-up recording of a small AArch64 program, annotated on any host.

use object::{Object, ObjectSymbol};
use reperf::base::CpuMode;
use reperf::binary::Binary;
use reperf::format::{
    Attr, EventDescription, Features, FileId, Header, Mmap, MmapExtension, Record, Sample,
    SampleId, Writer, sample_bit,
};

use super::*;

/// One sample for each label and period. In kernel mode, `file` stands in for a module or the kernel.
fn recording(file: &str, mode: CpuMode, samples: &[(&str, u64)]) -> Vec<u8> {
    let (path, is_module) = (testdata("aarch64").join(file), file.ends_with(".ko"));
    let binary = Binary::open(&path).unwrap();
    let symbols = object::File::parse(binary.data()).unwrap();
    let attr = Attr {
        sample_type: sample_bit::IP | sample_bit::TID | sample_bit::PERIOD,
        ..Attr::default()
    };
    let event = EventDescription {
        attr: attr.clone(),
        ids: vec![1],
        name: None,
    };
    let features = Features {
        arch: Some("aarch64".into()),
        ..Features::default()
    };
    let id = SampleId {
        pid: 1,
        tid: 1,
        ..SampleId::default()
    };

    let mut bytes = Vec::new();
    let w = &mut Writer::native(&mut bytes);
    Header::encode_pipe(&[event], &features, w).unwrap();
    let offset = |label| {
        let address = symbols.symbol_by_name(label).unwrap().address();
        if is_module {
            address
        } else {
            binary.offset_of(address).unwrap()
        }
    };
    let (misc, pid, start) = match mode {
        CpuMode::Kernel => (1, u32::MAX, 0xffff_8000_1234_0000),
        _ => (2, 1, 0xaaaa_0000_0000),
    };
    let (mapped, pgoff) = match mode {
        CpuMode::Kernel if !is_module => {
            (&b"[kernel.kallsyms]_start"[..], start + offset("_start"))
        }
        _ => (path.as_os_str().as_encoded_bytes(), 0),
    };
    let mapping = Mmap {
        mode,
        data: false,
        pid,
        tid: pid,
        start,
        len: 4096,
        pgoff,
        extended: Some(MmapExtension {
            file: FileId::Identity(binary.identity()),
            prot: 5,
            flags: 2,
        }),
        path: mapped,
    };
    Record::Mmap(mapping).encode(&attr, &id, w).unwrap();
    for &(label, period) in samples {
        let ip = start + offset(label);
        let sample = Sample {
            misc,
            id,
            ip,
            period,
            ..Sample::default()
        };
        sample.encode(&attr, w).unwrap();
    }
    bytes
}

#[test]
fn instructions_are_weighed_by_period_and_calls_are_named() {
    let scratch = Scratch::new();
    let samples = [
        ("main", 1),
        ("main", 1),
        ("main", 1),
        ("in_main", 97),
        ("leaf", 100),
    ];
    scratch.write("perf.data", recording("frames", CpuMode::User, &samples));
    let page = scratch.ok("reperf annotate main");
    let listed = instructions(&page);
    assert_eq!(listed[0], (3.0, "stp    x29, x30, [sp, #-0x30]!"));
    assert!(
        listed[2].1.starts_with("bl ") && listed[2].1.ends_with(" <signed>"),
        "{page}"
    );
    assert_eq!(
        listed[3..],
        [
            (97.0, "blr    x1"),
            (0.0, "ldp    x29, x30, [sp], #0x30"),
            (0.0, "ret")
        ]
    );
    assert!(summary(&page)[0].ends_with("blr    x1"), "{page}");

    for (kind, share) in [
        ("local-hits", 25.0),
        ("global-hits", 20.0),
        ("global-period", 48.5),
    ] {
        let page = scratch.ok(&format!("reperf annotate main --percent-type {kind}"));
        assert_eq!(instructions(&page)[3].0, share);
    }
    assert!(
        scratch
            .ok("reperf annotate main --asm-raw")
            .contains("c0 03 5f d6 ")
    );
}

#[test]
fn the_kernel_is_annotated_from_its_image_and_not_without_it() {
    let scratch = Scratch::new();
    scratch.write(
        "perf.data",
        recording("frames", CpuMode::Kernel, &[("in_main", 1)]),
    );
    let image = testdata("aarch64/frames");
    let page = scratch.ok(&format!("reperf annotate -k '{}' main", image.display()));
    let listed = instructions(&page);
    assert!(
        listed[2].1.starts_with("bl     ffff80001234") && listed[2].1.ends_with(" <signed>"),
        "{page}"
    );
    assert_eq!(listed[3], (100.0, "blr    x1"));

    let outcome = scratch.run("reperf annotate");
    assert!(
        outcome.status == Some(1) && outcome.stderr.contains("pass --vmlinux"),
        "{outcome:?}"
    );
}

#[test]
fn a_modules_calls_are_not_named_before_relocation() {
    let scratch = Scratch::new();
    scratch.write(
        "perf.data",
        recording("frames.ko", CpuMode::Kernel, &[("in_main", 1)]),
    );
    let page = scratch.ok("reperf annotate main");
    let listed = instructions(&page);
    assert!(
        listed[2].1.starts_with("bl ") && !listed[2].1.contains('<'),
        "{page}"
    );
    assert_eq!(listed[3], (100.0, "blr    x1"));
}
