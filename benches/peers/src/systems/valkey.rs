//! Valkey streams over plain RESP, with requests encoded before the clock starts.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use bytes::Bytes;
use tokio::sync::Mutex;

use super::resp::{Connection, push_command, push_header, push_word};
use super::{Acks, Consumer, Producer, System, log_name};
use crate::load::Shape;

/// From this size on, a transaction is faster than a pipeline, because it is synced once.
const MIN_TRANSACTION: usize = 100;
/// Of values in one read. Both more and less were slower.
const READ_BYTES: usize = 1_000_000;
/// The server works on one read while the consumer takes in another.
const READS_IN_FLIGHT: u64 = 4;

pub struct Valkey {
    port: u16,
    is_durable: bool,
}

impl System for Valkey {
    type Producer = Adder;
    type Consumer = Reader;

    const BEST: Shape = Shape { topics: 4, connections: 4, batch: 10_000, ..Shape::ONE };
    const CACHE_MEGABYTES_PER_SECOND: f64 = 400.0;

    fn new(port: u16, is_durable: bool) -> Self {
        Self { port, is_durable }
    }

    fn configure(&self, command: &mut Command, _: &Path) -> Result<()> {
        command.args(["--bind", "127.0.0.1", "--port", &self.port.to_string()]);
        if self.is_durable {
            command.args(["--appendonly", "yes", "--appendfsync", "always", "--save", ""]);
            command.args(["--auto-aof-rewrite-percentage", "0"]);
        }
        Ok(())
    }

    /// Tasks that share a connection become one full pipeline, which no client could better.
    fn translate(shape: Shape) -> Shape {
        let Shape { topics, segments, tasks, batch, .. } = shape;
        Shape { topics: topics * segments, segments: 1, tasks: 1, batch: tasks * batch, ..shape }
    }

    /// A stream comes to be with its first message.
    async fn create(&self, _: Shape) -> Result<()> {
        Ok(())
    }

    async fn producer(&self, log: usize) -> Result<Adder> {
        let connection = Mutex::new(Connection::open(self.port).await?);
        Ok(Adder { connection, stream: log_name(log) })
    }

    async fn consumer(&self, log: usize, acks: Acks, size: usize) -> Result<Reader> {
        let (mut connection, stream) = (Connection::open(self.port).await?, log_name(log));
        if acks != Acks::None {
            connection.command(&[b"XGROUP", b"CREATE", stream.as_bytes(), b"g", b"0"]).await?;
            connection.skip(1).await?;
        }
        Ok(Reader { connection, stream, acks, read_count: READ_BYTES.div_ceil(size) as u64 })
    }

    async fn stored(&self, log: usize) -> Result<u64> {
        let mut connection = Connection::open(self.port).await?;
        connection.command(&[b"XLEN", log_name(log).as_bytes()]).await?;
        connection.number().await
    }
}

pub struct Adder {
    connection: Mutex<Connection>,
    stream: String,
}

impl Producer for Adder {
    /// A request, and the number of tokens in its reply.
    type Batch = (Vec<u8>, usize);

    fn prepare(&self, values: &[Bytes]) -> Result<Self::Batch> {
        let (mut request, is_transaction) = (Vec::new(), values.len() >= MIN_TRANSACTION);
        if is_transaction {
            push_command(&mut request, &[b"MULTI"]);
        }
        for value in values {
            push_command(&mut request, &[b"XADD", self.stream.as_bytes(), b"*", b"v", value]);
        }
        if is_transaction {
            push_command(&mut request, &[b"EXEC"]);
            return Ok((request, 2 * values.len() + 2));
        }
        Ok((request, values.len()))
    }

    async fn send(&self, (request, tokens): &mut Self::Batch) -> Result<()> {
        let mut connection = self.connection.lock().await;
        connection.write(request).await?;
        connection.skip(*tokens).await
    }
}

pub struct Reader {
    connection: Connection,
    stream: String,
    acks: Acks,
    read_count: u64,
}

impl Reader {
    /// Takes in the reply to a read, and returns how many entries it had.
    async fn entries(
        &mut self,
        mut on_id: impl FnMut(&[u8]),
        mut on_value: impl FnMut(&[u8]),
    ) -> Result<u64> {
        ensure!(self.connection.token().await? == b"1", "a read found nothing");
        self.connection.skip(2).await?;
        let count = self.connection.number().await?;
        for _ in 0..count {
            self.connection.token().await?;
            on_id(self.connection.token().await?);
            self.connection.skip(2).await?;
            on_value(self.connection.token().await?);
        }
        Ok(count)
    }

    /// Without a group, a read writes nothing to the log.
    async fn follow(mut self, mut left: u64, mut each: impl FnMut(&[u8])) -> Result<()> {
        let mut last = b"0".to_vec();
        while left > 0 {
            let (count, stream) = (self.read_count.min(left).to_string(), self.stream.as_bytes());
            let read: [&[u8]; _] =
                [b"XREAD", b"COUNT", count.as_bytes(), b"BLOCK", b"0", b"STREAMS", stream, &last];
            self.connection.command(&read).await?;
            left -= self.entries(|id| id.clone_into(&mut last), &mut each).await?;
        }
        Ok(())
    }

    /// Each `XACK` names all the messages of one read, and goes out with a later read.
    async fn drain(mut self, count: u64, mut each: impl FnMut(&[u8])) -> Result<()> {
        let is_queue = self.acks == Acks::Single;
        let read_count = self.read_count;
        let (size, stream) = (read_count.to_string(), self.stream.clone().into_bytes());
        let mut words: Vec<&[u8]> = vec![b"XREADGROUP", b"GROUP", b"g", b"c"];
        words.extend((!is_queue).then_some(&b"NOACK"[..]));
        words.extend([b"COUNT", size.as_bytes(), b"STREAMS", &stream, b">"]);
        let mut read = Vec::new();
        push_command(&mut read, &words);

        let reads = count.div_ceil(read_count);
        let ahead = READS_IN_FLIGHT.min(reads);
        self.connection.write(&read.repeat(ahead as usize)).await?;
        let (mut ids, mut request, mut acked) = (Vec::new(), Vec::new(), 0);
        for turn in 0..reads + ahead {
            if is_queue && turn >= ahead {
                acked += self.connection.number().await?;
            }
            if turn >= reads {
                continue;
            }
            ids.clear();
            request.clear();
            let note = |id: &[u8]| {
                if is_queue {
                    push_word(&mut ids, id);
                }
            };
            let entries = self.entries(note, &mut each).await?;
            if is_queue {
                push_header(&mut request, '*', 3 + entries as usize);
                [b"XACK", &stream[..], b"g"].iter().for_each(|word| push_word(&mut request, word));
                request.extend_from_slice(&ids);
            }
            if turn + ahead < reads {
                request.extend_from_slice(&read);
            }
            self.connection.write(&request).await?;
        }
        ensure!(!is_queue || acked == count, "{acked} of {count} messages were acknowledged");
        Ok(())
    }
}

impl Consumer for Reader {
    async fn receive(self, count: u64, each: impl FnMut(&[u8]) + Send) -> Result<()> {
        match self.acks {
            Acks::None => self.follow(count, each).await,
            _ => self.drain(count, each).await,
        }
    }
}
