//! As much of RESP2 as streams need, with no allocation for a reply.

use std::io::Write;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const READ_SIZE: usize = 256 << 10;

pub fn push_command(request: &mut Vec<u8>, words: &[&[u8]]) {
    push_header(request, '*', words.len());
    words.iter().for_each(|word| push_word(request, word));
}

pub fn push_header(request: &mut Vec<u8>, kind: char, length: usize) {
    write!(request, "{kind}{length}\r\n").expect("a vector takes any write");
}

pub fn push_word(request: &mut Vec<u8>, word: &[u8]) {
    push_header(request, '$', word.len());
    request.extend_from_slice(word);
    request.extend_from_slice(b"\r\n");
}

pub struct Connection {
    socket: TcpStream,
    input: BytesMut,
    /// The length of the token last returned, which is still at the front of `input`.
    returned: usize,
}

impl Connection {
    pub async fn open(port: u16) -> Result<Self> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        socket.set_nodelay(true)?;
        Ok(Self { socket, input: BytesMut::new(), returned: 0 })
    }

    pub async fn write(&mut self, request: &[u8]) -> Result<()> {
        Ok(self.socket.write_all(request).await?)
    }

    pub async fn command(&mut self, words: &[&[u8]]) -> Result<()> {
        let mut request = Vec::new();
        push_command(&mut request, words);
        self.write(&request).await
    }

    /// The next string, or the digits of the next integer or array length.
    pub async fn token(&mut self) -> Result<&[u8]> {
        self.input.advance(std::mem::take(&mut self.returned));
        loop {
            if let Some((start, end)) = find_token(&self.input)? {
                self.returned = end + 2;
                return Ok(&self.input[start..end]);
            }
            if self.input.capacity() - self.input.len() < READ_SIZE / 4 {
                self.input.reserve(READ_SIZE);
            }
            ensure!(self.socket.read_buf(&mut self.input).await? > 0, "the connection was closed");
        }
    }

    pub async fn number(&mut self) -> Result<u64> {
        number(self.token().await?)
    }

    pub async fn skip(&mut self, tokens: usize) -> Result<()> {
        for _ in 0..tokens {
            self.token().await?;
        }
        Ok(())
    }
}

/// Where the first token's text lies, once all of it has arrived.
fn find_token(input: &[u8]) -> Result<Option<(usize, usize)>> {
    let Some(line_end) = memchr::memchr(b'\n', input) else { return Ok(None) };
    let line = input.get(1..line_end.saturating_sub(1)).context("a reply is malformed")?;
    match input[0] {
        b'-' => bail!("refused: {}", line.escape_ascii()),
        b'$' => {
            let end = line_end + 1 + number(line)? as usize;
            Ok((end + 2 <= input.len()).then_some((line_end + 1, end)))
        }
        _ => Ok(Some((1, line_end - 1))),
    }
}

fn number(digits: &[u8]) -> Result<u64> {
    digits.iter().try_fold(0, |number, digit| {
        ensure!(digit.is_ascii_digit(), "{} is not a count", digits.escape_ascii());
        Ok(number * 10 + u64::from(digit - b'0'))
    })
}
