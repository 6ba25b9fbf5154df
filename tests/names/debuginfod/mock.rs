//! A debuginfod server on loopback that answers as each test tells it to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

pub struct Mock {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

/// A whole response. `headers` ends each of its lines.
pub fn response(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!("HTTP/1.1 {status} \r\nConnection: close\r\n{headers}\r\n");
    [head.as_bytes(), body].concat()
}

pub fn offer(headers: &str, file: &[u8]) -> Vec<u8> {
    let headers = format!("Content-Length: {}\r\n{headers}", file.len());
    response(200, &headers, file)
}

/// Keeps a connection open for as long as the tests run.
pub fn stall() -> ! {
    loop {
        std::thread::park();
    }
}

impl Mock {
    /// `answer` is given a request's path, and writes the response.
    pub fn start(
        tls: Option<Arc<ServerConfig>>,
        answer: impl Fn(&str, &mut dyn Write) + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}/", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let shared = Arc::new((Arc::clone(&requests), tls, answer));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = Arc::clone(&shared);
                std::thread::spawn(move || match &*shared {
                    (requests, None, answer) => serve(stream, requests, answer),
                    (requests, Some(tls), answer) => {
                        let connection = ServerConnection::new(Arc::clone(tls)).unwrap();
                        serve(StreamOwned::new(connection, stream), requests, answer)
                    }
                });
            }
        });
        Self { url, requests }
    }

    /// Sends each response for paths with its ending, and 404 for the rest.
    pub fn serving(
        tls: Option<Arc<ServerConfig>>,
        responses: Vec<(&'static str, Vec<u8>)>,
    ) -> Self {
        Self::start(tls, move |path, out| {
            let _ = match responses.iter().find(|(ending, _)| path.ends_with(ending)) {
                Some((_, response)) => out.write_all(response),
                None => out.write_all(&response(404, "Content-Length: 0\r\n", b"")),
            };
        })
    }

    /// Sends this for any debug file.
    pub fn sending(response: Vec<u8>) -> Self {
        Self::serving(None, vec![("debuginfo", response)])
    }

    pub fn silent() -> Self {
        Self::start(None, |_, _| stall())
    }

    /// The head of each request.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn serve(
    mut stream: impl Read + Write,
    requests: &Mutex<Vec<String>>,
    answer: impl Fn(&str, &mut dyn Write),
) {
    let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    if let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) {
        requests.lock().unwrap().push(head.join("\n"));
        answer(path, &mut stream);
        let _ = stream.flush();
    }
}
