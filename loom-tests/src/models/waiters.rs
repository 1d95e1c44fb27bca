//! No timer fires here. After the race only tasks that were woken are polled, so a lost wake-up
//! leaves a waiter unserved beside its permit.

use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};
use std::time::Duration;

use crate::adjustable::Adjustable;
use crate::base::Quota;
use crate::combined::Combined;
use crate::limiter::{Limiter, TokenBucket};
use crate::queued::{self, Sleeper};
use crate::race::{Outcome, Race};
use crate::steps::*;
use crate::sync::{AtomicU64, Ordering};
use crate::waiter::Waiter;

/// The task that waits as a future does, and is passed over if it is late.
const FUTURE: usize = 0;

#[derive(Default)]
struct Task {
    /// Only one thread polls a task, so this lock is never contended.
    waiter: Mutex<Option<Waiter>>,
    /// What it waits for, if that is not the executor's limiter alone.
    combined: Mutex<Option<Arc<dyn Limiter>>>,
    served: Mutex<u64>,
    woken: AtomicU64,
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.woken.swap(1, Ordering::AcqRel);
    }
}

struct Executor<L> {
    limiter: Arc<L>,
    own: [Arc<TokenBucket>; 3],
    tasks: [Arc<Task>; 3],
}

impl<L: Limiter> Executor<L> {
    fn arrive(&self, task: usize, n: u64) {
        let sleeper = if task == FUTURE { Sleeper::Future } else { Sleeper::Thread };
        *self.tasks[task].waiter.lock().unwrap() = Some(Waiter::new(n, Duration::MAX, sleeper));
        self.poll(&self.tasks[task]);
    }

    fn poll(&self, task: &Arc<Task>) {
        let mut waiter = task.waiter.lock().unwrap();
        let waker = Waker::from(task.clone());
        let combined = task.combined.lock().unwrap().clone();
        let limiter = combined.as_deref().unwrap_or(&self.limiter);
        if let Some(queued::Step::Done(verdict)) = waiter.as_mut().map(|w| w.step(limiter, &waker))
        {
            (*waiter, *task.served.lock().unwrap()) = (None, verdict.unwrap().count());
        }
    }

    fn poll_if_woken(&self, task: &Arc<Task>) -> bool {
        let woken = task.woken.swap(0, Ordering::AcqRel) == 1;
        if woken {
            self.poll(task);
        }
        woken
    }
}

impl<L> Drop for Executor<L> {
    /// A waiting task and its queue own each other.
    fn drop(&mut self) {
        self.tasks.iter().for_each(|task| drop(task.waiter.lock().map(|mut waiter| waiter.take())));
    }
}

fn executor<L: Limiter + 'static>(build: fn() -> L) -> Race<Executor<L>> {
    let own = || std::array::from_fn(|_| bucket().into());
    Race::on(move || Executor { limiter: build().into(), own: own(), tasks: Default::default() })
}

/// Polls the woken, and then shows what each task was served, and what is left.
fn settle<L: Limiter + 'static>() -> [Step<Executor<L>>; 5] {
    let poll_woken = |executor: &Executor<L>| {
        while executor.tasks.iter().any(|task| executor.poll_if_woken(task)) {}
    };
    [act("settle", poll_woken), served(0), served(1), served(2), directly(remaining())]
}

fn waiting<L: Limiter + 'static>(build: fn() -> L) -> Race<Executor<L>> {
    executor(build).after(settle())
}

fn served<L: 'static>(task: usize) -> Step<Executor<L>> {
    Step::new("served", move |executor: &Executor<L>| *executor.tasks[task].served.lock().unwrap())
}

fn bucket() -> TokenBucket {
    TokenBucket::new(Quota::per_second(1).burst(2))
}

fn adjustable() -> Adjustable<TokenBucket> {
    TokenBucket::builder(Quota::per_second(1).burst(2)).adjustable().build().unwrap()
}

fn act<L: 'static>(
    name: &str,
    action: impl Fn(&Executor<L>) + Send + Sync + 'static,
) -> Step<Executor<L>> {
    let action = move |executor: &_| {
        action(executor);
        0
    };
    Step::new(name, action).may_wait()
}

fn directly<L: Limiter + 'static>(step: Step<dyn Limiter>) -> Step<Executor<L>> {
    step.on("directly", |executor: &Executor<L>| Box::new(executor.limiter.clone()))
}

fn arrive<L: Limiter + 'static>(task: usize, n: u64) -> Step<Executor<L>> {
    act(&format!("task {task} waits for {n}"), move |executor| executor.arrive(task, n))
}

fn poll<L: Limiter + 'static>(task: usize) -> Step<Executor<L>> {
    act(&format!("poll task {task}"), move |executor| executor.poll(&executor.tasks[task]))
}

fn cancel<L: 'static>(task: usize) -> Step<Executor<L>> {
    act(&format!("cancel task {task}"), move |executor| {
        *executor.tasks[task].waiter.lock().unwrap() = None;
    })
}

#[test]
fn a_refund_wakes_a_waiter_that_is_arriving() {
    waiting(bucket)
        .before([directly(take_as("held", 2))])
        .thread([arrive(0, 2)])
        .thread([directly(refund("held")).may_wait()])
        .assert_always(|outcome| outcome.after == [0, 2, 0, 0, 0]);
}

#[test]
fn a_cancelled_front_hands_over_to_one_that_is_arriving() {
    waiting(bucket)
        .before([directly(take(1)), arrive(0, 2)])
        .thread([cancel(0)])
        .thread([arrive(1, 1)])
        .assert_always(|outcome| outcome.after == [0, 0, 1, 0, 0]);
}

#[test]
fn two_cancellations_hand_over_to_the_third() {
    waiting(bucket)
        .before([directly(take(1)), arrive(0, 2), arrive(1, 2), arrive(2, 1)])
        .thread([cancel(0)])
        .thread([cancel(1)])
        .thread([poll(2)])
        .assert_always(|outcome| outcome.after == [0, 0, 0, 1, 0]);
}

#[test]
fn a_refund_races_the_cancelling_of_the_waiter_that_it_wakes() {
    waiting(bucket)
        .before([directly(take_as("held", 2)), arrive(0, 1), arrive(1, 2)])
        .thread([directly(refund("held")).may_wait()])
        .thread([cancel(0)])
        .thread([poll(1)])
        .assert_always(|outcome| outcome.after == [0, 0, 2, 0, 0]);
}

#[test]
fn a_served_front_hands_over_in_order() {
    let two_are_due = || {
        waiting(bucket).before([directly(take(2)), arrive(1, 1), arrive(2, 1), advance_ms(2_000)])
    };
    let in_order = |outcome: &Outcome| outcome.after == [0, 0, 1, 1, 0];
    two_are_due().thread([poll(1)]).thread([poll(2)]).assert_always(in_order);
    two_are_due().thread([poll(1)]).thread([arrive(0, 1)]).assert_always(in_order);
    two_are_due().thread([poll(2), poll(1)]).thread([arrive(0, 1)]).assert_always(in_order);
    let all_three = two_are_due().thread([poll(1)]).thread([poll(2)]).thread([arrive(0, 1)]);
    all_three.bounded(3).assert_always(in_order);
}

/// The front wants two permits and the thread behind it one, when so many are there.
fn two_threads_wake(permits: u64) -> Race<Executor<TokenBucket>> {
    waiting(|| TokenBucket::new(Quota::per_second(1).burst(8)))
        .before([directly(take(8)), arrive(1, 2), arrive(2, 1), advance_ms(1_000 * permits)])
        .thread([poll(1)])
        .thread([poll(2), served(2)])
}

#[test]
fn a_thread_leaves_the_front_its_permits() {
    two_threads_wake(2).assert_always(|outcome| outcome.after == [0, 0, 2, 0, 0]);
}

#[test]
fn a_thread_does_not_wait_for_the_front_to_wake_if_there_is_enough() {
    two_threads_wake(8)
        .assert_always(|outcome| outcome.total() == 9 && outcome.after == [0, 0, 2, 1, 5]);
}

#[test]
fn a_larger_quota_wakes_a_waiter_that_is_arriving() {
    let raise = |executor: &Executor<Adjustable<_>>| {
        executor.limiter.set_quota(Quota::per_second(1).burst(3)).unwrap();
    };
    waiting(adjustable)
        .before([directly(take(2))])
        .thread([arrive(0, 1)])
        .thread([act("raise the quota", raise)])
        .assert_always(|outcome| outcome.after == [0, 1, 0, 0, 0]);
}

#[test]
fn the_end_of_a_pause_wakes_a_waiter_that_is_arriving() {
    type Paused = Executor<Adjustable<TokenBucket>>;
    waiting(adjustable)
        .before([act("pause", |executor: &Paused| {
            executor.limiter.pause_for(Duration::from_secs(9))
        })])
        .thread([arrive(0, 2)])
        .thread([act("resume", |executor: &Paused| executor.limiter.resume())])
        .assert_always(|outcome| outcome.after == [0, 2, 0, 0, 0]);
}

#[test]
fn a_late_front_comes_back_while_it_is_passed_over() {
    waiting(bucket)
        .before([
            directly(take(2)),
            arrive(FUTURE, 1),
            arrive(1, 1),
            arrive(2, 1),
            advance_ms(2_000),
        ])
        .thread([poll(FUTURE)])
        .thread([poll(2)])
        .assert_always(|outcome| outcome.total() == 2 && outcome.after[4] == 0);
}

#[test]
fn a_refund_wakes_a_skipped_waiter_that_is_coming_back() {
    // The queue is gone by then, so coming back makes it anew.
    waiting(bucket)
        .before([
            directly(take(2)),
            arrive(FUTURE, 1),
            advance_ms(3_000),
            arrive(1, 1),
            act("forget the wake-up", |executor| {
                executor.tasks[FUTURE].woken.store(0, Ordering::Relaxed)
            }),
            directly(take_as("held", 1)),
        ])
        .thread([poll(FUTURE)])
        .thread([directly(refund("held")).may_wait()])
        .assert_always(|outcome| outcome.after == [0, 1, 1, 0, 0]);
}

/// Each task waits for a limit of its own, and for the executor's.
fn arrive_combined(task: usize, n: u64) -> Step<Executor<TokenBucket>> {
    act(
        &format!("task {task} waits for {n} of two limits"),
        move |executor: &Executor<TokenBucket>| {
            *executor.tasks[task].combined.lock().unwrap() = Some(Arc::new(Combined::new((
                executor.own[task].clone(),
                executor.limiter.clone(),
            ))));
            executor.arrive(task, n);
        },
    )
}

#[test]
fn a_refund_to_a_shared_limit_wakes_a_combined_waiter_that_is_arriving() {
    waiting(bucket)
        .before([directly(take_as("held", 2))])
        .thread([arrive_combined(0, 2)])
        .thread([directly(refund("held")).may_wait()])
        .assert_always(|outcome| outcome.after == [0, 2, 0, 0, 0]);
}

#[test]
fn a_cancelled_combined_waiter_hands_the_shared_queue_to_one_that_is_arriving() {
    waiting(bucket)
        .before([directly(take(1)), arrive_combined(0, 2)])
        .thread([cancel(0)])
        .thread([arrive_combined(1, 1)])
        .assert_always(|outcome| outcome.after == [0, 0, 1, 0, 0]);
}

#[test]
fn two_combined_waiters_are_served_by_a_shared_limit_in_order() {
    waiting(bucket)
        .before([
            directly(take(2)),
            arrive_combined(1, 2),
            arrive_combined(2, 1),
            advance_ms(2_000),
        ])
        .thread([poll(1)])
        .thread([poll(2)])
        .assert_always(|outcome| outcome.after == [0, 0, 2, 0, 0]);
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn two_combined_waiters_race_to_make_the_shared_queue() {
    executor(bucket)
        .before([directly(take_as("held", 2))])
        .thread([arrive_combined(0, 1)])
        .thread([arrive_combined(1, 1)])
        .after([directly(refund("held")).may_wait()])
        .after(settle())
        .assert_always(|outcome| outcome.after[1..] == [0, 1, 1, 0, 0]);
}
