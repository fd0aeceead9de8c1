//! `produce`, `consume` and `read`, through pipes. The time includes starting them.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::{Consuming, Publishing, kind_name, on_a_thread};
use crate::cases::Kind;
use crate::load::{Load, NAMESPACE, Tally, subscription, to_lines, topic};
use crate::server::{Process, Server};

pub fn producer(server: &Server, load: &Load, index: usize) -> Result<Publishing> {
    let mut command = server.command(&format!("produce {} --key-separator :", load.topic(index)));
    let (batches, mut turns) = (load.encode(to_lines), load.turns(index));
    Ok(on_a_thread(move || {
        let mut child = Process(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?);
        let mut input = child.0.stdin.take().context("no input")?;
        turns.try_for_each(|turn| input.write_all(batches[turn].as_bytes()))?;
        drop(input);
        ensure!(child.0.wait()?.success(), "`produce` failed");
        Ok(())
    }))
}

pub fn consumer(server: &Server, load: &Load) -> Result<Consuming> {
    let (kind, count) = (load.case.kind, load.tally.count);
    let options = format!("--subscription {} --kind {}", subscription(0), kind_name(kind));
    let mut command = server.command(&match kind {
        Kind::Reader => format!("read {}", topic(0)),
        Kind::Namespace => format!("consume --namespace {NAMESPACE} {options} --count {count}"),
        _ => format!("consume {} {options} --count {count}", topic(0)),
    });
    Ok(on_a_thread(move || {
        let mut child = Process(command.stdout(Stdio::piped()).spawn()?);
        let output = child.0.stdout.take().context("no output")?;
        let mut output = BufReader::with_capacity(64 << 10, output);
        let (mut line, mut tally) = (Vec::new(), Tally::default());
        while output.read_until(b'\n', &mut line)? > 0 {
            tally.add(line.trim_ascii_end());
            line.clear();
        }
        ensure!(child.0.wait()?.success(), "the command failed");
        Ok((tally, Instant::now()))
    }))
}
