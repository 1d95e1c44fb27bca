//! The processor's counter.

/// Reads the counter. Its unit is unknown, but under a nanosecond.
///
/// quanta's `raw` is this same instruction, but behind a call that cannot be inlined, which makes a
/// refusal 2 to 8% slower. It also needs a clock that has been calibrated, which stalls the first caller.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn read() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// Reads the counter. Its unit is unknown, but under a nanosecond. It is zero where there is none.
#[cfg(not(target_arch = "x86_64"))]
#[inline]
pub(super) fn read() -> u64 {
    static COUNTER: std::sync::LazyLock<quanta::Clock> =
        std::sync::LazyLock::new(quanta::Clock::new);
    // The counter can be as slow as 1 MHz. Shifted, it wraps, which is handled as a restart.
    if cfg!(target_arch = "aarch64") { COUNTER.raw() << 10 } else { 0 }
}

/// Whether the counter runs at one rate, and shows the same on every core.
#[cfg(target_arch = "x86_64")]
pub(super) fn is_reliable() -> bool {
    use std::arch::x86_64::__cpuid;

    const POWER_LEAF: u32 = 0x8000_0007;
    const INVARIANT: u32 = 1 << 8;
    #[allow(unused_unsafe, reason = "the function is safe in later versions of Rust")]
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    let is_invariant = unsafe {
        __cpuid(0x8000_0000).eax >= POWER_LEAF && __cpuid(POWER_LEAF).edx & INVARIANT != 0
    };
    is_invariant && !is_rejected_by_linux()
}

/// Whether the counter runs at one rate, and shows the same on every core.
#[cfg(not(target_arch = "x86_64"))]
pub(super) fn is_reliable() -> bool {
    read() != 0
}

/// It reads onto the stack, because making a limiter must not allocate.
#[cfg(target_arch = "x86_64")]
fn is_rejected_by_linux() -> bool {
    use std::io::Read;

    const SOURCES: &str = "/sys/devices/system/clocksource/clocksource0/available_clocksource";
    let mut text = [0; 256];
    let len = std::fs::File::open(SOURCES).and_then(|mut file| file.read(&mut text));
    len.is_ok_and(|len| !offers_tsc(&text[..len]))
}

/// Linux drops `tsc` from its list of clock sources once it finds that cores disagree.
#[cfg(target_arch = "x86_64")]
fn offers_tsc(sources: &[u8]) -> bool {
    sources.split(u8::is_ascii_whitespace).any(|source| source == b"tsc")
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn the_counter_is_used_only_while_the_kernel_offers_it() {
        assert!(offers_tsc(b"kvm-clock tsc acpi_pm \n"));
        assert!(!offers_tsc(b"hpet acpi_pm \n"));
        assert!(!offers_tsc(b"tsc-early hpet\n"));
    }
}
