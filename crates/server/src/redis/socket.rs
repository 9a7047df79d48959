//! A connection's two buffers, and the waiting that fills one and empties the other.
//!
//! Many clients send a whole pipeline before they read any of its replies. So while replies are stuck,
//! input is still read, up to a bound, though none of it runs. Past that the client is held back.

use std::{
    future::{pending, poll_fn},
    io, mem,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use bytes::BytesMut;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    time::{Instant, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

use crate::{
    budget::MemoryPermit,
    limits::{
        REDIS_BUFFER_BYTES_MIN, REDIS_BYTES_FREE, REDIS_EXPECTED_BYTES_MAX, REDIS_IO_BYTES,
        REDIS_LINGER, REDIS_LINGER_MAX, REDIS_READ_AHEAD_BYTES, WAIT,
    },
};

/// A client's stream and its buffers, whose memory it accounts for.
pub struct Socket<S> {
    stream: S,
    pub input: BytesMut,
    pub output: Vec<u8>,
    /// How much of `output` the stream has taken.
    sent_bytes: usize,
    /// Once this is cancelled, a client that does not read is not waited for.
    pub abandoned: Option<CancellationToken>,
    /// The most that `input` has held since it was allocated.
    input_peak_bytes: usize,
    /// What it is about to hold.
    expected_bytes: usize,
    /// When the memory for that is given back, unless more input comes.
    expected_until: Option<Instant>,
    /// What the connection holds elsewhere.
    pub other_bytes: usize,
    share: MemoryPermit,
    /// Input has come that [`Self::fill`] has not reported.
    unreported: bool,
    /// The client will send no more.
    ended: bool,
}

/// What came of waiting for input.
pub enum Filled {
    More,
    End,
    NoRoom,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Socket<S> {
    pub fn new(stream: S, share: MemoryPermit) -> Self {
        let (input, output) = (BytesMut::new(), Vec::new());
        Self {
            stream,
            input,
            output,
            sent_bytes: 0,
            abandoned: None,
            input_peak_bytes: 0,
            expected_bytes: 0,
            expected_until: None,
            other_bytes: 0,
            share,
            unreported: false,
            ended: false,
        }
    }

    pub async fn fill(&mut self) -> io::Result<Filled> {
        let expected_bytes = mem::take(&mut self.expected_bytes);
        if self.input_peak_bytes > 2 * REDIS_IO_BYTES
            && self.input.len().max(expected_bytes) < self.input_peak_bytes / 4
        {
            self.shrink_input();
        }
        self.input_peak_bytes = self.input_peak_bytes.max(expected_bytes);
        if !self.share.hold(self.held_bytes(), Instant::now() + WAIT).await {
            return Ok(Filled::NoRoom);
        }
        if expected_bytes > self.input.capacity() {
            self.input.reserve(expected_bytes + REDIS_IO_BYTES - self.input.len());
        }
        if expected_bytes > self.input.len() && !self.unreported && !self.ended {
            let until = *self.expected_until.get_or_insert_with(|| Instant::now() + WAIT);
            match timeout_at(until, poll_fn(|cx| self.poll_read(cx))).await {
                Ok(read) => read?,
                Err(_) => {
                    self.shrink_input();
                    self.share.try_hold(self.held_bytes());
                }
            }
        }
        if !self.unreported && !self.ended {
            poll_fn(|cx| self.poll_read(cx)).await?;
        }
        Ok(if mem::take(&mut self.unreported) { Filled::More } else { Filled::End })
    }

    /// Has the next [`Self::fill`] wait for the memory of a whole request of `bytes`. If many took theirs
    /// bit by bit, they could use up the budget with none complete. A client that stalls keeps only the
    /// memory for what it has sent.
    pub fn expect(&mut self, bytes: usize) {
        self.expected_bytes =
            bytes.min(self.input.len() + REDIS_EXPECTED_BYTES_MAX) + REDIS_IO_BYTES;
    }

    fn shrink_input(&mut self) {
        self.input = BytesMut::from(&self.input[..]);
        self.input_peak_bytes = self.input.len();
    }

    /// Frees the buffer of a large request that has been parsed. The request still counts in its place.
    pub fn release_input(&mut self) {
        if self.input_peak_bytes > REDIS_BYTES_FREE && self.input.len() <= REDIS_IO_BYTES {
            self.input = BytesMut::from(&self.input[..]);
        }
    }

    /// Whether input was read while the connection waited for something else.
    pub fn has_read_ahead(&self) -> bool {
        self.unreported
    }

    /// Sends all of `output`. A client whose replies there is little room to keep must take them
    /// promptly, and if there is none, at once. It is safe to cancel.
    pub async fn flush(&mut self) -> io::Result<()> {
        if self.output.is_empty() {
            return Ok(());
        }
        self.send(|mut stream, output, sent, cx| {
            while *sent < output.len() {
                match ready!(stream.as_mut().poll_write(cx, &output[*sent..]))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    written => *sent += written,
                }
            }
            // TLS takes bytes into a buffer of its own, so this can be where they are stuck.
            stream.poll_flush(cx)
        })
        .await?;
        self.output.clear();
        self.sent_bytes = 0;
        self.output.shrink_to(REDIS_IO_BYTES);
        Ok(())
    }

    /// Whether so much more output would still be outside the budget.
    pub fn has_free_room(&self, bytes: usize) -> bool {
        self.held_bytes() + bytes <= REDIS_BYTES_FREE
    }

    /// Takes over memory that was set aside for output. The next flush gives back what it does not need.
    pub fn add_room(&mut self, room: MemoryPermit) {
        self.share.merge(room);
    }

    /// Adds to `other_bytes`, if there is room.
    pub fn try_hold_more(&mut self, bytes: usize) -> bool {
        let has_room = self.share.try_hold(self.held_bytes() + bytes);
        self.other_bytes += if has_room { bytes } else { 0 };
        has_room
    }

    /// Completes when the client has gone.
    pub async fn hung_up(&mut self) {
        poll_fn(|cx| match self.read_ahead(cx).is_err() || self.ended {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
    }

    /// Closing with input unread would reset the connection, and the client could lose its last replies.
    pub async fn close(mut self) -> io::Result<()> {
        self.flush().await?;
        // TLS has a last record to write.
        self.send(|stream, _, _, cx| stream.poll_shutdown(cx)).await?;
        let Self { mut stream, .. } = self;
        let drain = async {
            let mut ignored = vec![0; REDIS_BUFFER_BYTES_MIN];
            while let Ok(Ok(1..)) = timeout(REDIS_LINGER, stream.read(&mut ignored)).await {}
        };
        Ok(timeout(REDIS_LINGER_MAX, drain).await?)
    }

    /// Polls `write`, which is given the stream, `output` and `sent_bytes`, and reads ahead whenever it is stuck.
    async fn send(
        &mut self,
        mut write: impl FnMut(Pin<&mut S>, &[u8], &mut usize, &mut Context) -> Poll<io::Result<()>>,
    ) -> io::Result<()> {
        let has_room = self.share.hold_spare(self.held_bytes());
        let abandoned = self.abandoned.clone();
        let abandoned = async {
            match &abandoned {
                Some(abandoned) => abandoned.cancelled().await,
                None => pending().await,
            }
        };
        let sending = poll_fn(|cx| {
            let written = write(Pin::new(&mut self.stream), &self.output, &mut self.sent_bytes, cx);
            if written.is_pending() {
                if !has_room && !self.share.try_hold(self.held_bytes()) {
                    return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
                }
                self.read_ahead(cx)?;
            }
            written
        });
        let sending = async {
            tokio::select! {
                biased;
                sent = sending => sent,
                () = abandoned => Err(io::ErrorKind::ConnectionAborted.into()),
            }
        };
        if has_room { sending.await } else { timeout(WAIT, sending).await? }
    }

    fn held_bytes(&self) -> usize {
        self.input_peak_bytes + self.output.len() + self.other_bytes
    }

    fn read_ahead(&mut self, cx: &mut Context) -> io::Result<()> {
        while !self.ended
            && self.input.len() < REDIS_READ_AHEAD_BYTES
            && self.share.hold_spare(self.held_bytes())
            && self.poll_read(cx)?.is_ready()
        {}
        Ok(())
    }

    fn poll_read(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        let is_busy = self.input_peak_bytes >= REDIS_BUFFER_BYTES_MIN;
        self.input.reserve(if is_busy { REDIS_IO_BYTES } else { REDIS_BUFFER_BYTES_MIN });
        let mut stream = (&mut self.stream).take(REDIS_IO_BYTES as u64);
        self.ended = ready!(pin!(stream.read_buf(&mut self.input)).poll(cx))? == 0;
        self.unreported |= !self.ended;
        self.expected_until = None;
        self.input_peak_bytes = self.input_peak_bytes.max(self.input.len());
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, duplex, repeat};

    use super::*;
    use crate::{
        budget::MemoryBudget,
        limits::{CLIENT_BYTES_MAX, MIB},
    };

    #[tokio::test(start_paused = true)]
    async fn of_two_large_requests_with_room_for_one_the_first_is_read_whole() {
        let budget = MemoryBudget::new();
        let mut others = budget.permit(0);
        assert!(others.try_hold(CLIENT_BYTES_MAX - 3 * MIB / 2));
        let [mut first, mut second] = [(); 2]
            .map(|()| Socket::new(tokio::io::join(repeat(0), tokio::io::sink()), budget.permit(0)));
        while first.input.len() < MIB {
            first.expect(MIB);
            assert!(matches!(first.fill().await, Ok(Filled::More)));
            second.expect(MIB);
            assert!(matches!(second.fill().await, Ok(Filled::NoRoom)));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_is_announced_and_not_sent_holds_little_and_not_for_long() {
        let budget = MemoryBudget::new();
        let has_left = |bytes| budget.permit(0).try_hold(bytes);
        let (mut client, stream) = duplex(64);
        let mut socket = Socket::new(stream, budget.permit(0));
        socket.expect(4 * MIB);
        let mut fill = pin!(socket.fill());
        assert!(timeout(WAIT / 2, &mut fill).await.is_err());
        assert!(has_left(CLIENT_BYTES_MAX - 2 * MIB) && !has_left(CLIENT_BYTES_MAX - MIB));
        assert!(timeout(WAIT, &mut fill).await.is_err());
        assert!(has_left(CLIENT_BYTES_MAX));

        client.write_all(b"more").await.unwrap();
        assert!(matches!(fill.await, Ok(Filled::More)));
    }
}
