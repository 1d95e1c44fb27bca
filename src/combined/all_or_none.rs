//! Taking from several limits, or from none of them.

use crate::base::{Decision, Denied, MOST_LIMITS, Request};
use crate::limiter::Limiter;

/// Puts `request_for(index)` to each of up to six limits, and gives their decisions in order.
///
/// If any of them is a refusal, nothing was spent, and the others say what they would have answered.
pub(crate) fn decide_all<R: Fn(usize) -> Request>(
    limits: &[&dyn Limiter],
    request_for: R,
) -> impl Iterator<Item = Decision> + use<R> {
    let ask = |index: usize, request| {
        let Decision { verdict, status } = limits[index].decide(request);
        Some(Decision { verdict: verdict.map_err(|denied| Denied { index, ..denied }), status })
    };
    let look = |index| ask(index, request_for(index).dry_run());
    let refuses =
        |decision: &Option<Decision>| matches!(decision, Some(own) if own.verdict.is_err());

    // A turn cannot be given back once somebody has queued behind it, so turns are taken last.
    let mut order: [usize; MOST_LIMITS] = std::array::from_fn(|index| index);
    let order = &mut order[..limits.len()];
    order.sort_unstable_by_key(|&index| (limits[index].shape().gives_turns, index));

    // Looking first keeps the usual refusal from writing anything, and makes rollbacks rare.
    let mut decisions = [const { None }; MOST_LIMITS];
    for &index in &order[1..] {
        decisions[index] = look(index);
    }
    let first = request_for(order[0]);
    if !first.spends() || !first.is_forced() && decisions.iter().any(refuses) {
        decisions[order[0]] = look(order[0]);
        return decisions.into_iter().flatten();
    }
    for (taken, &index) in order.iter().enumerate() {
        decisions[index] = ask(index, request_for(index));
        if refuses(&decisions[index]) {
            for &earlier in &order[..taken] {
                if let Some(Decision { verdict: Ok(permit), .. }) = &decisions[earlier] {
                    limits[earlier].credit(permit, permit.count());
                }
                decisions[earlier] = look(earlier);
            }
            break;
        }
    }
    decisions.into_iter().flatten()
}
