use std::sync::LazyLock;
use std::time::Instant;
use std::{fmt, fs};

use super::Clock;
use crate::decision::nanos;

/// The processor's counter, read through `quanta`.
///
/// The first one made in a process calibrates the counter, which takes up to 200 ms; no decision
/// ever does. All of them share one zero. Where Linux has rejected the counter as unreliable, this
/// reads the system's monotonic clock instead.
#[derive(Clone)]
pub struct DefaultClock(Source);

#[derive(Clone)]
enum Source {
    Counter { counter: quanta::Clock, zero: u64, nanos_per_count: u64 },
    System { zero: Instant },
}

/// The bits after the point in `nanos_per_count`.
const FRACTION_BITS: u32 = 32;

static SOURCE: LazyLock<Source> = LazyLock::new(|| {
    const SOURCES: &str = "/sys/devices/system/clocksource/clocksource0/available_clocksource";
    let x86 = cfg!(any(target_arch = "x86", target_arch = "x86_64"));
    if x86 && fs::read_to_string(SOURCES).is_ok_and(|sources| !offers_tsc(&sources)) {
        return Source::System { zero: Instant::now() };
    }
    let counter = quanta::Clock::new();
    let nanos_per_count = counter.delta_as_nanos(0, 1 << FRACTION_BITS);
    Source::Counter { zero: counter.raw(), counter, nanos_per_count }
});

/// Linux drops `tsc` from its list of clock sources once it finds that cores disagree.
fn offers_tsc(sources: &str) -> bool {
    sources.split_whitespace().any(|source| source == "tsc")
}

impl DefaultClock {
    /// The clock, calibrated if this is the first.
    pub fn new() -> Self {
        Self(SOURCE.clone())
    }
}

impl Default for DefaultClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for DefaultClock {
    #[inline]
    fn now_nanos(&self) -> u64 {
        match &self.0 {
            Source::Counter { counter, zero, nanos_per_count } => {
                let counts = counter.raw().saturating_sub(*zero);
                ((u128::from(counts) * u128::from(*nanos_per_count)) >> FRACTION_BITS) as u64
            }
            Source::System { zero } => system_nanos(zero),
        }
    }
}

#[cold]
fn system_nanos(zero: &Instant) -> u64 {
    nanos(zero.elapsed())
}

impl fmt::Debug for DefaultClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Source::Counter { .. } => "DefaultClock(counter)",
            Source::System { .. } => "DefaultClock(system)",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_counter_is_used_only_while_the_kernel_offers_it() {
        assert!(offers_tsc("kvm-clock tsc acpi_pm \n"));
        assert!(!offers_tsc("hpet acpi_pm \n"));
        assert!(!offers_tsc("tsc-early hpet\n"));
    }

    #[test]
    fn the_system_source_counts_from_its_zero() {
        let zero = Instant::now();
        let before = nanos(zero.elapsed());
        let reading = DefaultClock(Source::System { zero }).now_nanos();
        assert!((before..=nanos(zero.elapsed())).contains(&reading));
    }
}
