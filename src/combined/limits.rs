//! A tuple of limiters as one limiter.

use std::cmp::Reverse;

use super::all_or_none::decide_all;
use crate::base::{Decision, Denied, Permit, Request};
use crate::limiter::{Decide, Limiter, Shape, WaitSite};

/// Several limits that grant together or not at all.
///
/// A refusal spends nothing in any of them. It [names](Denied::limit_index) the limit with the longest
/// wait, and gives that wait. The status is that limit's, or after a grant, that of the limit with
/// the fewest permits left. While one thread backs out of a lost race, another can be refused for the
/// permits that it briefly held.
///
/// A turn of a `LeakyBucket` or `SmoothLimiter` cannot be given back once somebody has queued behind
/// it, so it is taken last. Only a combination of two such limits can lose a turn to a race.
///
/// A limit can itself be combined. A permit remembers six limits, so the sixth and any later ones are
/// refunded as if they had all granted at the earliest of their times, and only if all of them counted.
///
/// It costs nothing to make, so it can be put together for each request.
///
/// ```
/// use tidegate::{Combined, FixedWindow, Limiter, Quota, TokenBucket};
///
/// let per_minute = TokenBucket::builder(Quota::per_minute(10)).keyed::<str>().build()?;
/// let per_day = FixedWindow::builder(Quota::per_day(1_000)).keyed::<str>().build()?;
/// let global = TokenBucket::new(Quota::per_second(5_000));
///
/// let limits = Combined::new((per_minute.key("ada"), per_day.key("ada"), &global));
/// assert!(limits.try_acquire(10).is_ok());
/// assert_eq!(limits.try_acquire(1).unwrap_err().limit_index(), 0);
/// # Ok::<(), tidegate::ConfigError>(())
/// ```
///
/// # Waiting
///
/// Put a key's own limit first. A waiter stays in the first limit's queue until it is served, and from
/// the front of that it also queues for whichever other limit would keep it longest. So with
/// `(own key, shared)`, all keys are served by the shared limit in the order that they came, and a key
/// that must wait an hour for its own limit delays nobody else. With `(shared, own key)`, everyone who
/// waits for the shared limit would wait out that hour behind it.
///
/// A waiter holds no permits, so it is served only when all its limits have them at the same moment.
/// If it is refused while another thread backs out of a race, it asks again within a second. A blocked
/// thread that overtakes others judges their needs by its own plans, except in the limits that they have
/// queued for.
#[derive(Clone, Copy, Debug)]
pub struct Combined<L>(L);

/// A tuple of two to six limiters.
pub trait Limits: Send + Sync {
    fn all(&self) -> impl AsRef<[&dyn Limiter]>;
}

/// A tuple of `N` limiters.
#[diagnostic::on_unimplemented(message = "there must be one cost for each limit, and not {N}")]
pub trait Length<const N: usize> {}

macro_rules! tuples {
    ($($len:literal: $($type:ident $index:tt)+;)+) => {$(
        impl<$($type: Limiter),+> Limits for ($($type,)+) {
            #[inline]
            fn all(&self) -> impl AsRef<[&dyn Limiter]> {
                [$(&self.$index as &dyn Limiter),+]
            }
        }

        impl<$($type),+> Length<$len> for ($($type,)+) {}
    )+};
}
tuples! {
    2: A 0 B 1;
    3: A 0 B 1 C 2;
    4: A 0 B 1 C 2 D 3;
    5: A 0 B 1 C 2 D 3 E 4;
    6: A 0 B 1 C 2 D 3 E 4 F 5;
}

impl<L: Limits> Combined<L> {
    /// Combines a tuple of two to six limiters, owned or borrowed.
    pub fn new(limits: L) -> Self {
        Self(limits)
    }

    /// The limiters, to read their status or change their quotas.
    pub fn limits(&self) -> &L {
        &self.0
    }

    /// Takes a different number of permits from each limit, or none from any.
    ///
    /// Each permit is refunded or settled with its own limiter.
    ///
    /// ```
    /// use tidegate::{Combined, Limiter, Quota, TokenBucket};
    ///
    /// let requests = TokenBucket::new(Quota::per_day(50));
    /// let tokens = TokenBucket::new(Quota::per_day(1_000));
    /// let both = Combined::new((&requests, &tokens));
    ///
    /// let [_, estimate] = both.try_acquire_each([1, 700])?;
    /// assert_eq!(both.try_acquire_each([1, 700]).unwrap_err().limit_index(), 1);
    /// tokens.settle(estimate, 200);
    /// assert_eq!((requests.status().remaining(), tokens.status().remaining()), (49, 800));
    /// # Ok::<(), tidegate::Denied>(())
    /// ```
    pub fn try_acquire_each<const N: usize>(&self, costs: [u64; N]) -> Result<[Permit; N], Denied>
    where
        L: Length<N>,
    {
        let (mut permits, mut longest) = (costs.map(Permit::uncounted), None::<Denied>);
        let decisions = decide_all(self.0.all().as_ref(), |index| Request::take(costs[index]));
        for (permit, decision) in permits.iter_mut().zip(decisions) {
            match decision.verdict {
                Ok(granted) => *permit = granted,
                Err(denied) if longest.is_some_and(|own| own.wait_nanos >= denied.wait_nanos) => {}
                Err(denied) => longest = Some(denied),
            }
        }
        longest.map_or(Ok(permits), Err)
    }

    /// Hands each limit its own part of a combined permit.
    fn split(&self, permit: &Permit, mut visit: impl FnMut(&dyn Limiter, &Permit)) {
        let mut first = 0;
        for &limit in self.0.all().as_ref() {
            let own = first..first + limit.shape().receipts;
            first = own.end;
            visit(limit, &Permit::combining(permit.count(), own.map(|at| permit.receipt_of(at))));
        }
    }
}

/// Orders decisions from the most lenient: by their wait, and then by what they leave.
fn strictness(Decision { verdict, status }: &Decision) -> impl Ord + use<> {
    let wait_nanos = verdict.as_ref().err().map(|denied| denied.wait_nanos);
    (wait_nanos, Reverse(status.remaining), status.reset_nanos)
}

impl<L: Limits> Limiter for Combined<L> {}

impl<L: Limits> Decide for Combined<L> {
    fn decide(&self, request: Request) -> Decision {
        let limits = self.0.all();
        let mut strictest = None::<Decision>;
        let decisions = limits.as_ref().iter().zip(decide_all(limits.as_ref(), |_| request));
        let receipts = decisions.flat_map(|(limit, Decision { verdict, status })| {
            let own = Decision {
                verdict: verdict.as_ref().map(|_| Permit::uncounted(0)).map_err(|denied| *denied),
                status,
            };
            if strictest.as_ref().is_none_or(|other| strictness(&own) > strictness(other)) {
                strictest = Some(own);
            }
            let permit = verdict.unwrap_or(Permit::uncounted(0));
            (0..limit.shape().receipts).map(move |index| permit.receipt_of(index))
        });
        let permit = Permit::combining(request.n, receipts);
        let Decision { verdict, status } = strictest.expect("there are at least two limits");
        Decision { verdict: verdict.map(|_| permit), status }
    }

    fn credit(&self, permit: &Permit, n: u64) {
        self.split(permit, |limit, part| limit.credit(part, n));
    }

    fn charge_more(&self, permit: &Permit, n: u64) {
        self.split(permit, |limit, part| limit.charge_more(part, n));
    }

    fn shape(&self) -> Shape {
        let limits = self.0.all();
        let shapes = limits.as_ref().iter().map(|limit| limit.shape());
        let (receipts, gives_turns) = (
            shapes.clone().map(|own| own.receipts).sum(),
            shapes.clone().any(|own| own.gives_turns),
        );
        Shape { receipts, gives_turns }
    }

    #[inline]
    fn part(&self, index: usize) -> Option<&dyn Limiter> {
        self.0.all().as_ref().get(index).copied()
    }

    fn wake(&self) {
        self.0.all().as_ref().iter().for_each(|limit| limit.wake());
    }

    fn wait_site(&self) -> WaitSite<'_> {
        self.0.all().as_ref()[0].wait_site()
    }
}
