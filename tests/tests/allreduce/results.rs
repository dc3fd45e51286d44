//! The values that collectives give.

use wakeline::{Result, Selection};
use wakeline_allreduce::{Algorithm, Options};
use wakeline_tests::{backends, on_every_backend, on_ranks, seeds, within_deadline};

use crate::oracle::{F16, F32, F64, OPS, U8};
use crate::rig::{COLLECTIVES, Case, Rig, every_type_and_operation, random_cases};

/// The simulator has the reference backend's arithmetic, and gets the other tests.
fn every_algorithm_type_and_operation(ranks: usize) {
    for backend in backends().iter().filter(|backend| backend.simulation().is_none()) {
        #[cfg(feature = "cuda")]
        crate::cuda::compile_ahead(backend, ranks);
        let job = async |comm| {
            let cases = every_type_and_operation();
            let mut rig = Rig::new(&comm, Options::new()).await?;
            let on_one_node =
                rig.algorithms().into_iter().filter(|&algorithm| algorithm != Algorithm::Hierarchical);
            rig.check_by(&on_one_node.collect::<Vec<_>>(), &cases).await?;
            let mut rig = Rig::new(&comm, Options::new().node((2 * comm.rank() / ranks) as u64)).await?;
            rig.check_by(&[Algorithm::Hierarchical], &cases).await
        };
        within_deadline(|| on_ranks(backend, ranks, job)).unwrap();
    }
}

macro_rules! on_rank_counts {
    ($($name:ident: $ranks:literal),*) => {
        mod every_algorithm_type_and_operation_matches_the_oracle {$(
            #[test]
            fn $name() {
                super::every_algorithm_type_and_operation($ranks);
            }
        )*}
    };
}
on_rank_counts!(on_1_rank: 1, on_2_ranks: 2, on_3_ranks: 3, on_5_ranks: 5, on_8_ranks: 8);

#[test]
fn lengths_0_1_and_5_on_four_ranks() {
    let case = |(turn, (len, collective))| Case {
        collective,
        of: [F32, U8, F16, F64][turn % 4],
        op: OPS[turn % 5],
        len,
    };
    let cases: Vec<_> = [0, 1, 5]
        .iter()
        .flat_map(|&len| COLLECTIVES.map(|collective| (len, collective)))
        .enumerate()
        .map(case)
        .collect();
    on_every_backend(|backend| {
        on_ranks(backend, 4, async |comm| Rig::new(&comm, Options::new()).await?.check(&cases).await)
            .map(drop)
    });
}

/// A different stream on each backend and for each of the simulator's seeds.
fn seed_for(backend: &Selection, seed: u64) -> u64 {
    seed + 1000
        * backend.simulation().map_or(backend.backend().len() as u64, |simulation| 100 + simulation.seed())
}

#[test]
fn random_calls_of_changing_sizes_on_unaligned_views_in_many_chunks() {
    on_every_backend(|backend| {
        for seed in seeds(2).map(|seed| seed_for(backend, seed)) {
            let job = async |comm| {
                let mut rig = Rig::new(&comm, Options::new().chunk_bytes(256)).await?;
                rig.check(&random_cases(seed, 10, 400)).await
            };
            on_ranks(backend, 2 + crate::oracle::hash(seed) as usize % 5, job)?;
        }
        Ok(())
    });
}

#[test]
fn nodes_may_be_uneven_interleaved_or_single() {
    on_every_backend(|backend| {
        for nodes in [&[0, 0, 0, 1, 1][..], &[7, 3, 7, 3, 5, 5], &[0, 1, 1], &[2, 1, 0]] {
            let job = async |comm: wakeline::comm::Communicator| {
                let mut rig =
                    Rig::new(&comm, Options::new().node(nodes[comm.rank()]).chunk_bytes(512)).await?;
                assert_eq!(
                    rig.algorithms(),
                    [Algorithm::RecursiveDoubling, Algorithm::Chunked, Algorithm::Hierarchical]
                );
                let expected =
                    if nodes == [2, 1, 0] { Algorithm::RecursiveDoubling } else { Algorithm::Hierarchical };
                assert_eq!(rig.collectives.algorithm_for(1000), expected);
                rig.check_by(
                    &[Algorithm::Hierarchical],
                    &random_cases(seed_for(backend, nodes.len() as u64 + nodes[0]), 15, 600),
                )
                .await
            };
            on_ranks(backend, nodes.len(), job)?;
        }
        Ok(())
    });
}

#[test]
fn only_a_nodes_total_crosses_to_other_nodes() {
    let job = async |comm: wakeline::comm::Communicator| {
        let mut rig = Rig::new(&comm, Options::new().node(comm.rank() as u64 / 4)).await?;
        let (before, mut x) = (comm.device().counters().bytes_sent, comm.device().alloc::<f32>(1 << 20)?);
        rig.collectives.allreduce(OPS[0], &mut x)?.await?;
        let sent = comm.device().counters().bytes_sent - before;
        rig.verify().await.map(|_| sent)
    };
    let sent = within_deadline(|| on_ranks(&Selection::new("reference")?, 8, job)).unwrap();
    // 4 MiB each way, and the ranks' word that they are making the same call.
    assert!((8 << 20..(8 << 20) + 10_000).contains(&sent.iter().sum::<u64>()), "{sent:?}");
}

#[test]
fn arrays_longer_than_the_default_chunks() {
    let cases = [(0, F64, 330_001), (3, F64, 340_003)].map(|(collective, of, len)| Case {
        collective: COLLECTIVES[collective],
        of,
        op: OPS[0],
        len: 2 * len,
    });
    for backend in backends().iter().filter(|backend| backend.simulation().is_none()) {
        let job = async |comm| Rig::new(&comm, Options::new()).await?.check(&cases).await;
        within_deadline(|| on_ranks(backend, 2, job)).unwrap();
    }
}

#[test]
fn every_run_gives_the_same_bits() {
    let cases = [(F32, 0), (F64, 1), (F32, 4)].map(|(of, op)| Case {
        collective: COLLECTIVES[0],
        of,
        op: OPS[op],
        len: 300,
    });
    let job = async |comm: wakeline::comm::Communicator| {
        let on_two_nodes =
            Rig::new(&comm, Options::new().node(comm.rank() as u64 % 2)).await?.check(&cases).await?;
        Ok([on_two_nodes, Rig::new(&comm, Options::new()).await?.check(&cases).await?])
    };
    let run = |backend: &Selection| -> Result<_> { Ok(on_ranks(backend, 5, job)?[0]) };
    on_every_backend(|backend| {
        assert_eq!(run(backend)?, run(backend)?);
        Ok(())
    });
}
