//! The simulator: that it replays, that right programs pass under it, and that wrong ones do not.

mod conformance;
mod injection;
mod planted_in_backends;
mod planted_in_programs;
mod scheduling;
#[path = "../../released/threaded_backend.rs"]
mod threaded;
