//! Times what a provider adds to each step: the catalogue, encoding a window, and reading a reply.
//!
//! `cargo bench --bench wires`

#[path = "../tests/it/support/dialogue.rs"]
pub mod dialogue;
#[path = "../tests/it/support/server/mod.rs"]
pub mod server;

use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;

use divan::Bencher;
use serde_json::json;
use transom::provider::{Choice, Options, Prepared, Wire};

use dialogue::{Dialogue, catalogue, run};
use server::{Checker, Reply, WIRES};

const LINE: &str = "    let total = \"price\".len() * count;\n";

fn main() {
    divan::main();
}

fn prepare(dialogue: &Dialogue) -> Prepared {
    dialogue.provider.prepare(&dialogue.request(), &Options::default())
}

#[divan::bench]
fn load_and_resolve() {
    catalogue("", Path::new(""), &[("OPENAI_API_KEY", "key")]).resolve(&Choice::default()).unwrap();
}

#[divan::bench(args = WIRES)]
fn encode_500_kb_in_100_steps(bencher: Bencher, wire: Wire) {
    let (mut checker, mut dialogue) = (Checker::default(), Dialogue::new("http://localhost/v1", wire));
    dialogue.push("Go");
    for _ in 0..100 {
        let request = checker.check(wire, prepare(&dialogue).body()).unwrap();
        let reply = Reply::call("shell", json!({"command": "cargo test"})).thinking(LINE.repeat(8), 0);
        dialogue.bodies.extend(checker.reply(&request, &reply).bodies);
        dialogue.finish_calls(&LINE.repeat(110));
    }
    bencher.bench_local(|| prepare(&dialogue));
}

/// Over loopback, with each 24-character delta in an HTTP chunk of its own.
#[divan::bench(args = WIRES, sample_count = 30)]
fn receive_200_kb(bencher: Bencher, wire: Wire) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut dialogue = Dialogue::new(&format!("http://{}/v1", listener.local_addr().unwrap()), wire);
    dialogue.push("Go");
    let (mut checker, prepared) = (Checker::default(), prepare(&dialogue));
    let request = checker.check(wire, prepared.body()).unwrap();
    let events = checker.events(&request, &Reply::text(LINE.repeat(200_000 / LINE.len())));
    let chunks: String = events.iter().map(|event| format!("{:x}\r\n{event}\r\n", event.len())).collect();
    let answer = format!("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n{chunks}0\r\n\r\n");
    std::thread::spawn(move || {
        let ((mut connection, _), mut buffer) = (listener.accept().unwrap(), [0; 4096]);
        connection.set_nodelay(true).unwrap();
        while let Ok(length @ 1..) = connection.read(&mut buffer) {
            if buffer[..length].ends_with(b"}") {
                connection.write_all(answer.as_bytes()).unwrap();
            }
        }
    });
    bencher.bench_local(|| {
        let (provider, prepared) = (dialogue.provider.clone(), prepared.clone());
        run(async { tokio::spawn(async move { provider.send(prepared, drop).await }).await.unwrap().unwrap() })
    });
}
