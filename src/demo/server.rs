//! Serves the script on a loopback port, as any local model on the Chat Completions wire would be.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use super::script::Script;

const PER_WORD: Duration = Duration::from_millis(14);
const LARGEST_REQUEST: u64 = 64 << 20;

/// Serves until the program ends. Returns the base URL.
pub(super) fn start(script: Script) -> io::Result<String> {
    let (listener, script) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, Arc::new(script));
    let url = format!("http://{}/v1", listener.local_addr()?);
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let script = script.clone();
            thread::spawn(move || answer(&stream, &script));
        }
    });
    Ok(url)
}

fn answer(mut stream: &TcpStream, script: &Script) -> io::Result<()> {
    static CALLS: AtomicUsize = AtomicUsize::new(1);
    let Some(request) = read_request(stream)? else {
        return stream.write_all(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
    };
    stream.set_nodelay(true)?;
    stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n")?;
    let mut send = |delta: Value, finish: Option<&str>| {
        let chunk = json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": finish }] });
        stream.write_all(format!("data: {chunk}\n\n").as_bytes())
    };
    let reply = script.reply(&request);
    thread::sleep(reply.pause);
    for (field, text) in [("reasoning_content", reply.think), ("content", reply.say)] {
        for word in text.split_inclusive([' ', '\n']) {
            send(json!({ field: word }), None)?;
            thread::sleep(PER_WORD);
        }
    }
    for (index, call) in reply.calls.iter().enumerate() {
        let id = format!("call_{}", CALLS.fetch_add(1, Ordering::Relaxed));
        let function = json!({ "name": call.name, "arguments": call.arguments.to_string() });
        send(json!({ "tool_calls": [{ "index": index, "id": id, "type": "function", "function": function }] }), None)?;
    }
    script.sent(&reply);
    send(json!({}), Some(if reply.calls.is_empty() { "stop" } else { "tool_calls" }))?;
    stream.write_all(b"data: [DONE]\n\n")
}

/// The body, if this is a request for a reply.
fn read_request(stream: &TcpStream) -> io::Result<Option<Value>> {
    let mut reader = BufReader::new(stream.take(LARGEST_REQUEST));
    let head: Vec<String> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok());
    let mut body = Vec::new();
    reader.take(length.unwrap_or(0)).read_to_end(&mut body)?;
    let wanted = head.first().is_some_and(|line| line.starts_with("POST /v1/chat/completions "));
    Ok(serde_json::from_slice(&body).ok().filter(|_| wanted))
}
