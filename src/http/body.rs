//! A response body that keeps something alive until it ends.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

pin_project! {
    /// The body `B`, unchanged, but watched so that a layer can act when it ends, fails or is dropped.
    pub struct ResponseBody<B> {
        // It is dropped just before the guard, even when that goes early.
        #[pin]
        inner: Option<B>,
        // The layer acts in this value's `Drop`, which can only run once. It comes last, so that
        // whatever the body does in its own `Drop` has been done by then.
        guard: Option<Box<dyn Watch>>,
    }
}

/// A guard that wants to know whether its body ends well.
pub(super) trait Watch: Send + Sync {
    /// Told at each poll whether the body has failed, or keeps its reader waiting.
    fn set_stalled(&mut self, is_stalled: bool);
}

/// A guard that is only to be dropped.
struct Indifferent<G>(G);

impl<G: Send + Sync> Watch for Indifferent<G> {
    fn set_stalled(&mut self, _: bool) {}
}

impl<B> ResponseBody<B> {
    /// Drops `guard` when `inner` ends, fails or is dropped.
    pub(super) fn guarded(inner: B, guard: impl Send + Sync + 'static) -> Self {
        Self::watched(inner, Indifferent(guard))
    }

    /// Like [`guarded`](Self::guarded), and keeps `guard` informed until then.
    pub(super) fn watched(inner: B, guard: impl Watch + 'static) -> Self {
        Self { inner: Some(inner), guard: Some(Box::new(guard)) }
    }

    pub(super) fn unguarded(inner: B) -> Self {
        Self { inner: Some(inner), guard: None }
    }
}

impl<B: Default> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::unguarded(B::default())
    }
}

impl<B: Body> Body for ResponseBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let Some(mut inner) = this.inner.as_mut().as_pin_mut() else { return Poll::Ready(None) };
        let polled = inner.as_mut().poll_frame(cx);
        if let Some(guard) = this.guard {
            guard.set_stalled(matches!(polled, Poll::Pending | Poll::Ready(Some(Err(_)))));
        }
        let frame = ready!(polled);
        // A server stops polling after trailers, or once the body says that it has ended.
        let goes_on = matches!(&frame, Some(Ok(frame)) if frame.is_data());
        if this.guard.is_some() && (!goes_on || inner.is_end_stream()) {
            this.inner.set(None);
            *this.guard = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().is_none_or(B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.as_ref().map_or(SizeHint::with_exact(0), B::size_hint)
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
