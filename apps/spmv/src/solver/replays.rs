//! Submits a method's iterations: it records the first, and replays the rest.

use wakeline_core::Result;
use wakeline_core::comm::{JointRecorder, JointRecording};

/// A graph of this many iterations spares the device the 3 µs between one graph and the next, and the host some of its launches.
const UNROLLED: u64 = 4;

/// How a solver replays. It is the same on all ranks.
pub(super) struct Replayer {
    pub(super) recorder: JointRecorder,
    /// The iterations after which a longer graph has paid for its making, if the backend has graphs.
    unrolls_after: Option<u64>,
}

impl Replayer {
    pub(super) fn new(recorder: JointRecorder, ranks: usize, has_graphs: bool) -> Self {
        // On an H200, a graph for several ranks takes 0.8 ms for each of them to make, and saves 2 µs an iteration.
        let unrolls_after = if ranks == 1 { 32 } else { 400 * ranks as u64 };
        Self { recorder, unrolls_after: has_graphs.then_some(unrolls_after) }
    }
}

/// The recordings of one solve's iteration.
pub(super) struct Replays<'a> {
    replayer: Option<&'a Replayer>,
    single: Option<JointRecording>,
    unrolled: Option<JointRecording>,
    /// The iterations that have been submitted.
    count: u64,
}

impl<'a> Replays<'a> {
    /// With no `replayer`, every iteration is submitted anew.
    pub(super) fn new(replayer: Option<&'a Replayer>) -> Self {
        Self { replayer, single: None, unrolled: None, count: 0 }
    }

    /// To be called when the iteration has changed.
    pub(super) fn forget(&mut self) {
        *self = Self::new(self.replayer);
    }

    /// Submits from 1 to `max` iterations, and returns how many. It is a collective.
    pub(super) async fn advance(&mut self, max: u64, mut iterate: impl FnMut() -> Result<()>) -> Result<u64> {
        let Some(Replayer { recorder, unrolls_after }) = self.replayer else {
            return iterate().map(|()| 1);
        };
        let unrolls = max >= UNROLLED && unrolls_after.is_some_and(|after| self.count >= after);
        let (recording, each) = if unrolls { (&mut self.unrolled, UNROLLED) } else { (&mut self.single, 1) };
        let submitted = match recording {
            Some(recording) => {
                recording.replay_times((max / each) as usize)?;
                max / each * each
            }
            None => {
                *recording = Some(recorder.record(|| (0..each).try_for_each(|_| iterate())).await?);
                each
            }
        };
        self.count += submitted;
        Ok(submitted)
    }
}
