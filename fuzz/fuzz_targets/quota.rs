//! No text makes the parser panic, case and spacing change nothing, and what parses round-trips.
#![no_main]

use tidegate::Quota;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let quota = text.parse::<Quota>().ok();
    for variant in [text.to_ascii_uppercase(), format!(" {} ", text.replace(' ', "\u{a0}\t"))] {
        if variant.len() <= 256 {
            assert_eq!(variant.parse().ok(), quota, "{variant:?}");
        }
    }
    if let Some(quota) = quota {
        assert!(!quota.period().is_zero());
        assert_eq!(quota.to_string().parse(), Ok(quota));
    }
});
