use std::sync::LazyLock;
use std::time::Instant;
use std::{fmt, fs};

use crate::base::{Clock, nanos};

/// The processor's counter, read through `quanta`.
///
/// The first one made in a process calibrates the counter, which takes up to 200 ms; no decision
/// ever does. All of them share one zero. Where Linux has rejected the counter as unreliable, this
/// reads the system's monotonic clock instead.
#[derive(Clone)]
pub struct DefaultClock {
    source: &'static Source,
    /// The counter at the clock's zero.
    zero: u64,
    /// In units of 2^-64, if the source is an x86-64 counter of over 1 GHz. Otherwise zero.
    tsc_nanos_per_count: u64,
}

enum Source {
    Counter { counter: quanta::Clock, zero: u64 },
    System { zero: Instant },
}

static SOURCE: LazyLock<Source> = LazyLock::new(|| {
    const SOURCES: &str = "/sys/devices/system/clocksource/clocksource0/available_clocksource";
    let x86 = cfg!(any(target_arch = "x86", target_arch = "x86_64"));
    if x86 && fs::read_to_string(SOURCES).is_ok_and(|sources| !offers_tsc(&sources)) {
        return Source::System { zero: Instant::now() };
    }
    let counter = quanta::Clock::new();
    Source::Counter { zero: counter.raw(), counter }
});

/// Linux drops `tsc` from its list of clock sources once it finds that cores disagree.
fn offers_tsc(sources: &str) -> bool {
    sources.split_whitespace().any(|source| source == "tsc")
}

impl Source {
    #[cfg_attr(target_arch = "x86_64", cold)]
    fn now_nanos(&self) -> u64 {
        match self {
            Self::Counter { counter, zero } => counter.delta_as_nanos(*zero, counter.raw()),
            Self::System { zero } => nanos(zero.elapsed()),
        }
    }
}

impl DefaultClock {
    /// The clock, calibrated if this is the first.
    pub fn new() -> Self {
        let source = &*SOURCE;
        let (zero, fraction) = match source {
            // Where quanta has no counter it counts whole nanoseconds, which do not fit the fraction.
            Source::Counter { counter, zero } if cfg!(target_arch = "x86_64") => {
                (*zero, u32::try_from(counter.delta_as_nanos(0, 1 << 32)).unwrap_or(0))
            }
            _ => (0, 0),
        };
        Self { source, zero, tsc_nanos_per_count: u64::from(fraction) << 32 }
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
        if self.tsc_nanos_per_count == 0 {
            return self.source.now_nanos();
        }
        let counts = read_tsc().saturating_sub(self.zero);
        ((u128::from(counts) * u128::from(self.tsc_nanos_per_count)) >> 64) as u64
    }
}

/// quanta's `raw` is this same instruction, but behind a call that cannot be inlined, which makes a
/// refusal 2 to 8% slower.
#[inline]
fn read_tsc() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    unreachable!("only x86-64 has a `tsc_nanos_per_count`")
}

impl fmt::Debug for DefaultClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.source {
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
    fn the_direct_reading_agrees_with_its_source() {
        let clock = DefaultClock::new();
        std::thread::sleep(std::time::Duration::from_millis(5));
        let (before, reading, after) = (SOURCE.now_nanos(), clock.now_nanos(), SOURCE.now_nanos());
        assert!((before - 10_000..=after + 10_000).contains(&reading));
    }
}
