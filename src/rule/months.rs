//! The months of the Gregorian calendar, numbered from January 1970.

use crate::base::MEAN_MONTH_SECONDS;

/// When a month begins, in seconds since 1970.
pub(super) fn start_of(month: i64) -> i64 {
    // Years are counted from March of year 0, which puts each leap day at the end of its year.
    const DAYS_SINCE_MARCH: [i64; 12] = [0, 31, 61, 92, 122, 153, 184, 214, 245, 275, 306, 337];
    const DAYS_TO_1970: i64 = 719_468;
    let since_march = month + 1970 * 12 - 2;
    let (year, month) = (since_march.div_euclid(12), since_march.rem_euclid(12));
    let leap_days = year / 4 - year / 100 + year / 400;
    (365 * year + leap_days + DAYS_SINCE_MARCH[month as usize] - DAYS_TO_1970) * 86_400
}

/// The month that holds a time, given in seconds since 1970.
pub(super) fn containing(seconds: i64) -> i64 {
    // No month begins more than a few days from where months of the mean length would put it.
    let guess = seconds.div_euclid(MEAN_MONTH_SECONDS as i64);
    guess + i64::from(start_of(guess + 1) <= seconds) - i64::from(start_of(guess) > seconds)
}
