//! debuginfod, against mocks and elfutils' own server, all on loopback.

mod elfutils;
mod mock;
mod trust;
mod waiting;

use reperf::base::CpuMode;
use reperf::binary::{Debuginfod, StoreOptions};

use super::lookup::*;
use crate::support::synthetic::{Synthetic, USER};
use crate::support::*;
use mock::*;

const ID: &str = "0123456789abcdef0123456789abcdef01234567";

/// Leaves a stripped `app`, its `debuginfo`, and a `perf.data` whose one sample is in `outer`.
fn prepare(scratch: &Scratch) -> Vec<u8> {
    let (_, outer) = build_inlined(scratch, &format!("cc -Wl,--build-id=0x{ID}"));
    scratch.ok("objcopy --only-keep-debug app debuginfo && strip app");
    let (app, base) = (scratch.path("app"), 0x10_0000);
    let mut recording = Synthetic::new(&["cpu-clock"]);
    recording
        .map(CpuMode::User, base, base, 0, app.to_str().unwrap())
        .chain(0, 1, &[USER, base + outer.start]);
    scratch.write("perf.data", recording.file());
    scratch.read("debuginfo")
}

fn prepared() -> (Scratch, Vec<u8>) {
    let scratch = Scratch::new();
    let debuginfo = prepare(&scratch);
    (scratch, debuginfo)
}

/// Reports with these servers and `variables`. Returns stderr, after checking whether the sample got its name.
#[track_caller]
fn report(scratch: &Scratch, urls: &str, variables: &str, is_named: bool) -> String {
    let outcome = scratch.run(&format!(
        "DEBUGINFOD_URLS='{urls}' {variables} reperf report --stdio --symfs / --no-inline -g none -s sym"
    ));
    assert_eq!(outcome.status, Some(0), "{outcome:?}");
    assert_eq!(rows(&outcome.stdout).len(), 1, "{outcome:?}");
    assert_eq!(outcome.stdout.contains("outer"), is_named, "{outcome:?}");
    outcome.stderr
}

/// The sample stays unnamed, and stderr says `why`.
#[track_caller]
fn assert_refused(scratch: &Scratch, urls: &str, variables: &str, why: &str) {
    let stderr = report(scratch, urls, variables, false);
    assert!(stderr.contains(why), "{why}\n{stderr}");
}

fn options(urls: &str) -> StoreOptions {
    StoreOptions {
        debuginfod: Debuginfod::new(|name| (name == "DEBUGINFOD_URLS").then(|| urls.into())),
        ..Default::default()
    }
}

#[test]
fn a_missing_program_and_its_debug_file_are_fetched_once() {
    let scratch = Scratch::new();
    let (key, outer) = build_inlined(&scratch, "cc -Wl,--build-id");
    scratch.ok("objcopy --only-keep-debug app debuginfo && strip -o executable app && rm app");
    let names = ["executable", "debuginfo"];
    let responses = names.map(|name| (name, offer("", &scratch.read(name))));
    let mock = Mock::serving(None, responses.into());
    for _ in 0..2 {
        let resolved =
            resolver(&scratch, options(&mock.url)).resolve(&key, &places(outer.clone()), FULL);
        assert!(spell(&resolved).iter().any(|chain| chain == INLINED_CHAIN));
    }
    let (id, requests) = (key.identity.unwrap().id(), mock.requests());
    assert_eq!(
        Vec::from_iter(requests.iter().flat_map(|head| head.split(' ').nth(1))),
        names.map(|what| format!("/buildid/{id}/{what}"))
    );
}

#[test]
fn a_server_that_sends_another_file_is_not_believed() {
    let (scratch, _) = prepared();
    scratch.ok("cc -O2 -g -Wl,--build-id -o decoy \"$PROGRAMS/inlined.c\"");
    let mock = Mock::sending(offer("", &scratch.read("decoy")));
    assert_refused(
        &scratch,
        &mock.url,
        "",
        "not an ELF file with that build-id",
    );
    assert!(!scratch.path(".debug").exists());
}

#[test]
fn a_download_that_breaks_off_leaves_the_next_server_its_turn() {
    let (scratch, debuginfo) = prepared();
    let whole = offer("", &debuginfo);
    let (cut, (sent, was_sent)) = (whole[..500].to_vec(), crossbeam_channel::unbounded());
    let broken = Mock::start(None, move |_, out| {
        let _ = out.write_all(&cut);
        sent.send(()).unwrap();
    });
    let sound = Mock::start(None, move |_, out| {
        was_sent.recv().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(200));
        let _ = out.write_all(&whole);
    });
    report(&scratch, &format!("{} {}", broken.url, sound.url), "", true);
}

#[test]
fn a_miss_is_remembered_for_its_server_and_for_a_time() {
    let (scratch, debuginfo) = prepared();
    let empty = Mock::serving(None, Vec::new());
    let asked = |before: &str| {
        scratch.ok(before);
        assert!(!report(&scratch, &empty.url, "", false).contains("debuginfod"));
        empty.requests().len()
    };
    let age = |time| format!("touch -d '{time} ago' .debug/.debuginfod-misses/*");
    assert_eq!([asked(":"), asked(":")], [1, 1]);
    assert_eq!([asked(&age("11 minutes")), asked(":")], [2, 2]);
    scratch.ok(
        "mkdir -p .cache/debuginfod_client; echo 86400 > .cache/debuginfod_client/cache_miss_s",
    );
    assert_eq!([asked(&age("1 hour")), asked(&age("2 days"))], [2, 3]);
    assert_eq!(scratch.ok("reperf buildid-cache --list"), "");

    let full = Mock::sending(offer("", &debuginfo));
    report(&scratch, &format!("{} {}", empty.url, full.url), "", true);
}

#[test]
fn a_server_that_fails_is_asked_again_by_the_next_command() {
    let (scratch, _) = prepared();
    let mock = Mock::sending(response(503, "", b""));
    let url = mock.url.replace("//", "//user:secret@");
    for _ in 0..2 {
        let stderr = report(&scratch, &url, "", false);
        assert!(
            stderr.contains("503") && !stderr.contains("secret"),
            "{stderr}"
        );
    }
    assert_eq!(mock.requests().len(), 2);
}

#[test]
fn maxsize_holds_whether_or_not_the_size_is_stated() {
    let (scratch, debuginfo) = prepared();
    let limit = |size: usize| format!("DEBUGINFOD_MAXSIZE={size}");
    let responses = [
        response(406, "", b""),
        offer("", &debuginfo),
        response(200, "", &debuginfo),
    ];
    let mocks = responses.map(Mock::sending);
    for mock in &mocks {
        let size = debuginfo.len() - 1;
        assert_refused(&scratch, &mock.url, &limit(size), "DEBUGINFOD_MAXSIZE");
        let head = mock.requests()[0].to_lowercase();
        assert!(
            head.contains(&format!("x-debuginfod-maxsize: {size}")),
            "{head}"
        );
    }
    report(&scratch, &mocks[2].url, &limit(debuginfo.len()), true);
}

#[test]
fn what_elfutils_has_cached_is_used_if_it_is_the_right_file() {
    let (scratch, _) = prepared();
    let mock = Mock::serving(None, Vec::new());
    // Each takes precedence over those before it.
    for (folder, variables) in [
        (".cache/debuginfod_client", ""),
        ("xdg/debuginfod_client", "XDG_CACHE_HOME=$PWD/xdg"),
        (".debuginfod_client_cache", "XDG_CACHE_HOME=$PWD/xdg"),
        ("chosen", "DEBUGINFOD_CACHE_PATH=chosen"),
    ] {
        let cached = format!("{folder}/{ID}/debuginfo");
        scratch.ok(&format!("install -D debuginfo {cached}"));
        let asked = mock.requests().len();
        report(&scratch, &mock.url, variables, true);
        assert_eq!(mock.requests().len(), asked);
        report(&scratch, "", variables, false);
        scratch.ok(&format!("cc -O2 -g -o {cached} \"$PROGRAMS/inlined.c\""));
        report(&scratch, &mock.url, variables, false);
    }
    scratch.ok(&format!(": > chosen/{ID}/debuginfo"));
    let full = Mock::sending(offer("", &scratch.read("debuginfo")));
    report(&scratch, &full.url, "DEBUGINFOD_CACHE_PATH=chosen", true);
}
