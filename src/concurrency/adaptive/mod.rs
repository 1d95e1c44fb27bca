//! The adaptive limit, as a pure function of the calls that end.
//!
//! **Promise.** Nothing is shed without evidence that work is queueing. Until there is some, the limit is
//! the ceiling. What is in flight is no evidence, since streams, slow routes and a cold start all raise it.
//!
//! **Model.** A queue adds its wait to every call, the quick ones too, and shortens when fewer calls are let
//! in. Slow routes and streams leave the quick calls alone, and calls that are only slower stay as slow.
//! By Little's law the queue's length is the throughput times that wait, so it is known without knowing how
//! much of what is in flight is streams.
//!
//! | file | job |
//! |---|---|
//! | `window` | sums up a stretch of calls |
//! | `onset`, `histogram` | look for a queue, while the limit is the ceiling |
//! | `hold`, `base`, `capacity`, `steering` | keep that queue short, until nothing is refused any more |
//! | `controller` | passes between the two, and answers failures and stalls |
//!
//! The constants were chosen in the simulation in `benches/overload`. Run it after changing one.

mod base;
mod capacity;
mod controller;
mod histogram;
mod hold;
mod onset;
mod steering;
mod window;

pub(super) use controller::Controller;
pub(super) use window::Call;
