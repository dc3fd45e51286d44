//! The first barrier of a round on one node, at which the ranks compare their calls.
//!
//! Each leaves a note of words: how many calls it has, the size of the input that it brings or [`NOTHING`], and the subjects. An input follows at
//! [`INPUT_OFFSET`].

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::rendezvous::NOTE_BYTES;
use super::{Call, Participant, Round, Subject, mismatch};
use crate::backend::{Access, Dialect};
use crate::order::{Node, Stage};
use crate::{RawBuffer, Result};

const NOTHING: u64 = u64::MAX;
pub(super) const INPUT_OFFSET: usize = 64;
const MAX_INPUT_BYTES: usize = 2048;
const _: () = assert!(INPUT_OFFSET + MAX_INPUT_BYTES <= NOTE_BYTES);
const _: () = assert!(2 * size_of::<u64>() + Round::MAX_CALLS * size_of::<Subject>() <= NOTE_BYTES);

/// What all ranks have found.
pub(super) struct Agreed {
    /// How many of the calls they are all making, which is at least one.
    pub(super) calls: usize,
    /// The size of the inputs, if all have brought one.
    pub(super) brought_bytes: Option<usize>,
}

/// Only the driver may call it, between rounds. `previous` is the last call before these.
pub(super) async fn arrive(
    participant: &Participant,
    calls: &[Call],
    previous: Option<&Arc<Node>>,
    spin: Duration,
) -> Result<Agreed> {
    let Participant { rendezvous, describe, .. } = participant;
    let input = input_to_bring(participant, calls, previous);
    let size = input.map_or(NOTHING, |input| input.len() as u64);
    let mut words = SmallVec::<[u64; 8]>::from_slice(&[calls.len() as u64, size]);
    calls.iter().for_each(|call| words.extend_from_slice(&call.subject));
    words.resize(words.len().max(INPUT_OFFSET / size_of::<u64>()), 0);

    let Call { subject, held, .. } = &calls[0];
    let waiting =
        |absent| held.node.rename(|| format!("{}, which rank {absent} has not called", describe(subject)));
    // SAFETY: only the driver uses the rendezvous, one barrier at a time, and the notes are read before the next.
    let words_of = unsafe {
        rendezvous.pass(&[bytemuck::cast_slice(&words), input.unwrap_or_default()], spin, waiting).await?;
        |position| bytemuck::cast_slice::<u8, u64>(rendezvous.note(position, size_of_val(&words[..])))
    };

    let subjects =
        |position| words_of(position)[2..].as_chunks::<4>().0.iter().take(words_of(position)[0] as usize);
    let ranks = &rendezvous.ranks;
    let mut common = calls.len();
    for other in 1..ranks.len() {
        let pairs = || subjects(0).zip(subjects(other));
        common = common.min(pairs().take_while(|(first, theirs)| first == theirs).count());
        if let Some((first, theirs)) = pairs().next().filter(|_| common == 0) {
            return Err(mismatch(*describe, (ranks[0], first), (ranks[other], theirs)));
        }
    }
    let all_bring = (0..ranks.len()).all(|position| words_of(position)[1] == size);
    Ok(Agreed { calls: common, brought_bytes: input.filter(|_| all_bring).map(<[u8]>::len) })
}

/// The first buffer of a call, if it is to be [brought](Round::brought) and can be read now.
fn input_to_bring<'a>(
    participant: &Participant,
    calls: &'a [Call],
    previous: Option<&Arc<Node>>,
) -> Option<&'a [u8]> {
    let [Call { subject, uses, held, .. }] = calls else { return None };
    let (input, access) = uses.first()?;
    let input = RawBuffer::of(input.span());
    let can_bring = participant.lane.runtime().capabilities.dialect == Dialect::Host
        && input.address != 0
        && *access != Access::Overwrite
        && (1..=MAX_INPUT_BYTES).contains(&input.bytes)
        && (participant.brings_input)(subject)
        && held.elsewhere().chain(previous).all(|earlier| earlier.has_reached(Stage::Done))
        && held.inputs().is_ok()
        && participant.lane.runtime().check().is_ok();
    // SAFETY: the buffer is host memory, the work that writes it has succeeded, and the call keeps it from later work.
    can_bring.then(|| unsafe { slice::from_raw_parts(input.as_ptr(), input.bytes) })
}
