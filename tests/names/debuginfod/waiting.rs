//! Slow and silent servers.

use std::net::TcpListener;
use std::time::Duration;

use super::*;
use crate::browser::terminal::Pane;
use crate::names::recorded::RECORD;

#[test]
fn a_server_may_take_its_time_to_unpack_a_package() {
    let (scratch, debuginfo) = prepared();
    let mock = Mock::start(None, move |_, out| {
        // Longer than the time-out for connecting.
        std::thread::sleep(Duration::from_secs(7));
        let _ = out.write_all(&offer("", &debuginfo));
    });
    let stderr = report(&scratch, &mock.url, "", true);
    assert!(
        stderr.contains("debuginfo for app (an empty DEBUGINFOD_URLS skips)"),
        "{stderr}"
    );
}

#[test]
fn a_silent_server_does_not_hold_up_one_that_answers() {
    let (scratch, debuginfo) = prepared();
    let urls = [Mock::silent().url, Mock::sending(offer("", &debuginfo)).url];
    let stderr = report(&scratch, &urls.join(" "), "", true);
    assert!(!stderr.contains("timed out"), "{stderr}");
}

#[test]
fn silent_servers_cost_one_time_out_each_for_all_files_and_recordings() {
    let (scratch, mock) = (Scratch::new(), Mock::silent());
    for id in ["11", "22"].map(|byte| byte.repeat(20)) {
        scratch.build_spin(&format!("-s -Wl,--build-id=0x{id}"));
        scratch.ok(&format!("{RECORD} -g ./spin"));
    }
    let diff = scratch.run(&format!(
        "DEBUGINFOD_URLS='{0} {0}mirror' DEBUGINFOD_TIMEOUT=1 reperf diff",
        mock.url
    ));
    assert_eq!(diff.status, Some(0), "{diff:?}");
    assert_eq!(
        diff.stderr.matches("timed out after 1s").count(),
        2,
        "{diff:?}"
    );
}

#[test]
fn the_time_limits_end_a_download_that_stalls() {
    let (scratch, debuginfo) = prepared();
    let mock = Mock::start(None, move |_, out| {
        let _ = out.write_all(&offer("", &debuginfo)[..500]);
        stall()
    });
    assert_refused(
        &scratch,
        &mock.url,
        "DEBUGINFOD_TIMEOUT=1",
        "timed out after 1s",
    );
    let variables = "DEBUGINFOD_TIMEOUT=0 DEBUGINFOD_MAXTIME=1";
    assert_refused(
        &scratch,
        &mock.url,
        variables,
        "longer than 1s (DEBUGINFOD_MAXTIME)",
    );
}

#[test]
fn connecting_has_a_short_time_out_of_its_own() {
    let (scratch, _) = prepared();
    // Nothing accepts, so the TLS handshake never ends.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    assert_refused(
        &scratch,
        &url,
        "DEBUGINFOD_TIMEOUT=0",
        "no connection after 5s",
    );
}

#[test]
#[ignore = "needs tmux"]
fn ctrl_c_skips_the_wait_and_the_command_goes_on() {
    let (pane, mock) = (Pane::new(), Mock::silent());
    prepare(&pane.0);
    pane.0.build_spin("-s");
    let script = |command| {
        format!(
            "trap : INT; export DEBUGINFOD_URLS={} DEBUGINFOD_TIMEOUT=0; {command}; echo ended $?",
            mock.url
        )
    };
    pane.0.write(
        "report",
        script("$REPERF report --stdio --symfs / -g none > out"),
    );
    pane.enter("sh report");
    pane.wait_for("debuginfod: waiting for debuginfo for app (Ctrl-C skips)");
    pane.tmux("send-keys C-c");
    assert!(pane.wait_for("ended 0").contains("skipped"));
    assert!(pane.0.ok("cat out").contains("100.00%"));

    // The browser has the terminal in raw mode, and afterwards takes the same key to quit.
    pane.0.write(
        "top",
        script("./spin 100000 & $REPERF top -d 0.2 -p $! && kill $!"),
    );
    pane.enter("clear; sh top");
    pane.wait_for("(Ctrl-C skips)");
    pane.tmux("send-keys C-c");
    pane.wait_for("[.] 0x");
    pane.tmux("send-keys C-c");
    pane.wait_for("ended 0");
}
