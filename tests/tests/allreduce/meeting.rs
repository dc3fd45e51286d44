//! What collectives are built on, with joint operations that only take notes.

use std::sync::{Arc, Mutex};

use wakeline::comm::{Communicator, Joint, Meeting, Round, Subject, Topology};
use wakeline::{Result, args};
use wakeline_tests::{held_queue, on_every_backend, on_ranks, refusal};

type Rounds = Arc<Mutex<Vec<Vec<u64>>>>;

/// Notes the numbers of each round's calls. Those below 100 are brief, and at 13 rank 1 panics.
struct Minutes(Rounds);

impl Joint for Minutes {
    fn describe(subject: &Subject) -> String {
        format!("number {}", subject[0])
    }

    fn is_brief(subject: &Subject) -> bool {
        subject[0] < 100
    }

    async fn run(&mut self, round: &mut Round<'_>) -> Result<()> {
        let (numbers, rank) =
            (round.subjects().map(|subject| subject[0]).collect::<Vec<_>>(), round.comm().rank());
        let check = |notes: &[&[usize]]| {
            assert!(numbers != [13] || rank != 1, "unlucky");
            assert!(notes.iter().enumerate().all(|(rank, note)| *note == [rank, numbers.len()]));
            Ok(())
        };
        round.with_notes(&[rank, numbers.len()], check).await?;
        self.0.lock().unwrap().push(numbers);
        Ok(())
    }
}

async fn meet(comm: &Communicator) -> Result<(Meeting, Rounds)> {
    let (topology, rounds) = (Topology::discover(comm, 0).await?, Rounds::default());
    Ok((Meeting::new(comm, &topology, comm.device().queue()?, 0, Minutes(rounds.clone())).await?, rounds))
}

#[test]
fn brief_calls_that_all_ranks_have_made_share_a_round_and_so_do_those_of_a_replay() {
    let job = async |comm: Communicator| {
        let ((meeting, rounds), (queue, gate)) = (meet(&comm).await?, held_queue(comm.device())?);
        let mut x = queue.upload_new(vec![0u8])?;
        let mut call = |number| meeting.submit([number, 0, 0, 0], &args![&mut x]);
        let mut recording =
            comm.device().record(|| [1, 2, 100, 3, 4, 5].into_iter().try_for_each(|n| call(n).map(drop)))?;
        recording.replay()?;
        // Rank 1 makes its next call only later, so the others' must wait for a round of its own.
        let sixth = call(6)?;
        let seventh = (comm.rank() != 1).then(|| call(7));
        gate.open();
        sixth.await?;
        seventh.unwrap_or_else(|| call(7))?.await?;
        let rounds = rounds.lock().unwrap();
        assert_eq!(*rounds, [&[1, 2][..], &[100], &[3, 4, 5], &[1, 2], &[100], &[3, 4, 5], &[6], &[7]]);
        Ok(())
    };
    on_every_backend(|backend| on_ranks(backend, 3, job).map(drop));
}

#[test]
fn a_panic_with_the_notes_fails_every_rank_that_lent_them() {
    on_every_backend(|backend| {
        let outcome = on_ranks(backend, 3, async |comm| {
            let (meeting, rounds) = meet(&comm).await?;
            let outcome = meeting.submit([13, 0, 0, 0], &[])?.await;
            assert!(outcome.is_err() && rounds.lock().unwrap().is_empty());
            outcome
        });
        let message = refusal(outcome);
        assert!(message.ends_with("a joint operation panicked: unlucky"), "{message}");
        Ok(())
    });
}

#[test]
fn ranks_learn_where_they_run_and_share_values_within_a_process() {
    let job = async |comm: Communicator| {
        let topology = Topology::discover(&comm, [9, 4, 9, 4, 1][comm.rank()]).await?;
        assert_eq!(
            (0..topology.nodes()).map(|node| topology.ranks_on(node)).collect::<Vec<_>>(),
            [&[0, 2][..], &[1, 3], &[4]]
        );
        assert_eq!(
            (topology.node_of(3), topology.share_a_process(0, 2), topology.share_a_process(0, 1)),
            (1, true, false)
        );
        assert_eq!(comm.allgather_value(10 * comm.rank()).await?, [0, 10, 20, 30, 40]);
        let shared = comm.share(Arc::new(comm.rank().to_string())).await?;
        assert_eq!(shared.iter().flatten().map(|text| text.as_str()).collect::<String>(), "01234");
        Ok(())
    };
    on_every_backend(|backend| on_ranks(backend, 5, job).map(drop));
}
