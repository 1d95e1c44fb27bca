//! Decisions per second under criterion. A case is named `scenario/limiter/threads`.
//!
//! ```text
//! cargo bench --bench decisions -- '^granting/(governor|TokenBucket)/2$'
//! ```

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use criterion::{
    BenchmarkId, Criterion, SamplingMode, Throughput, criterion_group, criterion_main,
};

mod load;

use load::{BATCH, cases, keyed, thread_counts};

fn decisions(criterion: &mut Criterion) {
    for scenario in cases::scenarios().into_iter().chain(keyed::scenarios()) {
        let mut group = criterion.benchmark_group(scenario.name);
        group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(1));
        for threads in thread_counts() {
            for case in &scenario.cases {
                group.bench_function(BenchmarkId::new(case.name, threads), |bencher| {
                    // Fills a keyed table, which criterion would otherwise take for a slow call.
                    (case.prepare)();
                    bencher.iter_custom(|calls| {
                        // Threads draw on one count, so that they all stop together.
                        let made = AtomicU64::new(threads as u64 * BATCH);
                        let more = || made.fetch_add(BATCH, Relaxed) < calls;
                        let run = scenario.run(case, threads, &more);
                        run.time.mul_f64(calls as f64 / run.calls as f64)
                    });
                });
            }
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(700))
        .sample_size(20)
        .nresamples(5_000);
    targets = decisions
}
criterion_main!(benches);
