//! The collectives on every backend and by every algorithm, against a serial loop over the ranks.

#[cfg(feature = "cuda")]
mod cuda;
mod failures;
mod joint_recordings;
mod meeting;
#[cfg(feature = "mpi")]
mod mpi;
mod oracle;
mod ordering;
mod results;
mod rig;
