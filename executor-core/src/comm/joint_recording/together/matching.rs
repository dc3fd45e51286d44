//! Matches each send with its receive, and each rank's allreduce with the others'.

use crate::Result;
use crate::comm::Allreduce;
use crate::comm::joint_recording::kernels::MessageCopy;
use crate::comm::joint_recording::tasks::{Tasks, Term, refusal, unmatched};

/// Communication that one kernel does for both sides.
pub(super) enum Matched {
    Copy {
        receiver: usize,
        copy: MessageCopy,
    },
    /// With each rank's addresses.
    Allreduce {
        form: Allreduce,
        inputs: Vec<usize>,
        outputs: Vec<usize>,
        bytes: usize,
    },
}

pub(super) fn match_messages(tasks: &mut Tasks<Matched>) -> Result<()> {
    for (route, sends) in std::mem::take(&mut tasks.sends) {
        let receives = tasks.receives.remove(&route).unwrap_or_default();
        let (_, sender, receiver) = route;
        if !sends.iter().map(|send| send.bytes).eq(receives.iter().map(|receive| receive.bytes)) {
            return Err(unmatched(sender, receiver));
        }
        for (send, receive) in sends.into_iter().zip(receives).filter(|(send, _)| send.bytes > 0) {
            let copy = MessageCopy::new(send.address, receive.address, send.bytes, send.rows);
            tasks.add_within(Matched::Copy { receiver, copy }, &[send.bracket, receive.bracket]);
        }
    }
    tasks.receives.keys().next().map_or(Ok(()), |&(_, sender, receiver)| Err(unmatched(sender, receiver)))
}

pub(super) fn match_allreduces(tasks: &mut Tasks<Matched>, ranks: usize) -> Result<()> {
    for by_rank in std::mem::take(&mut tasks.allreduces).into_values() {
        for position in 0..by_rank.values().map(Vec::len).fold(0, usize::max) {
            let terms: Vec<_> = by_rank.values().filter_map(|own| own.get(position)).collect();
            let Term { form, bytes, .. } = *terms[0];
            if terms.len() != ranks || terms.iter().any(|term| (term.form, term.bytes) != (form, bytes)) {
                return Err(refusal(format!("not all ranks have recorded the same {form:?}")));
            }
            let (inputs, outputs) = terms.iter().map(|term| (term.input, term.output)).unzip();
            let brackets: Vec<_> = terms.iter().map(|term| term.bracket).collect();
            if bytes > 0 {
                tasks.add_within(Matched::Allreduce { form, inputs, outputs, bytes }, &brackets);
            }
        }
    }
    Ok(())
}
