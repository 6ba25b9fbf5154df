//! The built binary on a real terminal.

use std::time::{Duration, Instant};

use crate::support::*;

/// A shell in a tmux server of its own.
pub struct Pane(pub Scratch);

impl Pane {
    pub fn new() -> Self {
        let pane = Self(Scratch::new());
        pane.tmux("-f /dev/null new-session -d -x 80 -y 24 sh");
        pane
    }

    pub fn tmux(&self, command: &str) -> String {
        self.0.ok(&format!("tmux -S socket {command}"))
    }

    pub fn enter(&self, line: &str) {
        self.tmux(&format!("send-keys '{line}' Enter"));
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            let screen = self.tmux("capture-pane -p");
            if screen.contains(text) {
                return screen;
            }
            assert!(Instant::now() < deadline, "no {text:?} in\n{screen}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    fn modes(&self) -> String {
        self.tmux("display -p '#{alternate_on} #{mouse_any_flag} #{cursor_flag}'")
    }
}

impl Drop for Pane {
    fn drop(&mut self) {
        self.0.run("tmux -S socket kill-server");
    }
}

#[test]
fn without_a_terminal_there_is_text() {
    let scratch = Scratch::new();
    scratch.write(
        "perf.data",
        synthetic::Synthetic::new(&["cpu-clock"])
            .stack(0, 1, "f")
            .file(),
    );
    assert!(scratch.ok("reperf report").contains("100.00%"));
    assert_eq!(scratch.run("reperf report --tui").status, Some(2));
}

#[test]
#[ignore = "needs tmux"]
fn a_rebuild_does_not_change_what_is_saved() {
    let pane = Pane::new();
    pane.0.build_spin("");
    pane.0.ok("reperf record -q -g ./spin");
    for number in 0..2 {
        pane.enter(&format!("clear; $REPERF report; echo ended{number} $?"));
        pane.wait_for("[.] leaf");
        pane.tmux("send-keys E P");
        pane.wait_for(&format!("perf.hist.{number} written"));
        pane.tmux("send-keys q");
        pane.wait_for(&format!("ended{number} 0"));
        pane.0.build_spin("-O0 -Dleaf=other");
    }
    let saved = String::from_utf8(pane.0.read("perf.hist.0")).unwrap();
    assert!(
        saved.starts_with('-') && saved.contains("% mid\n"),
        "{saved}"
    );
    assert_eq!(saved.as_bytes(), pane.0.read("perf.hist.1"));
}

#[test]
#[ignore = "needs tmux"]
fn every_exit_gives_the_terminal_back() {
    let pane = Pane::new();
    pane.0.write(
        "perf.data",
        synthetic::Synthetic::new(&["cpu-clock"])
            .stack(0, 1, "f")
            .file(),
    );
    pane.0.write(
        "browse",
        "echo $$ > pid; exec $REPERF report -i - < perf.data",
    );
    let modes = pane.modes();
    let exits = [
        ("kill -TERM $(cat pid)", 143),
        ("kill -HUP $(cat pid)", 129),
        ("tmux -S socket send-keys C-c", 0),
    ];
    for (exit, status) in exits {
        pane.enter(
            "clear; stty -g > before; sh browse; status=$?; stty -g > after; echo ended $status",
        );
        pane.wait_for("100.00%");
        assert_ne!(pane.modes(), modes);
        pane.0.ok(exit);
        pane.wait_for(&format!("ended {status}"));
        assert_eq!(
            (pane.modes(), pane.0.read("after")),
            (modes.clone(), pane.0.read("before"))
        );
    }
}

#[test]
#[ignore = "needs tmux"]
fn top_shows_live_stacks_until_its_target_exits() {
    let pane = Pane::new();
    pane.0.build_spin("");
    pane.enter("./spin 100000 & echo $! > pid; $REPERF top -g -F 500 -d 0.2 -p $!; echo ended $?");
    pane.wait_for("[.] leaf");
    pane.tmux("send-keys /leaf Enter e");
    pane.wait_for("% mid");
    pane.0.ok("kill $(cat pid)");
    assert!(pane.wait_for("has exited").contains("% mid"));
    pane.tmux("send-keys q");
    pane.wait_for("ended 0");
}
