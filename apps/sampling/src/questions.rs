//! Questions on the host that only some other rank can answer.

use wakeline_core::comm::Communicator;
use wakeline_core::{Element, Result};

/// The last of the sorted `starts` that is at most `at`. The first is.
#[inline]
pub(crate) fn run_of<T: PartialOrd>(starts: &[T], at: T) -> usize {
    starts.partition_point(|start| *start <= at) - 1
}

/// How to get the answers back to those who asked.
pub(crate) struct Askers {
    /// This rank's questions, in the order in which they left.
    order: Vec<usize>,
    sent: Vec<usize>,
    received: Vec<usize>,
}

/// Sends each question to its owner, and returns those that this rank must answer. It is a collective.
pub(crate) async fn ask<Q: Element>(
    comm: &Communicator,
    questions: Vec<Q>,
    owner: impl Fn(&Q) -> usize,
) -> Result<(Vec<Q>, Askers)> {
    if comm.size() == 1 {
        return Ok((questions, Askers { order: Vec::new(), sent: Vec::new(), received: Vec::new() }));
    }
    let mut by_owner = vec![Vec::new(); comm.size()];
    questions.iter().enumerate().for_each(|(place, question)| by_owner[owner(question)].push(place));
    let (order, sent): (_, Vec<_>) = (by_owner.concat(), by_owner.iter().map(Vec::len).collect());
    let (asked, received) =
        comm.shuffle_values(&order.iter().map(|&place| questions[place]).collect::<Vec<_>>(), &sent).await?;
    Ok((asked.to_vec(), Askers { order, sent, received }))
}

impl Askers {
    /// Takes this rank's answers, and returns those to its own questions, in order. It is a collective.
    pub(crate) async fn reply<A: Element>(self, comm: &Communicator, answers: Vec<A>) -> Result<Vec<A>> {
        if comm.size() == 1 {
            return Ok(answers);
        }
        let arrived = comm.all_to_all_values(&answers, &self.received, &self.sent).await?;
        let mut answers = vec![A::zeroed(); arrived.len()];
        self.order.iter().zip(arrived.iter()).for_each(|(&place, &answer)| answers[place] = answer);
        Ok(answers)
    }
}
