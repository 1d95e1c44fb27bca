//! Describes a race, and checks every way that it can go.
//!
//! A race is run in three ways:
//!
//! 1. **In turns**: every order of whole steps. These outcomes are the ones that need no excuse.
//! 2. **Stalled**: each thread stops at each of its atomic accesses, and the others must finish without it.
//! 3. **Under loom**: every interleaving of accesses, and every stale load that the orderings allow.

use std::collections::BTreeSet;
use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::memory::{self, LOCAL, Local, MOST_THREADS};
use crate::steps::{Pocket, Step};

/// The numbers that the steps gave.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Outcome {
    pub(crate) threads: Vec<Vec<u64>>,
    pub(crate) after: Vec<u64>,
}

impl Outcome {
    /// The sum of all the numbers: in most races, the permits granted.
    pub(crate) fn total(&self) -> u64 {
        self.threads.iter().flatten().chain(&self.after).sum()
    }
}

/// Whether an outcome is acceptable, given those that taking turns can have.
type Judge = dyn Fn(&Outcome, &BTreeSet<Outcome>) -> bool + Send + Sync;

#[must_use]
pub(crate) struct Race<T> {
    build: Box<dyn Fn() -> T + Send + Sync>,
    before: Vec<Step<T>>,
    threads: Vec<Vec<Step<T>>>,
    after: Vec<Step<T>>,
    bound: Option<usize>,
}

impl<T: Send + Sync + 'static> Race<T> {
    /// A race on what `build` makes. The clock starts at zero.
    pub(crate) fn on(build: impl Fn() -> T + Send + Sync + 'static) -> Self {
        let build = Box::new(build);
        Self { build, before: vec![], threads: vec![], after: vec![], bound: None }
    }

    pub(crate) fn before(mut self, steps: impl IntoIterator<Item = Step<T>>) -> Self {
        self.before.extend(steps);
        self
    }

    pub(crate) fn thread(mut self, steps: impl IntoIterator<Item = Step<T>>) -> Self {
        assert!(self.threads.len() < MOST_THREADS);
        self.threads.push(steps.into_iter().collect());
        self
    }

    /// Steps that show what state the race left.
    pub(crate) fn after(mut self, steps: impl IntoIterator<Item = Step<T>>) -> Self {
        self.after.extend(steps);
        self
    }

    /// For a search that would not finish otherwise: limits a run's preemptions and stale values
    /// together. `LOOM_MAX_PREEMPTIONS` replaces the bound, and `LOOM_UNBOUNDED` removes it.
    pub(crate) fn bounded(self, bound: usize) -> Self {
        Self { bound: Some(bound), ..self }
    }

    /// Checks that every outcome is one that the steps could have by taking turns.
    #[track_caller]
    pub(crate) fn assert_atomic(self) {
        self.check(Box::new(|outcome, in_turns| in_turns.contains(outcome)));
    }

    /// Checks a weaker promise, for a protocol with a documented exception.
    #[track_caller]
    pub(crate) fn assert_always(self, holds: impl Fn(&Outcome) -> bool + Send + Sync + 'static) {
        self.check(Box::new(move |outcome, _| holds(outcome)));
    }

    #[track_caller]
    fn check(self, judge: Box<Judge>) {
        let (started, race) = (Instant::now(), Arc::new(self));
        let search = Arc::new(Search { judge, found: Mutex::default() });
        let result = catch_unwind(AssertUnwindSafe(|| {
            race.take_turns(&search);
            race.stall(&search);
            race.explore(&search)
        }));
        let found = search.found.lock().unwrap();
        if let Some(outcome) = &found.wrong {
            let in_turns = found.in_turns.iter().map(|outcome| race.describe(outcome));
            let in_turns: Vec<_> = in_turns.collect();
            panic!(
                "wrong outcome:\n{}\nin turns:\n{}",
                race.describe(outcome),
                in_turns.join("\n")
            );
        }
        let bound = result.unwrap_or_else(|panic| resume_unwind(panic));
        if bound.is_none() {
            let missed: Vec<_> = found.in_turns.difference(&found.under_loom).collect();
            assert!(missed.is_empty(), "loom never reached {missed:?}");
        }
        println!(
            "{} threads, {}: {} executions, {} stalls, {} outcomes, {:.2?}",
            race.threads.len(),
            bound.map_or("exhaustive".into(), |bound| format!("bound {bound}")),
            found.executions,
            found.stalls,
            found.under_loom.len(),
            started.elapsed()
        );
    }

    fn describe(&self, outcome: &Outcome) -> String {
        let steps = self.threads.iter().chain([&self.after]);
        let lists =
            steps.zip(outcome.threads.iter().chain([&outcome.after])).map(|(steps, gave)| {
                let steps = steps.iter().zip(gave).map(|(step, n)| format!("{} = {n}", step.name));
                steps.collect::<Vec<_>>().join(", ")
            });
        format!("  {}", lists.collect::<Vec<_>>().join("  |  "))
    }

    /// Every order in which these threads' steps can follow each other.
    fn orders(&self, threads: &[usize]) -> Vec<Vec<usize>> {
        let mut orders = vec![vec![]];
        for _ in threads.iter().flat_map(|&thread| &self.threads[thread]) {
            let longer = orders.iter().flat_map(|order: &Vec<usize>| {
                let unfinished = threads.iter().filter(|&thread| {
                    order.iter().filter(|&done| done == thread).count()
                        < self.threads[*thread].len()
                });
                unfinished.map(|&thread| [order, &[thread][..]].concat())
            });
            orders = longer.collect();
        }
        orders
    }

    fn take_turns(self: &Arc<Self>, search: &Search) {
        for order in self.orders(&Vec::from_iter(0..self.threads.len())) {
            let run = Run::new(self, None);
            order.into_iter().for_each(|thread| run.step(thread));
            let (outcome, written) = run.finish();
            let mut found = search.found.lock().unwrap();
            found.in_turns.insert(outcome.clone());
            drop(found);
            search.record(&outcome, written);
        }
    }

    /// Threads with a step that may wait run only after the stalled one has gone on.
    fn stall(self: &Arc<Self>, search: &Search) {
        let all = 0..self.threads.len();
        for stalled in all.clone() {
            let is_free = |thread: usize| !self.threads[thread].iter().any(|step| step.may_wait);
            let free: Vec<_> = all.clone().filter(|&t| t != stalled && is_free(t)).collect();
            for order in self.orders(&free).into_iter().filter(|order| !order.is_empty()) {
                for accesses in 0.. {
                    let run = Run::new(self, None);
                    let (others, order) = (run.clone(), order.clone());
                    let meanwhile = move || order.into_iter().for_each(|t| others.step(t));
                    memory::stall_after(accesses, Box::new(meanwhile));
                    run.rest_of(stalled);
                    if memory::cancel_stall() {
                        break;
                    }
                    all.clone().for_each(|thread| run.rest_of(thread));
                    let (outcome, written) = run.finish();
                    search.found.lock().unwrap().stalls += 1;
                    search.record(&outcome, written);
                }
            }
        }
    }

    /// Gives the bound that it used.
    fn explore(self: &Arc<Self>, search: &Arc<Search>) -> Option<usize> {
        let mut loom = loom::model::Builder::new();
        let bound = self.bound.filter(|_| env::var_os("LOOM_UNBOUNDED").is_none());
        loom.preemption_bound = bound.map(|own| loom.preemption_bound.unwrap_or(own));
        // These two would end the search early, as a pass.
        (loom.max_duration, loom.max_permutations) = (None, None);
        loom.max_branches = 4_000;
        loop {
            let mut found = search.found.lock().unwrap();
            found.executions = 0;
            let (race, search, words) = (self.clone(), search.clone(), found.written.clone());
            drop(found);
            let bound = loom.preemption_bound;
            let model = move || {
                let (race, search, words) = (race.clone(), search.clone(), words.clone());
                spawn(move || race.execute(&search, &words, bound));
            };
            match catch_unwind(AssertUnwindSafe(|| loom.check(model))) {
                Ok(()) => return loom.preemption_bound,
                Err(panic) if panic.is::<MoreWords>() => {}
                Err(panic) => resume_unwind(panic),
            }
        }
    }

    /// The last thread to finish ends the run, since joins would be further races for loom to explore.
    fn execute(
        self: &Arc<Self>,
        search: &Arc<Search>,
        words: &BTreeSet<usize>,
        bound: Option<usize>,
    ) {
        let run = Run::new(self, Some((words, bound)));
        let thread = |thread| {
            let (run, search) = (run.clone(), search.clone());
            move || {
                run.rest_of(thread);
                memory::give_way();
                if run.is_over() {
                    let (outcome, written) = run.finish();
                    if search.record(&outcome, written) {
                        resume_unwind(Box::new(MoreWords));
                    }
                    let mut found = search.found.lock().unwrap();
                    found.executions += 1;
                    found.under_loom.insert(outcome);
                }
            }
        };
        let mut threads: Vec<_> = (0..self.threads.len()).map(thread).collect();
        drop(run);
        let first = threads.remove(0);
        threads.into_iter().for_each(spawn);
        first();
    }
}

/// Loom's own stacks have 32 KiB, which an unoptimized decision on a key overflows. Its first thread
/// cannot be given more, so that one only starts another.
fn spawn(thread: impl FnOnce() + Send + 'static) {
    const STACK_WORDS: usize = 1 << 15;
    loom::thread::Builder::new().stack_size(STACK_WORDS).spawn(thread).unwrap();
}

/// Ends a search that lacked a word.
struct MoreWords;

struct Search {
    judge: Box<Judge>,
    found: Mutex<Found>,
}

#[derive(Default)]
struct Found {
    in_turns: BTreeSet<Outcome>,
    under_loom: BTreeSet<Outcome>,
    wrong: Option<Outcome>,
    /// The words that any run has written during the race.
    written: BTreeSet<usize>,
    executions: usize,
    stalls: usize,
}

impl Search {
    /// Unwinds if the outcome is wrong. True if the run wrote a word that none had before.
    fn record(&self, outcome: &Outcome, written: BTreeSet<usize>) -> bool {
        let mut found = self.found.lock().unwrap();
        if !(self.judge)(outcome, &found.in_turns) {
            found.wrong = Some(outcome.clone());
            drop(found);
            resume_unwind(Box::new(()));
        }
        let known = found.written.len();
        found.written.extend(written);
        found.written.len() > known
    }
}

/// One run of a race.
struct Run<T> {
    race: Arc<Race<T>>,
    subject: T,
    pocket: Pocket,
    gave: Mutex<Vec<Vec<u64>>>,
}

impl<T: 'static> Run<T> {
    fn new(race: &Arc<Race<T>>, for_loom: Option<(&BTreeSet<usize>, Option<usize>)>) -> Arc<Self> {
        memory::reset(for_loom.is_some());
        let (subject, pocket) = ((race.build)(), Pocket::default());
        race.before.iter().for_each(|step| _ = step.run(0, &subject, &pocket));
        let (words, bound) = for_loom.unzip();
        memory::start(words.unwrap_or(&BTreeSet::new()), bound.flatten());
        let gave = Mutex::new(vec![vec![]; race.threads.len()]);
        Arc::new(Self { race: race.clone(), subject, pocket, gave })
    }

    fn next_step(&self, thread: usize) -> Option<&Step<T>> {
        self.race.threads[thread].get(self.gave.lock().unwrap()[thread].len())
    }

    fn step(&self, thread: usize) {
        let gave = self.next_step(thread).unwrap().run(thread, &self.subject, &self.pocket);
        self.gave.lock().unwrap()[thread].push(gave);
    }

    fn rest_of(&self, thread: usize) {
        while self.next_step(thread).is_some() {
            self.step(thread);
        }
    }

    fn is_over(&self) -> bool {
        (0..self.race.threads.len()).all(|thread| self.next_step(thread).is_none())
    }

    /// The outcome, and the words that the race wrote.
    fn finish(&self) -> (Outcome, BTreeSet<usize>) {
        let written = memory::finish();
        let after = self.race.after.iter().map(|step| step.run(0, &self.subject, &self.pocket));
        (Outcome { after: after.collect(), threads: self.gave.lock().unwrap().clone() }, written)
    }
}

impl<T> Drop for Run<T> {
    /// Dropping the subject may take its locks.
    fn drop(&mut self) {
        LOCAL.set(Local::new(0, true));
    }
}
