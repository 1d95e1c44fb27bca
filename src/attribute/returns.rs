//! What a limited function returns.

use std::marker::PhantomData;

use crate::base::Denied;

/// A return type that can carry a refusal.
#[diagnostic::on_unimplemented(
    message = "#[rate_limit] cannot return a refusal as `{Self}`",
    label = "not a `Result`",
    note = "return `Result<_, E>` where `E: From<tidegate::Denied>`, or add `wait`"
)]
pub trait Refusable {
    fn refuse(denied: Denied) -> Self;
}

impl<T, E: From<Denied>> Refusable for Result<T, E> {
    fn refuse(denied: Denied) -> Self {
        Err(denied.into())
    }
}

#[cfg(feature = "axum")]
impl Refusable for axum::response::Response {
    fn refuse(denied: Denied) -> Self {
        denied.into()
    }
}

/// Runs a function's body, so that a `return` in it comes back to the generated code.
#[inline(always)]
pub fn call<T>(body: impl FnOnce() -> T) -> T {
    body()
}

/// Warns about a blocking wait in a function that returns a future.
///
/// Method lookup tries `Returned<T>` before `&Returned<T>`, so a future finds the deprecated method.
#[derive(Debug)]
pub struct Returned<T: ?Sized>(pub PhantomData<T>);

pub trait IsFuture {
    #[deprecated = "`#[rate_limit]` cannot put a wait into this type of future, so it blocks the \
                    thread; return `impl Future` or `Pin<Box<dyn Future>>`, or use `async fn`"]
    fn tidegate_wait(&self) {}
}

impl<T: Future> IsFuture for Returned<T> {}

pub trait IsNoFuture {
    fn tidegate_wait(&self) {}
}

impl<T> IsNoFuture for &Returned<T> {}
