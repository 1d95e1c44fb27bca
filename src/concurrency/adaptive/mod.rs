//! The adaptive limit, as a pure function of its samples.
//!
//! **Model.** Throughput grows in proportion to what is in flight until every worker is busy. Past that
//! *knee* it is flat or falls, and more in flight only adds latency. A server that does 2,000 calls a second
//! at most, and takes 50 ms for a call that does not queue, has its knee at 100.
//!
//! Both figures are measured afresh for as long as an overload lasts. So nothing drifts in a long one, and
//! calls that become slower for a harmless reason shed nothing for long.
//!
//! ```text
//!         crowded
//!  Calm --------------> Start ----------> Track
//!                         ^                 |
//!                         +-----------------+
//!                            latency jumped
//! ```
//!
//! | file | job |
//! |---|---|
//! | `window` | adds samples up |
//! | `estimate` | pools measurements, and tells a change from noise |
//! | `calm` | keeps headroom while nothing is refused; every phase returns to it then |
//! | `track` | finds the knee, and keeps the limit just past it |
//! | `undo` | takes back a cut whose cause has gone |
//! | `controller` | decides when a measurement is complete, and which phase comes next |
//!
//! The constants were chosen in the simulation in `benches/overload`. Run it after changing one.

mod calm;
mod controller;
mod estimate;
mod track;
mod undo;
mod window;

pub(super) use calm::FIRST_LIMIT;
pub(super) use controller::Controller;
pub(super) use window::{CALLS_PER_SAMPLE, Sample};
