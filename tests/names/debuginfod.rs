//! debuginfod, against a mock on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use reperf::binary::StoreOptions;

use super::lookup::*;
use crate::support::*;

pub struct Mock {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    /// Serves each file for paths with its ending. With no files, it never answers.
    pub fn start(files: Vec<(String, Vec<u8>)>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let seen = Arc::clone(&requests);
        std::thread::spawn(move || {
            let mut held = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = head[0].split(' ').nth(1).unwrap();
                seen.lock().unwrap().push(path.to_owned());
                let (status, body) = match files.iter().find(|(ending, _)| path.ends_with(ending)) {
                    Some((_, body)) => ("200 OK", &body[..]),
                    None if files.is_empty() => {
                        held.push(stream);
                        continue;
                    }
                    None => ("404 Not Found", &[][..]),
                };
                let head = format!(
                    "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                );
                let _ = stream.write_all(&[head.as_bytes(), body].concat());
            }
        });
        Self { url, requests }
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }

    fn options(&self) -> StoreOptions {
        StoreOptions {
            debuginfod_urls: Some(self.url.clone()),
            ..Default::default()
        }
    }
}

#[test]
fn a_missing_program_and_its_debug_file_are_fetched_once() {
    let scratch = Scratch::new();
    let (key, outer) = build_inlined(&scratch, "cc -Wl,--build-id");
    scratch.ok("objcopy --only-keep-debug app debuginfo && strip -o executable app && rm app");
    let mock = Mock::start(
        ["executable", "debuginfo"]
            .map(|name| (name.to_owned(), scratch.read(name)))
            .into(),
    );
    for _ in 0..2 {
        let resolved =
            resolver(&scratch, mock.options()).resolve(&key, &places(outer.clone()), FULL);
        assert!(spell(&resolved).iter().any(|chain| chain == INLINED_CHAIN));
    }
    let id = key.identity.unwrap().id();
    assert_eq!(
        mock.requests(),
        ["executable", "debuginfo"].map(|what| format!("/buildid/{id}/{what}"))
    );
}

#[test]
fn a_silent_server_does_not_hold_up_one_that_answers() {
    let scratch = Scratch::new();
    let (key, outer) = build_inlined(&scratch, "cc -Wl,--build-id");
    let mocks = [
        Vec::new(),
        vec![("debuginfo".to_owned(), scratch.read("app"))],
    ]
    .map(Mock::start);
    scratch.ok("strip app");
    let debuginfod_urls = Some(format!("{} {}", mocks[0].url, mocks[1].url));
    let resolver = resolver(
        &scratch,
        StoreOptions {
            debuginfod_urls,
            ..Default::default()
        },
    );
    assert_eq!(
        spell(&resolver.resolve(&key, &places([outer.start]), BARE)),
        ["outer"]
    );
}

#[test]
fn a_server_that_sends_another_file_is_not_believed() {
    let scratch = Scratch::new();
    scratch.ok("cc -O2 -g -Douter=decoy -Wl,--build-id -o decoy \"$PROGRAMS/inlined.c\"");
    let (key, outer) = build_inlined(&scratch, "cc -Wl,--build-id");
    scratch.ok("strip app");
    let mock = Mock::start(vec![("debuginfo".to_owned(), scratch.read("decoy"))]);
    let resolved = resolver(&scratch, mock.options()).resolve(&key, &places([outer.start]), FULL);
    assert!(spell(&resolved)[0].starts_with("0x"));
    assert_eq!(mock.requests().len(), 1);
    assert!(!scratch.path(".debug").exists());
}
