//! The HTTP API, with one request at a time on each connection.

use std::io::{BufRead, Read};
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::json;

use super::{Consuming, Publishing, Socket, kind_name, on_a_thread};
use crate::cases::{Kind, Via};
use crate::load::{Load, NAMESPACE, Pair, Tally, subscription, to_lines, topic};
use crate::server::Server;

/// The most that the server puts in a page.
const PAGE: usize = 10_000;

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(borrow)]
    messages: Vec<Message<'a>>,
    cursor: Option<&'a str>,
}

#[derive(Deserialize)]
struct Message<'a> {
    value: &'a str,
    receipt: Option<&'a str>,
}

pub fn producer(server: &Server, load: &Load, index: usize) -> Result<Publishing> {
    let post = |route: &str, body: &str| {
        request(&format!("POST /v1/topics/{}/{route}", load.topic(index)), body)
    };
    let object = |(key, value): &Pair| format!("{}\n", json!({ "key": key, "value": value }));
    let requests = load.encode(|batch| match batch {
        _ if load.case.via == Via::HttpJson => {
            post("bulk", &batch.iter().map(object).collect::<String>())
        }
        [(Some(key), value)] => post(&format!("messages?key={key}"), value),
        _ => post("lines?key_separator=:", &to_lines(batch)),
    });
    let (mut socket, mut turns) = (Socket::open(server, server.http_port)?, load.turns(index));
    Ok(on_a_thread(move || {
        turns.try_for_each(|turn| exchange(&mut socket, &requests[turn]).map(drop))
    }))
}

pub fn consumer(server: &Server, load: &Load) -> Result<Consuming> {
    let (kind, count) = (load.case.kind, load.tally.count);
    let source = match kind {
        Kind::Namespace => format!("/v1/namespaces/{}", NAMESPACE.replace('/', "%2F")),
        _ => format!("/v1/topics/{}", topic(0)),
    };
    let pull = format!("subscriptions/{}/pull?kind={}", subscription(0), kind_name(kind));
    let mut socket = Socket::open(server, server.http_port)?;
    Ok(on_a_thread(move || {
        let (mut tally, mut cursor) = (Tally::default(), "earliest".to_owned());
        while tally.count < count {
            let line = match kind {
                Kind::Reader => format!("GET {source}/messages?from={cursor}&count={PAGE}"),
                _ => format!("POST {source}/{pull}&count={PAGE}&wait=10s"),
            };
            let body = exchange(&mut socket, &request(&line, ""))?;
            let page: Page = serde_json::from_slice(&body)?;
            ensure!(!page.messages.is_empty(), "only {} of {count} came", tally.count);
            page.messages.iter().for_each(|message| tally.add(message.value.as_bytes()));
            if let Some(next) = page.cursor {
                cursor = next.to_owned();
                continue;
            }
            let is_cumulative = matches!(kind, Kind::Stream | Kind::Namespace);
            let due =
                page.messages.iter().skip(usize::from(is_cumulative) * (page.messages.len() - 1));
            let receipts = json!({ "receipts": due.map(|each| each.receipt).collect::<Vec<_>>() });
            exchange(&mut socket, &request("POST /v1/receipts/ack", &receipts.to_string()))?;
        }
        Ok((tally, Instant::now()))
    }))
}

pub fn get(server: &Server, path: &str) -> Result<Vec<u8>> {
    exchange(&mut Socket::open(server, server.http_port)?, &request(&format!("GET {path}"), ""))
}

fn request(line: &str, body: &str) -> String {
    format!("{line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

/// The body of a success.
fn exchange(socket: &mut Socket, request: &str) -> Result<Vec<u8>> {
    socket.write(request.as_bytes())?;
    let mut head = String::new();
    while socket.0.read_line(&mut head)? > "\r\n".len() {}
    let size = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; size.unwrap_or("0").parse()?];
    socket.0.read_exact(&mut body)?;
    ensure!(head.starts_with("HTTP/1.1 2"), "refused: {head}{}", String::from_utf8_lossy(&body));
    Ok(body)
}
