use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const LAYOUT: &str = "name: sample
ID: 7
format:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;

\tfield:char comm[6];\toffset:2;\tsize:6;\tsigned:0;
\tfield:int delta;\toffset:8;\tsize:4;\tsigned:1;
\tfield:__data_loc char[] path;\toffset:12;\tsize:4;\tsigned:0;
\tfield:void * site;\toffset:16;\tsize:8;\tsigned:0;
\tfield:__u8 ip[4];\toffset:24;\tsize:4;\tsigned:0;
\tfield:u16 pair[2];\toffset:28;\tsize:4;\tsigned:0;
\tfield:__rel_loc char[] near;\toffset:32;\tsize:4;\tsigned:0;

print fmt: ";
const FIELDS: &str =
    r"comm=a\x1bb delta=-5 path=/bin site=0x1010 ip={10,0,0,1} pair={5,258} near=in";

fn blob(print_format: &str, endian: Endian) -> Vec<u8> {
    let files = TracingFiles {
        formats: vec![("demo".into(), format!("{LAYOUT}{print_format}\n").into())],
        printk_formats: b"0x1010 : \"constant\\n\"\n".to_vec(),
        ..TracingFiles::default()
    };
    files.encode(endian)
}

fn record(endian: Endian) -> Vec<u8> {
    let mut raw = Vec::new();
    let mut w = Writer::new(&mut raw, endian);
    w.u16(7)
        .bytes(b"a\x1bb\0zz")
        .u32(-5i32 as u32)
        .u32(5 << 16 | 36);
    w.u64(0x1010).bytes(&[10, 0, 0, 1]).u16(5).u16(258);
    w.u32(3 << 16 | 2).bytes(b"/bin\0");
    raw
}

fn print(blob: &[u8], raw: &[u8]) -> Option<String> {
    let mut out = Vec::new();
    let symbols = |address| (address == 0x1010).then(|| ("alloc".into(), 0x10));
    TracingData::parse(blob)
        .ok()?
        .format(7)?
        .write(raw, &symbols, &mut out);
    Some(String::from_utf8(out).unwrap())
}

#[test]
fn print_formats_are_evaluated_as_c_would() {
    #[rustfmt::skip]
    let cases = [
        (r#""%s|%-6s|%6.2s|" "%s%%\n", REC->comm, __get_str(path), __get_str(path), __get_rel_str(near)"#, r"a\x1bb|/bin  |    /b|in%"),
        (r#""%d %u %hhx %05d %#06x %lu", REC->delta, REC->delta, REC->delta, REC->delta, REC->pair[1], (unsigned long)(u8)(REC)->delta"#, "-5 4294967291 fb -0005 0x0102 251"),
        (r#""%d %d %d %d", REC->delta / 2, REC->delta < 1, REC->delta < 1U, 1 + 2 * 3 << 1 | !REC->delta"#, "-2 1 0 14"),
        (r#""%llx %c", ~0U & (1ULL << 40) - 1, REC->delta >= 0 ? 'p' : 'n'"#, "ffffffff n"),
        (r#""%s", REC->pair[1] ? __print_flags(REC->pair[1] | 1, "|", { (1 << 0), "A" }, { UNKNOWN, "U" }, { 0x100, "B" }, { 0, ((void *)0) }) : "none""#, "A|B|0x2"),
        (r#""%s %s", __print_symbolic(REC->delta, { -5, "EIO" }), __print_symbolic(REC->pair[0], { 1, "one" })"#, "EIO 0x5"),
        (r#""%p %ps %pS %pS %s.", REC->site, REC->site, (void *)REC->site, (void *)2, REC->site"#, "0x1010 alloc alloc+0x10 0x2 constant ."),
        (r#""%pI4 %s %s %.*s", REC->ip, __print_hex(REC->ip, 2), __print_array(REC->pair, 2, sizeof(u16)), 3, __get_str(path)"#, "10.0.0.1 0a 00 {0x5,0x102} /bi"),
        (r#""page=%p n=%d", ((struct page *)4096) + REC->delta, REC->delta"#, "page=? n=-5"),
        (r#""%u", jiffies_to_msecs(REC->delta)"#, FIELDS),
        (r#""%d", REC->delta / (REC->pair[0] - 5)"#, FIELDS),
        (r#""%d %d", REC->delta"#, FIELDS),
    ];
    for endian in [Endian::Little, Endian::Big] {
        for (format, expected) in cases {
            let printed = print(&blob(format, endian), &record(endian));
            assert_eq!(printed.as_deref(), Some(expected), "{format}");
        }
    }
}

#[test]
fn a_short_record_shows_the_fields_that_it_has() {
    let blob = blob(r#""%s", __get_str(path)"#, Endian::NATIVE);
    let printed = print(&blob, &record(Endian::NATIVE)[..16]).unwrap();
    assert_eq!(
        printed,
        r"comm=a\x1bb delta=-5 path=? site=? ip=? pair=? near=?"
    );
}

#[test]
fn endless_nesting_falls_back_to_fields() {
    let openers = [
        "(",
        "-",
        "1 ? 1 : ",
        "REC->delta + ",
        "REC->ip[",
        "(int)",
        "__builtin_expect(",
    ];
    for opener in openers {
        let closer = if opener.ends_with("t(") { ",0)" } else { "" };
        let format = format!(
            r#""%d", {}REC->delta{}"#,
            opener.repeat(9000),
            closer.repeat(9000)
        );
        let printed = print(&blob(&format, Endian::NATIVE), &record(Endian::NATIVE));
        assert_eq!(printed.as_deref(), Some(FIELDS), "{opener}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

    #[test]
    fn damage_gives_at_most_one_clean_line(
        edits in prop::collection::vec((any::<prop::sample::Index>(), "[0-9%*(){}\\[\\],;\"'\\\\ é\n]"), 1..4),
        raw in prop::collection::vec(any::<u8>(), 0..48),
    ) {
        let format = r#""%*d %s %pISpc %s", REC->pair[0], REC->delta >> 3, __print_flags(REC->delta, "|", { 1, "A" }), REC->comm, __get_cpumask(path)"#;
        let mut blob = blob(format, Endian::NATIVE);
        for (at, text) in edits {
            let at = at.index(blob.len() - 1);
            blob[at..at + text.len()].copy_from_slice(text.as_bytes());
        }
        let printed = print(&blob, &raw).unwrap_or_default();
        prop_assert!(!printed.contains(char::is_control));
    }
}
