//! elfutils' own server and client.

use std::process::{Child, Stdio};

use super::*;
use crate::names::recorded::RECORD;

const URL: &str = "http://127.0.0.1:8002";

struct Server(Child);

impl Server {
    /// Serves the packages in the folder `pool`. The server listens on every interface, so this
    /// thread and its children move to a network that has only loopback.
    fn start(scratch: &Scratch) -> Self {
        // SAFETY: it takes plain flags, and changes only the calling thread's network.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
        scratch.ok("ip link set lo up");
        let mut command = scratch.command("debuginfod");
        command.args(["-U", "-d", "index", "pool"]);
        Self(
            command
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs root, debuginfod, bsdtar, dpkg-deb and ip"]
fn the_real_server_unpacks_a_package_and_the_real_client_shares_its_cache() {
    // On a thread of its own, so that no other test inherits its network.
    std::thread::spawn(with_real_server).join().unwrap();
}

fn with_real_server() {
    let (scratch, _) = prepared();
    scratch.ok(&format!(
        "install -D debuginfo package/usr/lib/debug/.build-id/{}/{}.debug
         install -D app package/usr/bin/app
         mkdir -m 755 package/DEBIAN pool
         printf 'Package: app\\nVersion: 1\\nArchitecture: all\\n' > package/DEBIAN/control
         dpkg-deb -b package pool/app.deb",
        &ID[..2],
        &ID[2..]
    ));
    let server = Server::start(&scratch);
    // Until the server has scanned the package, the client notes misses.
    scratch.ok(&format!(
        "export DEBUGINFOD_URLS={URL} DEBUGINFOD_CACHE_PATH=theirs
         until debuginfod-find debuginfo {ID} 2>failed; do rm -rf theirs; [ $SECONDS -lt 120 ]; sleep 0.1; done"
    ));

    assert_refused(&scratch, URL, "DEBUGINFOD_MAXSIZE=100", "larger than 100 B");
    report(&scratch, URL, "", true);
    scratch.ok(&format!(
        "cmp debuginfo .debug/.build-id/{}/{}/debug; rm -r .debug",
        &ID[..2],
        &ID[2..]
    ));

    scratch.ok(&format!("{RECORD} -o other.data ./app; rm -r app .debug"));
    let lines = scratch.ok(&format!(
        "DEBUGINFOD_URLS={URL} reperf report -i other.data -s srcline"
    ));
    assert!(lines.contains("inlined.c:7"), "{lines}");

    drop(server);
    scratch.ok("rm -r .debug; cp package/usr/bin/app app");
    let stderr = report(&scratch, URL, "DEBUGINFOD_CACHE_PATH=theirs", true);
    assert!(!stderr.contains("debuginfod"), "{stderr}");
}
