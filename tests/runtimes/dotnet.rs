//! .NET, whose code is in a memfd.

use super::*;

fn with_turns() -> Scratch {
    let (scratch, sdk) = (Scratch::new(), &installed("dotnet/lib/dotnet")[0]);
    let oldest = &installed("dotnet7/lib/dotnet/shared/Microsoft.NETCore.App/*")[0];
    let assemblies =
        "Private.CoreLib Runtime Console Diagnostics.Process ComponentModel.Primitives";
    let references = String::from_iter(
        assemblies
            .split(' ')
            .map(|it| format!(" -r:{oldest}/System.{it}.dll")),
    );
    scratch.ok(&format!("{INVARIANT} {sdk}/dotnet {sdk}/sdk/*/Roslyn/bincore/csc.dll -optimize {references} -out:Turns.dll \"$PROGRAMS/Turns.cs\""));
    let framework = r#"{"name": "Microsoft.NETCore.App", "version": "7.0.0"}"#;
    scratch.write(
        "Turns.runtimeconfig.json",
        format!(r#"{{"runtimeOptions": {{"framework": {framework}, "rollForward": "Major"}}}}"#),
    );
    scratch
}

const INVARIANT: &str = "export DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1;";
const PROFILE: &str = "reperf profile --stdio -e cpu-clock:u -F 1000 >report";
const NO_FILES: &str = "[ ! -e /tmp/jit-$target.dump -a ! -e /tmp/perf-$target.map -a ! -e /tmp/perfinfo-$target.map ]";

#[track_caller]
fn assert_named(scratch: &Scratch) {
    let mut stacks = Stacks::read(scratch);
    stacks.0.retain(|it| it.contains("Turns::Leaf"));
    let is_whole = |it: &str| {
        it.contains("coreclr_execute_assembly")
            && it.contains("Turns::Main")
            && it.contains("Turns::Mid")
    };
    assert!(
        stacks.0.len() > 50 && stacks.share(is_whole) > 0.9,
        "{stacks:#?}"
    );
    assert!(stacks.share(|it| it.contains("[System.Private.CoreLib]")) > 0.0);
}

#[test]
#[ignore = "needs the runtimes that .ci/run installs"]
fn profile_names_a_command_and_leaves_no_file() {
    let scratch = with_turns();
    for dotnet in installed("dotnet*/lib/dotnet/dotnet") {
        let said = run(
            &scratch,
            &format!(
                "{INVARIANT} {PROFILE} sh -c 'echo $$ >pid; exec {dotnet} Turns.dll 600'; target=$(cat pid); {NO_FILES}"
            ),
        );
        assert!(said.contains("Added DOTNET_PerfMapEnabled"), "{said}");
        assert_named(&scratch);
    }
}

#[test]
#[ignore = "needs the runtimes that .ci/run installs"]
fn a_running_process_is_asked_and_left_as_it_was() {
    let scratch = with_turns();
    let start = |dotnet: &str, settings: &str| {
        format!(
            "{INVARIANT} rm -f out; TMPDIR=$PWD {settings} {dotnet} Turns.dll 600000 >out & target=$!; await '[ -s out ]'"
        )
    };
    for dotnet in [
        installed("dotnet/lib/dotnet/dotnet"),
        installed("dotnet8/lib/dotnet/dotnet"),
    ]
    .concat()
    {
        let said = run(
            &scratch,
            &format!(
                "{}; record -p $target sleep 0.1; {NO_FILES}
             for n in 1 2; do {PROFILE} -p $target sleep 1; {NO_FILES}; done; kill $target",
                start(&dotnet, "")
            ),
        );
        assert_eq!(said.matches("Turned on the perf map").count(), 2, "{said}");
        assert_named(&scratch);
        let said = run(
            &scratch,
            &format!(
                "{}; {PROFILE} -p $target sleep 1; ls -l /proc/$target/fd | grep /tmp/perf-$target.map; kill $target; rm /tmp/perf*-$target.map",
                start(&dotnet, "DOTNET_PerfMapEnabled=3")
            ),
        );
        assert!(!said.contains("Turned on"), "{said}");
    }
    let old = start(&installed("dotnet7/lib/dotnet/dotnet")[0], "");
    let said = run(
        &scratch,
        &format!("{old}; {PROFILE} -p $target sleep 0.1; kill $target"),
    );
    assert!(said.contains("as versions before 8 do"), "{said}");
}

#[test]
#[ignore = "needs the runtimes that .ci/run installs"]
fn a_socket_that_another_process_listens_on_gets_no_request() {
    let (scratch, dotnet) = (with_turns(), &installed("dotnet/lib/dotnet/dotnet")[0]);
    let mut target = scratch.command(dotnet);
    target
        .args(["Turns.dll", "600000"])
        .stdout(std::process::Stdio::piped());
    target.envs([
        ("DOTNET_EnableDiagnostics", "0"),
        ("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1"),
    ]);
    let mut target = target.spawn().unwrap();
    std::io::Read::read_exact(target.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    let path = scratch.path(&format!("dotnet-diagnostic-{}-1-socket", target.id()));
    let listener = std::os::unix::net::UnixListener::bind(path).unwrap();
    let outcome = scratch.run(&format!("{PROFILE} -p {} sleep 0.1", target.id()));
    target.kill().and_then(|()| target.wait()).unwrap();
    assert!(
        outcome
            .stderr
            .contains(&format!("belongs to process {}", std::process::id())),
        "{}",
        outcome.stderr
    );
    assert_eq!(
        std::io::read_to_string(listener.accept().unwrap().0).unwrap(),
        ""
    );
}
