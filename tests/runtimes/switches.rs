//! What `profile` adds to a command's environment, and `record` does not.

use super::*;

#[test]
fn only_profile_changes_the_environment_and_it_keeps_the_users_settings() {
    let scratch = Scratch::new();
    let seen = |settings: &str, command: &str| {
        let show = "sh -c 'echo \"$NODE_OPTIONS|$DOTNET_PerfMapEnabled|$KEPT\" >seen'";
        run(
            &scratch,
            &format!(
                "unset NODE_OPTIONS; KEPT=yes {settings} reperf {command} -e cpu-clock:u {show}"
            ),
        );
        String::from_utf8(scratch.read("seen")).unwrap()
    };
    let ours = "--perf-basic-prof --interpreted-frames-native-stack";
    assert_eq!(seen("", "record -g"), "||yes\n");
    assert_eq!(seen("", "profile --stdio --no-runtime-switches"), "||yes\n");
    assert_eq!(
        seen("", "record --runtime-switches"),
        format!("{ours}|2|yes\n")
    );
    assert_eq!(
        seen(
            "NODE_OPTIONS=--a DOTNET_PerfMapEnabled=0",
            "profile --stdio"
        ),
        format!("--a {ours}|0|yes\n")
    );
    assert_eq!(
        seen("NODE_OPTIONS=--perf-prof", "profile --stdio"),
        "--perf-prof|2|yes\n"
    );
}

#[test]
#[ignore = "needs node"]
fn node_gets_names_and_only_the_files_that_its_user_asked_for_stay() {
    let scratch = Scratch::new();
    scratch.write("app.js", "function hot() { let s = 0; for (let i = 0; i < 1e6; i++) s ^= i; return s }\nwhile (process.cpuUsage().user < 4e5) hot()");
    let profile = |flag: &str| {
        let command = format!("sh -c 'echo $$ >pid; cd sub; exec node {flag} ../app.js'");
        run(
            &scratch,
            &format!(
                "mkdir -p sub; reperf profile --stdio -e cpu-clock:u {command} >report; grep -q 'hot .*app.js' report"
            ),
        )
    };
    assert_eq!(profile("").matches("Added NODE_OPTIONS").count(), 1);
    scratch.ok("rmdir sub; [ ! -e /tmp/perf-$(cat pid).map ]");
    assert!(!profile("--perf-basic-prof").contains("Added"));
    scratch.ok("rm /tmp/perf-$(cat pid).map");
}

#[test]
#[ignore = "needs root, and the runtimes that .ci/run installs"]
fn python_gets_its_trampolines_only_for_a_user_who_cannot_read_it() {
    let (scratch, home) = (Scratch::new(), &installed("python3.12")[0]);
    open_to_all(&scratch);
    scratch.ok("cp \"$PROGRAMS/turns.py\" .; mkdir python");
    let profile = |user: &str| {
        let command = "./reperf profile --stdio -e cpu-clock:u -F 1000 -o $$.data sh -c 'echo $$ >$PPID.pid; exec python/bin/python turns.py 0.4'";
        scratch.write(
            "job",
            format!("mount --bind {home} python; {user} {command} >report"),
        );
        run(
            &scratch,
            "rm -f *.pid; unshare -m sh -e job; [ ! -e /tmp/perf-$(cat *.pid).map ]",
        )
    };
    let said = profile(AS_NOBODY);
    assert!(
        said.contains("Added PYTHONPERFSUPPORT") && !said.contains("not shown"),
        "{said}"
    );
    scratch.ok("grep -q py::leaf_a report");
    assert!(!profile("").contains("Added"));
    scratch.ok("grep -q leaf_a report; ! grep -q py:: report");
}

#[test]
#[ignore = "needs the runtimes that .ci/run installs"]
fn a_jitdump_that_pythons_user_asked_for_stays() {
    let (scratch, python) = (Scratch::new(), &installed("python3.14/bin/python")[0]);
    scratch.write(
        "pid.py",
        "import os, time\nopen('pid', 'w').write(str(os.getpid()))\ntime.sleep(2)",
    );
    scratch.ok(&format!(
        "PYTHON_PERF_JIT_SUPPORT=1 reperf profile --stdio {python} pid.py && rm /tmp/jit-$(cat pid).dump"
    ));
}
