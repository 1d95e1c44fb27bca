//! [`Throttled`] on tokio's readers and writers.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::future::AsyncWaiter;
use super::io::{Throttled, first_chunk, no_quota, settle, smaller_chunk};
use crate::base::{Denied, Permit};
use crate::limiter::Limiter;

/// A read and a write can be waiting at once.
#[derive(Debug, Default)]
pub(super) struct Waits {
    read: ChunkWait,
    write: ChunkWait,
}

/// A wait for the next chunk, and its size.
#[derive(Debug, Default)]
pub(super) struct ChunkWait(Option<(AsyncWaiter, u64)>);

impl ChunkWait {
    /// Pays for a part of `len`.
    pub(super) fn poll(
        &mut self,
        limiter: &impl Limiter,
        len: u64,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Permit, Denied>> {
        let wait_for = |chunk| (AsyncWaiter::new(chunk, Duration::MAX), chunk);
        loop {
            let (waiter, chunk) = self.0.get_or_insert_with(|| wait_for(first_chunk(limiter, len)));
            let (verdict, chunk) = (ready!(waiter.poll(limiter, cx)), *chunk);
            self.0 = None;
            match verdict {
                Ok(permit) => return Poll::Ready(Ok(permit)),
                Err(denied) => self.0 = Some(wait_for(smaller_chunk(limiter, chunk, denied)?)),
            }
        }
    }

    /// A stream that is not ready keeps no permits, however long it stays so.
    fn transfer(
        &mut self,
        limiter: &impl Limiter,
        len: usize,
        cx: &mut Context<'_>,
        op: impl FnOnce(&mut Context<'_>, usize) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let permit = ready!(self.poll(limiter, len as u64, cx)).map_err(no_quota)?;
        let result = op(cx, permit.count().min(len as u64) as usize);
        settle(limiter, permit, if let Poll::Ready(Ok(moved)) = result { moved } else { 0 });
        result
    }
}

impl<T: Unpin, L> Unpin for Throttled<T, L> {}

impl<T: AsyncRead + Unpin, L: Limiter> AsyncRead for Throttled<T, L> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { inner, limiter, waits } = self.get_mut();
        let moved = ready!(waits.read.transfer(limiter, buf.remaining(), cx, |cx, len| {
            let mut part = ReadBuf::new(buf.initialize_unfilled_to(len));
            Pin::new(inner).poll_read(cx, &mut part).map_ok(|()| part.filled().len())
        }))?;
        buf.advance(moved);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin, L: Limiter> AsyncWrite for Throttled<T, L> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Self { inner, limiter, waits } = self.get_mut();
        waits
            .write
            .transfer(limiter, buf.len(), cx, |cx, len| Pin::new(inner).poll_write(cx, &buf[..len]))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().inner).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().inner).poll_shutdown(cx)
    }
}
