//! What we encode, we decode: for any fields, in either byte order.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reperf::base::{BuildId, CpuMode, Identity, Name, StopReason};
use reperf::format::sample_bit as bit;
use reperf::format::*;

use crate::support::synthetic::{KERNEL, USER, native, words};

fn endian() -> impl Strategy<Value = Endian> {
    prop_oneof![Just(Endian::Little), Just(Endian::Big)]
}

fn text() -> impl Strategy<Value = Vec<u8>> {
    vec(1..=255u8, 1..70)
}

fn build_id() -> impl Strategy<Value = BuildId> {
    vec(1..=255u8, 1..=20).prop_map(|bytes| BuildId::new(&bytes).unwrap())
}

fn encoded(endian: Endian, encode: impl FnOnce(&mut Writer)) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(&mut Writer::new(&mut bytes, endian));
    bytes
}

fn only_record(bytes: &[u8], endian: Endian) -> RawRecord<'_> {
    let raw = RawRecord::first(bytes, endian).unwrap().unwrap();
    assert_eq!((raw.bytes.len(), bytes.len() % 8), (bytes.len(), 0));
    raw
}

/// The fields of `id` that `attr` selects.
fn selected(attr: &Attr, n: &[u64]) -> SampleId {
    let pick = |bits, value: u64, absent| if attr.samples(bits) { value } else { absent };
    let task = |bits, value| pick(bits, value, u64::MAX) as u32;
    SampleId {
        pid: task(bit::TID, n[0]),
        tid: task(bit::TID, n[1]),
        time: pick(bit::TIME, n[2], 0),
        id: pick(bit::ID | bit::IDENTIFIER, n[3], 0),
        stream_id: pick(bit::STREAM_ID, n[4], 0),
        cpu: task(bit::CPU, n[5]),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn attrs(bytes in vec(any::<u8>(), Attr::FULL_SIZE), endian in endian()) {
        let attr = Attr { size: Attr::FULL_SIZE as u32, ..Attr::decode(&bytes, Endian::Little) };
        prop_assert_eq!(Attr::decode(&encoded(endian, |w| attr.encode(Attr::FULL_SIZE, w)), endian), attr);
    }

    #[test]
    fn samples(
        (sample_type, read_format, branch_bits) in (0..1u64 << 25, 0..32u64, 0..1u64 << 20),
        n in vec(any::<u64>(), 40),
        count in 1..4usize,
        endian in endian(),
    ) {
        let attr = Attr {
            sample_type, read_format, branch_sample_type: branch_bits, sample_period: 7,
            sample_regs_user: 0b1011, sample_regs_intr: 0b11, ..Attr::default()
        };
        let pool = encoded(endian, |w| _ = w.u64(count as u64).words(native(&words(&n))));
        let list = |on: bool, len: usize| if on { Words::new(&pool[8..][..8 * len], endian) } else { Words::default() };
        let (on, branch) = (|bits| attr.samples(bits), |bits| attr.samples(bit::BRANCH_STACK) && branch_bits & bits != 0);
        let word = |bits, index: usize| if on(bits) { n[index] } else { 0 };
        let registers = |bits, len| Registers { abi: 2 * u64::from(on(bits)), values: list(on(bits), len) };
        let read = ReadValues::decode(&mut Reader::new(&pool, endian), read_format).unwrap();
        prop_assert_eq!(read.members().count(), if read_format & read_bit::GROUP == 0 { 1 } else { count });
        let sample = Sample {
            misc: n[6] as u16,
            id: selected(&attr, &n),
            ip: word(bit::IP, 7),
            addr: word(bit::ADDR, 8),
            period: if on(bit::PERIOD) { n[9] } else { 7 },
            read: if on(bit::READ) { read } else { ReadValues::default() },
            callchain: list(on(bit::CALLCHAIN), count),
            raw: &pool[..if on(bit::RAW) { 8 * count + 4 } else { 0 }],
            branches: BranchStack {
                hardware_index: if branch(branch_bit::HW_INDEX) { n[10] } else { 0 },
                entries: list(on(bit::BRANCH_STACK), 3 * count),
                counters: list(branch(branch_bit::COUNTERS), count),
            },
            user_registers: registers(bit::REGS_USER, 3),
            user_stack: &pool[..if on(bit::STACK_USER) { 13 * (count - 1) } else { 0 }],
            weight: word(bit::WEIGHT | bit::WEIGHT_STRUCT, 11),
            data_source: word(bit::DATA_SRC, 12),
            transaction: word(bit::TRANSACTION, 13),
            interrupt_registers: registers(bit::REGS_INTR, 2),
            physical_addr: word(bit::PHYS_ADDR, 14),
            cgroup: word(bit::CGROUP, 15),
            data_page_size: word(bit::DATA_PAGE_SIZE, 16),
            code_page_size: word(bit::CODE_PAGE_SIZE, 17),
            aux: list(on(bit::AUX), count).as_bytes(),
            runtime_stack: Default::default(),
        };
        let bytes = encoded(endian, |w| sample.encode(&attr, w).unwrap());
        prop_assert_eq!(Sample::decode(only_record(&bytes, endian), &attr), Ok(sample));
    }

    #[test]
    fn side_band_records(
        sample_type in 0..1u64 << 25,
        n in vec(any::<u64>(), 12),
        (text, id, flag, endian) in (text(), build_id(), any::<[bool; 2]>(), endian()),
    ) {
        let mut attr = Attr { sample_type, ..Attr::default() };
        attr.set(Flag::SampleIdAll, true);
        let (pid, tid, name) = (n[6] as u32, n[7] as u32, &text[..]);
        let task = Task { pid, ppid: n[8] as u32, tid, ptid: n[9] as u32, time: n[10] };
        let hash = BuildId::new(&id.padded()).unwrap();
        let map = Mmap { mode: CpuMode::User, data: flag[0], pid, tid, start: n[8], len: n[9], pgoff: n[10], extended: None, path: name };
        let extended = |file| Record::Mmap(Mmap { extended: Some(MmapExtension { file, prot: pid, flags: tid }), ..map });
        let records = [
            Record::Mmap(map),
            extended(FileId::Inode { major: pid, minor: tid, inode: n[8], generation: n[9] }),
            extended(FileId::Identity(Identity::BuildId(id))),
            extended(FileId::Identity(Identity::Content(hash))),
            Record::Comm { pid, tid, comm: name, exec: flag[0] },
            Record::Fork { task, synthesized: flag[0] },
            Record::Exit(task),
            Record::Lost { id: n[8], count: n[9] },
            Record::LostSamples { count: n[8], filtered: flag[0] },
            Record::Throttle { time: n[8], id: n[9], stream_id: n[10], throttled: flag[0] },
            Record::Switch { out: flag[0], preempted: flag[1], other: None },
            Record::Switch { out: flag[0], preempted: flag[1], other: Some((pid, tid)) },
            Record::Ksymbol { address: n[8], len: pid, kind: 1, unregister: flag[0], name },
            Record::Cgroup { id: n[8], path: name },
            Record::BuildId(BuildIdEntry { mode: CpuMode::Kernel, pid, id, path: name.into() }),
            Record::EventName { id: n[8], name },
            Record::Note(Note::Stopped { time: n[8] }),
            Record::Note(Note::Started { pid, time: n[8] }),
            Record::Note(Note::JitRecords { pid, started: n[8], dump: flag[0], bytes: name.into() }),
            Record::Note(Note::JitRecordsFollow),
            Record::Note(Note::Hashed { provisional: hash, hash }),
            Record::Note(Note::CommandLine { pid, time: n[8], arguments: name.into() }),
            Record::Note(Note::JitFile { pid, dump: flag[0], path: name.into(), identity: Identity::Content(hash) }),
        ];
        let trailer = selected(&attr, &n);
        for record in records {
            let bytes = encoded(endian, |w| record.encode(&attr, &trailer, w).unwrap());
            let raw = only_record(&bytes, endian);
            let expected = if raw.kind < record_kind::FIRST_USER { trailer } else { SampleId::default() };
            prop_assert_eq!(SampleId::decode_trailer(raw, &attr), Ok(expected));
            prop_assert_eq!(Record::decode(raw), Ok(record));
        }
    }

    #[test]
    fn headers_and_features(texts in vec(text(), 3), ids in vec(any::<u64>(), 0..5), id in build_id(), n: u32, endian in endian()) {
        let names: Vec<Name> = texts.iter().map(|text| text.as_slice().into()).collect();
        let name = |index: usize| names[index].clone();
        // A pipe's attrs always have the full size, and this one needs it in a file too.
        let attr = Attr { size: Attr::FILE_SIZE as u32, config: n.into(), sig_data: 1, ..Attr::default() };
        let events = vec![EventDescription { attr, ids, name: None }];
        let features = Features {
            build_ids: vec![BuildIdEntry { mode: CpuMode::User, pid: BuildIdEntry::HOST, id, path: name(0) }],
            hostname: Some(name(0)),
            os_release: Some(name(1)),
            cpu_counts: Some(CpuCounts { available: 1, online: n }),
            command_line: names.clone(),
            events: vec![EventDescription { name: Some(name(2)), ..events[0].clone() }],
            topology: Some(Topology { sockets: names.clone(), cores: vec![name(1)], cpus: vec![(n, 2)], dies: vec![name(2)], die_ids: vec![n] }),
            numa_nodes: vec![NumaNode { number: n, total_kb: 5, free_kb: 4, cpus: name(2) }],
            branch_stack: true,
            pmus: vec![(n, name(1))],
            groups: vec![Group { name: name(0), leader: 0, members: n }],
            sample_times: Some((1, n.into())),
            compression: Some(Compression { level: 1, ratio: n, mmap_len: 4096 }),
            clock: Some(ClockReference { clockid: 1, wall_ns: 2, clock_ns: n.into() }),
            ..Features::default()
        };
        let (mut header, mut file) = FileHeader::begin(&events, endian);
        file.extend(header.attach_features(&features));
        file[..FileHeader::SIZE].copy_from_slice(&header.encode());
        prop_assert_eq!(Header::decode(&file), Ok(Header::File(header.clone())));
        prop_assert_eq!(header.events(&file), Ok(events));
        let mut decoded = Features::default();
        for (number, payload) in header.feature_sections(&file) {
            decoded.decode(number, payload.unwrap(), endian).unwrap();
        }
        prop_assert_eq!(decoded, features);
    }

    #[test]
    fn stop_reasons_and_exact_frames(frames in vec((1..1u64 << 47, any::<bool>()), 1..9), stop in 0..StopReason::ALL.len()) {
        let (kernel, stop) = (words(&[KERNEL, 5, 6, USER, 7]), StopReason::ALL[stop]);
        let bytes = encoded(Endian::NATIVE, |w| Callchain::new(native(&kernel)).encode_with_user_frames(frames.clone(), stop, w));
        let chain = Callchain::new(native(&bytes));
        let user = chain.runs(CpuMode::Kernel).filter(|run| run.mode == CpuMode::User);
        let decoded: Vec<_> = user.flat_map(|run| run.addresses.iter().enumerate().map(|(at, address)| (address, at == 0))).collect();
        let mut expected = frames;
        expected[0].1 = true;
        prop_assert_eq!((decoded, chain.stop), (expected, stop));
    }
}

#[test]
fn big_endian_flags_start_at_the_top_bit() {
    let mut bytes = [0; 64];
    // disabled, then precise_ip = 2 across the boundary of the second and third bytes.
    bytes[40..43].copy_from_slice(&[0x80, 0x01, 0x00]);
    let attr = Attr::decode(&bytes, Endian::Big);
    assert!(attr.has(Flag::Disabled) && !attr.has(Flag::Inherit));
    assert_eq!(attr.precise_ip(), 2);
}

#[test]
fn the_kernels_own_trailing_marker_is_no_cut() {
    assert_eq!(
        Callchain::new(native(&words(&[KERNEL, 5, USER]))).stop,
        StopReason::Complete
    );
}
