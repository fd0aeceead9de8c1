//! A Pulsar client that does little more than write and read frames, which shows what the server
//! can do.

#[path = "../../../tests/broker/pulsar/wire.rs"]
#[allow(dead_code)]
mod wire;

use std::io::Read;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use self::wire::{Proto, frame, pair};
use super::{Consuming, Publishing, Socket, on_a_thread};
use crate::cases::Kind;
use crate::load::{Load, Pair, Tally, subscription, topic};
use crate::server::Server;

const CONNECTED: u64 = 3;
const SUBSCRIBE: u64 = 4;
const PRODUCER: u64 = 5;
const SEND_RECEIPT: u64 = 7;
const MESSAGE: u64 = 9;
const ACK: u64 = 10;
const FLOW: u64 = 11;
const ERROR: u64 = 14;
const ACK_RESPONSE: u64 = 38;
/// The metadata's field that makes an entry a batch.
const BATCH_SIZE: u64 = 11;
const PERMITS: u64 = 50_000;
const ACK_EVERY: usize = 1000;

struct Peer {
    socket: Socket,
    frame: Vec<u8>,
}

impl Peer {
    fn open(server: &Server, kind: u64, request: Proto) -> Result<Self> {
        let mut peer = Self { socket: Socket::open(server, server.pulsar_port)?, frame: vec![] };
        peer.socket.write(&[wire::connect(""), frame(kind, request, &[])].concat())?;
        ensure!(peer.next()?.0 == CONNECTED && peer.next()?.0 != ERROR, "the server refused");
        Ok(peer)
    }

    fn next(&mut self) -> Result<(u64, Proto, &[u8])> {
        let mut size = [0; 4];
        self.socket.0.read_exact(&mut size)?;
        self.frame.resize(u32::from_be_bytes(size) as usize, 0);
        self.socket.0.read_exact(&mut self.frame)?;
        Ok(wire::open_frame(&self.frame))
    }
}

pub fn producer(server: &Server, load: &Load, index: usize) -> Result<Publishing> {
    let sends = load.encode(|batch| wire::send(1, 0, &entry(batch)));
    let mut peer = Peer::open(server, PRODUCER, wire::producer(&load.topic(index), 1))?;
    let turns = load.turns(index);
    Ok(on_a_thread(move || {
        for turn in turns {
            peer.socket.write(&sends[turn])?;
            ensure!(peer.next()?.0 == SEND_RECEIPT, "an entry got no receipt");
        }
        Ok(())
    }))
}

fn entry(batch: &[Pair]) -> Vec<u8> {
    if let [(Some(key), value)] = batch {
        return wire::entry(wire::metadata(0).bytes(6, key), value.as_bytes());
    }
    let member = |(sequence, (key, value)): (u64, &Pair)| {
        wire::member(key.as_deref().unwrap_or_default(), sequence, value.as_bytes())
    };
    let payload: Vec<u8> = (0..).zip(batch).flat_map(member).collect();
    wire::entry(wire::metadata(0).number(BATCH_SIZE, batch.len() as u64), &payload)
}

/// Exclusive, Shared, Key_Shared or a reader.
pub fn consumer(server: &Server, load: &Load) -> Result<Consuming> {
    let (kind, count) = (load.case.kind, load.tally.count);
    let subscribe = |kind| wire::subscribe(&topic(0), kind, 1).bytes(2, subscription(0));
    let request = match kind {
        Kind::Queue => subscribe(1),
        Kind::Keyed => subscribe(3),
        Kind::Reader => subscribe(0).number(8, 0).bytes(9, pair(u64::MAX, u64::MAX)),
        Kind::Stream | Kind::Namespace => subscribe(0),
    };
    let mut peer = Peer::open(server, SUBSCRIBE, request)?;
    Ok(on_a_thread(move || {
        let mut tally = Tally::default();
        peer.socket.write(&frame(FLOW, pair(1, PERMITS), &[]))?;
        while tally.count < count {
            let (before, mut ids) = (tally.count, Vec::new());
            while tally.count < count.min(before + ACK_EVERY) {
                let (MESSAGE, message, entry) = peer.next()? else { anyhow::bail!("no message") };
                add_entry(entry, &mut tally)?;
                ids.push(message.get_bytes(2).context("no id")?);
            }
            let mut frames = frame(FLOW, pair(1, (tally.count - before) as u64), &[]);
            if kind != Kind::Reader {
                frames.extend(ack(&ids, kind == Kind::Stream, tally.count >= count));
            }
            peer.socket.write(&frames)?;
        }
        ensure!(kind == Kind::Reader || peer.next()?.0 == ACK_RESPONSE, "no receipt for an ack");
        Ok((tally, Instant::now()))
    }))
}

fn add_entry(entry: &[u8], tally: &mut Tally) -> Result<()> {
    let (metadata, mut payload) = wire::open_entry(entry);
    let Some(members) = metadata.get_number(BATCH_SIZE) else {
        tally.add(payload);
        return Ok(());
    };
    let mut member = Proto::new();
    for _ in 0..members {
        wire::take_sized(&mut payload).clone_into(&mut member.0);
        let size = member.get_number(3).context("no size")?;
        tally.add(payload.split_off(..size as usize).context("a batch is cut short")?);
    }
    Ok(())
}

fn ack(ids: &[Proto], is_cumulative: bool, wants_receipt: bool) -> Vec<u8> {
    let named = if is_cumulative { &ids[ids.len() - 1..] } else { ids };
    let ack = named.iter().fold(pair(1, is_cumulative.into()), |ack, id| ack.bytes(3, id));
    frame(ACK, if wants_receipt { ack.number(8, 2) } else { ack }, &[])
}
