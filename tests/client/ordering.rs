//! Responses that overtake each other, and requests that get none.

use crate::support::{Mock, pass, unlimited};

async fn say(mock: &Mock, index: usize, left: u64) {
    mock.answer(index, 200, &[("ratelimit", &format!("api;a={left};w=60"))]).await;
}

/// Requests 1 to `count` are in flight to a host that has named no limit.
async fn in_flight(count: usize) -> Mock {
    let mock = Mock::told(unlimited(64), 200, &[]).await;
    mock.start(count).await;
    mock
}

#[tokio::test(start_paused = true)]
async fn requests_in_flight_count_against_what_is_left() {
    let mock = in_flight(4).await;
    say(&mock, 1, 5).await;
    mock.start(20).await;
    assert_eq!(mock.sent(), 1 + 4 + 2);
}

#[tokio::test(start_paused = true)]
async fn exactly_the_limit_is_used_in_any_order_of_counting_and_answering() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let limit = random.u64(1..30);
        let mock = Mock::new(unlimited(random.u64(1..12)));
        mock.start(40).await;
        let (mut seen, mut left, mut uncounted, mut counted) = (0, limit, vec![], vec![]);
        loop {
            uncounted.extend(seen..mock.sent());
            seen = mock.sent();
            if !uncounted.is_empty() && (counted.is_empty() || random.bool()) {
                left = left.checked_sub(1).unwrap_or_else(|| panic!("too many, seed {seed}"));
                counted.push((uncounted.swap_remove(random.usize(..uncounted.len())), left));
            } else if counted.is_empty() {
                break;
            } else {
                let (index, left) = counted.swap_remove(random.usize(..counted.len()));
                say(&mock, index, left).await;
            }
        }
        assert_eq!(left, 0, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_overtaken_response_does_not_raise_what_is_left_but_a_later_one_does() {
    let mock = in_flight(2).await;
    say(&mock, 2, 1).await;
    say(&mock, 1, 50).await;
    mock.start(20).await;
    assert_eq!(mock.sent(), 3 + 1);
    say(&mock, 3, 7).await;
    assert_eq!(mock.sent(), 4 + 7);
}

#[tokio::test(start_paused = true)]
async fn a_slow_response_is_not_charged_for_the_requests_that_overtook_it() {
    let mock = in_flight(1).await;
    for index in 2..12 {
        mock.start(1).await;
        say(&mock, index, 5).await;
    }
    say(&mock, 1, 6).await;
    mock.start(20).await;
    assert_eq!(mock.sent(), 12 + 5);
}

#[tokio::test(start_paused = true)]
async fn a_pause_is_not_cut_short_by_a_shorter_one_or_a_success() {
    let mock = in_flight(3).await;
    mock.answer(1, 429, &[("retry-after", "50")]).await;
    mock.answer(2, 429, &[("retry-after", "1")]).await;
    say(&mock, 3, 100).await;
    mock.start(5).await;
    pass(49_900).await;
    assert_eq!(mock.sent(), 4);
    pass(200).await;
    assert_eq!(mock.sent(), 5);
}

#[tokio::test(start_paused = true)]
async fn failed_and_dropped_requests_may_have_been_counted() {
    let mock = Mock::told(unlimited(8), 200, &[("ratelimit", "api;a=5;w=60")]).await;
    let jobs = mock.start(2).await;
    jobs[0].abort();
    mock.fail(2).await;
    mock.start(20).await;
    assert_eq!(mock.sent(), 1 + 5);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_asks_again_and_fails_or_hangs_is_followed_by_one_more() {
    let mock = Mock::told(unlimited(8), 200, &[("ratelimit", "api;a=0;w=5")]).await;
    mock.start(20).await;
    pass(5_000).await;
    mock.fail(1).await;
    mock.answer(2, 502, &[]).await;
    pass(29_900).await;
    assert_eq!(mock.sent(), 4);
    pass(200).await;
    assert_eq!(mock.sent(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_slow_request_does_not_lengthen_a_pause() {
    let mock = in_flight(2).await;
    mock.answer(2, 429, &[("retry-after", "2")]).await;
    mock.start(5).await;
    pass(2_000).await;
    assert_eq!(mock.sent(), 4);
    mock.answer(3, 200, &[]).await;
    assert_eq!(mock.sent(), 8);
}
