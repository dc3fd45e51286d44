//! What collectives are built on, with joint operations that only take notes.

use std::sync::{Arc, Mutex};

use wakeline::comm::{Communicator, Joint, Meeting, Round, Subject, Topology};
use wakeline::{Error, Result, args};
use wakeline_tests::{held_queue, on_every_backend, on_ranks, refusal};

type Rounds = Arc<Mutex<Vec<Vec<u64>>>>;

/// Notes the numbers of each round's calls. Those below 100 are brief. From 200 on, rank 1 misbehaves.
struct Minutes(Rounds);

impl Joint for Minutes {
    fn describe(subject: &Subject) -> String {
        assert!(subject[0] != 666);
        format!("number {}", subject[0])
    }

    fn is_brief(subject: &Subject) -> bool {
        subject[0] < 100
    }

    async fn run(&mut self, round: &mut Round<'_>) -> Result<()> {
        let (numbers, rank) =
            (round.subjects().map(|subject| subject[0]).collect::<Vec<_>>(), round.comm().rank());
        round.ready().await?;
        match (numbers[0], rank) {
            (201, 1) => std::mem::forget(futures::FutureExt::now_or_never(round.barrier())),
            (201, _) => return Ok(()),
            (202, 1) => return round.barrier().await,
            (202, _) => return round.with_notes(&[0u8], |_| Ok(())).await,
            (203, _) => {
                let (device, queue) = (round.comm().device(), round.comm().device().queue()?);
                let mut staged = device.alloc_host::<u8>(1)?;
                queue
                    .host_task("load", args![&mut staged], |_| Err::<(), _>(Error::Data("no disk".into())))?;
                // SAFETY: the round is ready, and the call may write its buffer.
                return queue.copy(&staged, &mut unsafe { round.lend(0) }[0]).map(drop);
            }
            _ => {}
        }
        let check = |notes: &[&[usize]]| {
            assert!(numbers != [200] || rank != 1, "unlucky");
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
        let mut brief = comm.device().record(|| [8, 9].into_iter().try_for_each(|n| call(n).map(drop)))?;
        (0..2).try_for_each(|_| brief.replay().map(drop))?;
        // Rank 1 makes its next call only later, so the others' must wait for a round of its own.
        let sixth = call(6)?;
        let seventh = (comm.rank() != 1).then(|| call(7));
        gate.open();
        sixth.await?;
        seventh.unwrap_or_else(|| call(7))?.await?;
        let rounds = rounds.lock().unwrap();
        assert_eq!(rounds[..6], [&[1, 2][..], &[100], &[3, 4, 5], &[1, 2], &[100], &[3, 4, 5]]);
        assert_eq!(rounds[6..], [&[8, 9][..], &[8, 9, 8, 9], &[6], &[7]]);
        Ok(())
    };
    on_every_backend(|backend| on_ranks(backend, 3, job).map(drop));
}

/// Notes the inputs that each round was brought, laid end to end.
struct Potluck(Arc<Mutex<Vec<Option<Vec<u8>>>>>);

impl Joint for Potluck {
    fn describe(_: &Subject) -> String {
        "a potluck".into()
    }

    fn brings_input(_: &Subject) -> bool {
        true
    }

    async fn run(&mut self, round: &mut Round<'_>) -> Result<()> {
        self.0.lock().unwrap().push(round.brought().map(|inputs| inputs.flatten().copied().collect()));
        round.barrier().await?;
        assert!(round.brought().is_none());
        Ok(())
    }
}

#[test]
fn inputs_are_brought_to_all_ranks_or_to_none() {
    let input = |len, rank: usize| (0..len).map(move |at: usize| (7 * at + 31 * rank + len) as u8);
    let job = async |comm: Communicator| {
        let rounds = Arc::new(Mutex::default());
        let topology = Topology::discover(&comm, 0).await?;
        let queue = comm.device().queue()?;
        let meeting =
            Meeting::new(&comm, &topology, comm.device().queue()?, 0, Potluck(rounds.clone())).await?;
        for len in [1, 2048, 2049, 5 + comm.rank() / 2, 9] {
            let x = queue.upload_new(input(len, comm.rank()).collect::<Vec<_>>())?;
            x.idle().await?;
            meeting.submit([0; 4], &args![&x])?.await?;
        }

        let is_host = ["reference", "sim"].contains(&comm.device().info().backend);
        let all = |len| is_host.then(|| (0..3).flat_map(|rank| input(len, rank)).collect());
        assert_eq!(*rounds.lock().unwrap(), [all(1), all(2048), None, None, all(9)]);
        Ok(())
    };
    on_every_backend(|backend| on_ranks(backend, 3, job).map(drop));
}

#[test]
fn a_panic_with_the_notes_fails_every_rank_that_lent_them() {
    on_every_backend(|backend| {
        let outcome = on_ranks(backend, 3, async |comm| {
            let (meeting, rounds) = meet(&comm).await?;
            let outcome = meeting.submit([200, 0, 0, 0], &[])?.await;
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

#[test]
fn a_joint_that_misbehaves_gets_an_error_and_no_hang() {
    let outcome_of = |backend: &wakeline::Selection, numbers: [u64; 2]| {
        on_ranks(backend, 2, async |comm| {
            let meeting = meet(&comm).await?.0;
            meeting
                .submit([numbers[comm.rank()], 0, 0, 0], &args![&mut comm.device().alloc::<u8>(1)?])?
                .await?;
            comm.barrier()?.await
        })
    };
    on_every_backend(|backend| {
        for (numbers, cause) in [
            ([201; 2], "a joint operation went on without having passed its barrier"),
            ([203; 2], "no disk (in the host task `load`)"),
            ([5, 666], "rank 1 called [666, 0, 0, 0] where rank 0 called number 5"),
        ] {
            let message = refusal(outcome_of(backend, numbers));
            assert!(message.ends_with(cause), "{message}");
        }
        outcome_of(backend, [202; 2]).map(drop)
    });
}

#[test]
fn a_queue_that_has_had_work_is_refused() {
    let job = async |comm: Communicator| {
        let (topology, queue) = (Topology::discover(&comm, 0).await?, comm.device().queue()?);
        queue.event()?;
        Ok(refusal(Meeting::new(&comm, &topology, queue, 0, Minutes(Rounds::default())).await))
    };
    on_every_backend(|backend| {
        on_ranks(backend, 1, job)
            .map(|said| assert_eq!(said, ["a meeting needs a queue that has had no work"]))
    });
}
