//! The adaptive limit, as a pure function of its samples.
//!
//! **Model.** Throughput grows in proportion to the limit until every worker is busy. Past that *knee*
//! it is flat or falls, and more in flight only adds latency. The controller finds the knee by
//! experiment: it measures at two limits, and computes the *gain*, which is 1 if throughput followed the
//! limit and 0 if it stayed the same. Going from 100 to 200 and getting 41% more done is a gain of 0.5.
//!
//! Latency only suggests when to experiment and where. The gain alone decides, so there is no baseline
//! to drift under a long overload, and calls that become slower for a harmless reason shed nothing for long.
//!
//! ```text
//!         crowded                                knee passed
//!  Calm --------------> Start ----------> Search ---------------> Track
//!                         ^                  ^                     | |
//!                         |                  +-- the knee moved ---+ |
//!                         +------------------- latency jumped -------+
//! ```
//!
//! | file | job |
//! |---|---|
//! | `window` | adds samples up |
//! | `calm` | keeps headroom while nothing is refused; every phase returns to it then |
//! | `search` | finds the knee roughly, by doubling or halving the limit |
//! | `track` | keeps the limit just past the knee |
//! | `undo` | takes back a cut whose cause has gone |
//! | `controller` | decides when a measurement is complete, and which phase comes next |
//!
//! The constants were chosen in the simulation in `benches/overload`. Run it after changing one.

mod calm;
mod controller;
mod search;
mod track;
mod undo;
mod window;

pub(super) use calm::FIRST_LIMIT;
pub(super) use controller::Controller;
pub(super) use window::{CALLS_PER_SAMPLE, Sample};
