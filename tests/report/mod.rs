//! `report`'s text, and the small commands beside it.

mod against_perf;
mod fields;
mod inlined;
mod other_formats;
mod repeats;
mod several;

use reperf::format::Group;

use crate::support::synthetic::Synthetic;
use crate::support::{Scratch, rows};

fn scratch_with(recording: &Synthetic) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("perf.data", recording.file());
    scratch
}

/// Two commands on two CPUs, 1,000 in all.
fn two_commands() -> Scratch {
    let mut recording = Synthetic::new(&["cycles"]);
    recording
        .comm("server", true)
        .stack(0, 600, "main;parse;copy")
        .stack(0, 100, "main;parse");
    recording
        .stack(0, 196, "main;send;copy")
        .stack(0, 4, "main;log");
    recording.id.cpu = 1;
    recording
        .at(3_000_000_000)
        .on(200, 201)
        .comm("client", true)
        .stack(0, 100, "main;send");
    scratch_with(&recording)
}

#[test]
fn the_default_layout_is_perfs() {
    let expected = "\
# To display the perf.data header info, please use --header/--header-only options.
#
#
# Total Lost Samples: 0
#
# Samples: 5  of event 'cycles'
# Event count (approx.): 1000
#
# Children      Self  Command  Shared Object  Symbol
# ........  ........  .......  .............  ........
#
    90.00%     0.00%  server   main           [k] main
            |
            ---main
               |
               |--70.00%--parse
               |          |
               |           --60.00%--copy
               |
                --19.60%--send
                          copy

    79.60%    79.60%  server   copy           [k] copy
            |
            ---main
               |
               |--60.00%--parse
               |          copy
               |
                --19.60%--send
                          copy



";
    let text = two_commands().ok("reperf report --percent-limit 75");
    assert_eq!(
        text.lines()
            .map(|line| format!("{}\n", line.trim_end()))
            .collect::<String>(),
        expected
    );
}

#[test]
fn each_style_of_call_graph() {
    let scratch = two_commands();
    let chains = |style: &str| {
        let text = scratch.ok(&format!(
            "reperf report -q --no-children -S copy -F dso -g {style}"
        ));
        text.split_whitespace()
            .skip(1)
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        chains("graph"),
        "| ---copy | |--60.00%--parse | main | --19.60%--send main"
    );
    assert_eq!(chains("fractal,30"), "| ---copy | --75.38%--parse main");
    assert_eq!(
        chains("flat,caller"),
        "60.00% main parse copy 19.60% main send copy"
    );
    assert_eq!(chains("folded,0,1,count"), "1 copy;parse;main");
    assert_eq!(
        chains("folded,period --max-stack 2"),
        "600 copy;parse 196 copy;send"
    );
    assert_eq!(chains("none"), "");
}

#[test]
fn filters_keep_shares_of_the_whole_but_cpu_and_time_do_not() {
    let scratch = two_commands();
    let shares = |filter: &str| {
        rows(&scratch.ok(&format!(
            "reperf report -g none -t , -F overhead,comm {filter}"
        )))
    };
    for filter in [
        "--comms client",
        "--pid 200",
        "--tid 201",
        "--symbols send",
        "--dsos send,absent",
    ] {
        assert_eq!(shares(filter), ["10.00%,client"], "{filter}");
    }
    for filter in [
        "--cpu 1",
        "--time 2.5,",
        "--time 50%/2",
        "-c client --percentage relative",
    ] {
        assert_eq!(shares(filter), ["100.00%,client"], "{filter}");
    }
    scratch.write("list", "client\r\n\r\n");
    assert_eq!(shares("--comms file://list"), ["10.00%,client"]);
    assert!(
        scratch
            .run("reperf report --comms nobody")
            .stderr
            .contains("passes the filters")
    );
}

#[test]
fn extra_columns_and_hierarchy() {
    let scratch = two_commands();
    let text = scratch.ok("reperf report --no-children -g none -t , -s cpu,tid -n --show-total-period --show-cpu-utilization");
    assert!(
        text.contains("# Overhead,sys,usr,Samples,Period,CPU,Tid:Command\n"),
        "{text}"
    );
    assert_eq!(
        rows(&text),
        [
            "90.00%,90.00%,0.00%,4,900,000,100:server",
            "10.00%,10.00%,0.00%,1,100,001,201:client"
        ]
    );
    let levels =
        rows(&scratch.ok("reperf report --hierarchy -g none -s comm,sym --percent-limit 1"));
    let expected = [
        "    90.00%  server",
        "       79.60%  [k] copy",
        "       10.00%  [k] parse",
        "    10.00%  client",
        "       10.00%  [k] send",
    ];
    assert_eq!(levels, expected);
}

#[test]
fn shares_follow_periods_not_samples() {
    let mut recording = Synthetic::new(&["cycles"]);
    (0..100).for_each(|index| {
        _ = if index < 90 {
            recording.stack(0, 1, "a")
        } else {
            recording.stack(0, 1000, "b")
        }
    });
    let text = scratch_with(&recording).ok("reperf report -g none -t , -F overhead,sample,sym");
    assert_eq!(rows(&text), ["99.11%,10,[k] b", "0.89%,90,[k] a"]);
}

#[test]
fn grouped_events_stand_side_by_side() {
    let mut recording = Synthetic::new(&["cycles", "misses"]);
    recording
        .stack(0, 3, "f")
        .stack(0, 1, "g")
        .stack(1, 5, "g")
        .stack(1, 5, "h");
    let report = |recording: &Synthetic, flag| {
        scratch_with(recording).ok(&format!(
            "reperf report --no-children -g none -t , -s sym {flag}"
        ))
    };
    let apart = [
        "75.00%,[k] f",
        "25.00%,[k] g",
        "50.00%,[k] g",
        "50.00%,[k] h",
    ];
    let together = [
        "75.00% 0.00%,[k] f",
        "25.00% 50.00%,[k] g",
        "0.00% 50.00%,[k] h",
    ];
    assert_eq!(rows(&report(&recording, "")), apart);
    assert_eq!(rows(&report(&recording, "--group")), together);
    recording.features.groups.push(Group {
        name: "{anon_group}".into(),
        leader: 0,
        members: 2,
    });
    assert!(report(&recording, "").contains("of events 'anon group { cycles, misses }'"));
    assert_eq!(rows(&report(&recording, "")), together);
    assert_eq!(rows(&report(&recording, "--no-group")), apart);
    assert_eq!(
        scratch_with(&recording).ok("reperf evlist -g"),
        "{cycles,misses}\n"
    );
}

#[test]
fn hostile_names_stay_text_and_long_ones_stay_whole() {
    let (mut recording, long) = (Synthetic::new(&["ev\x1bent"]), "x".repeat(3000));
    recording
        .comm(b"a\n\x1b[2J,\xff", true)
        .stack(0, 2, "f\ng")
        .stack(0, 1, &long);
    let scratch = scratch_with(&recording);
    let text = scratch.ok("reperf report -g none -t , -F comm,sym");
    assert_eq!(
        rows(&text),
        [
            r"a\x0a\x1b[2J.\xff,[k] f\x0ag".to_owned(),
            format!(r"a\x0a\x1b[2J.\xff,[k] {long}")
        ]
    );
    for command in [
        "report --header",
        "report -D",
        "script --show-task-events",
        "evlist -v",
        "buildid-list -H",
    ] {
        let text = scratch.ok(&format!("reperf {command} 2>&1"));
        assert!(
            !text.contains(['\x1b', '\u{fffd}']) && !text.contains("f\ng"),
            "{command}"
        );
    }
}

#[test]
fn the_header_and_the_counts_of_records() {
    let scratch = two_commands();
    assert!(
        scratch
            .ok("reperf report --header-only")
            .contains("# hostname : synthetic\n# arch : x86_64\n# event : name = cycles")
    );
    assert!(
        scratch
            .ok("reperf report --stats")
            .contains("cycles stats:\n              SAMPLE events:          5\n")
    );
    assert_eq!(
        scratch
            .ok("reperf report -D")
            .matches("PERF_RECORD_SAMPLE(IP, 0x1)")
            .count(),
        5
    );
    assert!(
        scratch
            .ok("reperf evlist -v")
            .contains("sample_type: IP|TID|TIME|CALLCHAIN|CPU|PERIOD|IDENTIFIER")
    );
}

#[test]
fn misuse_is_refused_with_status_2() {
    let scratch = two_commands();
    for options in [
        "--sort colour",
        "-g sideways",
        "--time 5,1",
        "--itrace=i",
        "-s symbol_from",
        "-t ''",
    ] {
        let outcome = scratch.run(&format!("reperf report {options}"));
        assert_eq!(
            (outcome.status, outcome.stdout.as_str()),
            (Some(2), ""),
            "{options}"
        );
    }
}

#[test]
fn a_closed_pipe_is_quiet_and_a_full_disk_is_not() {
    let mut recording = Synthetic::new(&["cycles"]);
    (0..20_000).for_each(|_| _ = recording.stack(0, 1, "main;work"));
    let scratch = scratch_with(&recording);
    let closed = scratch.run("{ reperf script; echo $? > status; } | head -c 1");
    assert_eq!(
        (closed.stderr.as_str(), scratch.read("status")),
        ("", b"0\n".to_vec())
    );
    for command in ["report", "script", "evlist"] {
        let full = scratch.run(&format!("reperf {command} > /dev/full"));
        assert!(
            full.status == Some(1) && full.stderr.contains("No space left"),
            "{full:?}"
        );
    }
}

#[test]
fn the_build_id_of_a_file_and_the_version() {
    let scratch = Scratch::new();
    scratch.build_spin("-Wl,--build-id=0x0123456789abcdef");
    assert_eq!(
        scratch.ok("reperf buildid-list -i spin"),
        "0123456789abcdef\n"
    );
    assert!(
        scratch
            .ok("reperf version --build-options")
            .contains("zstd: [ on  ]")
    );
}

#[test]
fn completions_and_man_pages_cover_every_command() {
    let scratch = Scratch::new();
    assert!(
        scratch
            .ok("reperf completions bash")
            .contains("--no-children")
    );
    scratch.ok("reperf completions --man man1");
    let help = scratch.ok("reperf --help");
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let commands: Vec<&str> = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect();
    assert!(commands.len() > 15);
    for command in commands {
        assert!(
            scratch.path(&format!("man1/reperf-{command}.1")).exists(),
            "{command}"
        );
        assert!(
            scratch
                .ok(&format!("reperf {command} --help"))
                .contains("Examples:"),
            "{command}"
        );
    }
}

#[test]
fn stats_have_a_header_only_when_it_is_asked_for() {
    let scratch = Scratch::new();
    scratch.write(
        "perf.data",
        Synthetic::new(&["cycles"]).stack(0, 1, "main").file(),
    );
    let has_header = |flags| {
        scratch
            .ok(&format!("reperf report --stats {flags}"))
            .contains("hostname")
    };
    assert_eq!(
        ["", "-I", "--header", "--header -I"].map(has_header),
        [false, false, true, true]
    );
}
