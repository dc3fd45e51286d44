//! Epochs: their order, running ahead, and stopping early.

use futures::{StreamExt, TryStreamExt};
use wakeline::comm::Communicator;
use wakeline::sim::{self, Fault};
use wakeline::{Result, Selection, Space};
use wakeline_sampling::{Loader, Negatives, Options, Seeds, Temporal};
use wakeline_tests::{eventually, on_ranks, refusal, within_deadline};

use crate::oracle::{Model, Request};
use crate::{epoch, everywhere, on_the_cpu};

fn ring() -> Model {
    Model::plain(24, (0..48).map(|edge| [(edge / 2 + 1 + edge % 2) % 24, edge / 2]))
}

#[test]
fn each_epoch_has_every_seed_once_in_an_order_of_its_own() {
    let orders = on_the_cpu(3, async |comm| {
        let (graph, options) =
            (ring().distribute(comm).await?, Options::new([1]).batch_size(5).shuffle(true));
        assert_eq!(
            Loader::new(&graph, Seeds::all_nodes(0), options.clone().drop_last(true)).await?.batches(),
            4
        );
        let mut loader = Loader::new(&graph, Seeds::all_nodes(0), options).await?;
        let epochs = [
            epoch(comm, &mut loader, 0).await?,
            epoch(comm, &mut loader, 1).await?,
            epoch(comm, &mut loader, 0).await?,
        ];
        assert!(epochs[0] == epochs[2] && (loader.batches(), loader.steps()) == (5, 2));
        assert!(
            epochs.iter().flatten().all(|found| found
                .input_id
                .iter()
                .zip(&found.nodes[0])
                .all(|(&seed, node)| seed == node.0))
        );
        Ok(epochs.map(|all| all.into_iter().flat_map(|found| found.input_id).collect::<Vec<_>>()))
    });
    let mut epochs =
        [0, 1].map(|number| orders.iter().flat_map(|own| own[number].clone()).collect::<Vec<_>>());
    assert_ne!(epochs[0], epochs[1]);
    epochs.iter_mut().for_each(|order| order.sort_unstable());
    assert!(epochs.into_iter().all(|order| order.into_iter().eq(0..24)));
}

#[test]
fn it_runs_ahead_of_an_idle_consumer_by_just_the_groups_that_it_may() {
    // On the simulator, nothing is left to run once the counters have been asked often enough.
    let run = |prefetch: usize, taken: usize| {
        let launches = on_ranks(&Selection::new("sim")?, 1, async |comm| {
            let options = Options::new([2, 2]).batch_size(2).group_batches(2).prefetch(prefetch);
            let mut loader =
                Loader::new(&ring().distribute(&comm).await?, Seeds::all_nodes(0), options).await?;
            let to_build = comm.device().counters().launches;
            let mut epoch = loader.epoch(0)?;
            assert_eq!(epoch.by_ref().take(taken).count().await, taken);
            Ok((0..3000).map(|_| comm.device().counters().launches - to_build).max())
        });
        launches.map(|launches| launches[0].unwrap())
    };
    let groups = |prefetch, taken| within_deadline(|| run(prefetch, taken)).unwrap();
    // The launches of one group, of two, and so on.
    let after = [1, 3, 5, 12].map(|taken| groups(0, taken));
    assert!(after.is_sorted_by(|less, more| less < more));
    assert_eq!(
        [groups(0, 0), groups(0, 2), groups(2, 0), groups(2, 1), groups(64, 1)],
        [0, after[0], after[1], after[2], after[3]]
    );
}

#[test]
fn groups_of_small_shuffled_batches_grow_unless_their_memory_is_limited() {
    // Every node that is reached has one edge, but for all that the plan knows it has 1,000, and one batch fills a group.
    let model = Model::plain(1001, (0..1000).flat_map(|node| [[node, 1000], [(node + 1) % 1000, node]]));
    let options = Options::new([1000, 1000]).batch_size(1000).disjoint(true).shuffle(true);
    let run = |options: Options, rank_with_budget: Option<usize>| {
        on_the_cpu(2, async |comm| {
            if rank_with_budget == Some(comm.rank()) {
                comm.device().set_budget(Space::Device, Some(1 << 40));
            }
            let seeds = Seeds::nodes(0, (0..6000).map(|at| at % 1000).collect());
            let mut loader = Loader::new(&model.distribute(comm).await?, seeds, options.clone()).await?;
            let before = comm.device().counters().launches;
            let batches = epoch(comm, &mut loader, 0).await?;
            Ok((comm.device().counters().launches - before, batches))
        })
        .remove(0)
    };

    let (grown, limited) = (run(options.clone(), None), run(options.clone().group_bytes(256 << 20), None));

    assert!(grown.1 == limited.1 && limited == run(options, Some(1)));
    assert!(2 * grown.0 < limited.0, "{} launches against {}", grown.0, limited.0);
}

#[test]
fn memory_is_bounded_by_the_groups_and_comes_back() {
    everywhere(&[1], async |comm| {
        let (device, request) = (comm.device(), Request::plain(&[2, 2], (0..300).map(|seed| seed % 24), 10));
        let mut loader = request
            .loader(comm, &ring().distribute(comm).await?, request.options().group_bytes(20_000))
            .await?;
        let (before, mut most, mut epoch) = (device.counters().device_bytes_in_use, 0, loader.epoch(0)?);
        while epoch.try_next().await?.is_some() {
            most = most.max(device.counters().device_bytes_in_use.saturating_sub(before));
        }
        assert!(most < 3 * 20_000, "{most}");
        eventually("the batches' memory is back", || device.counters().device_bytes_in_use <= before);
        Ok(())
    });
}

/// The consumers reduce in each step and after each drop, as in training.
pub(crate) async fn drop_early(comm: &Communicator) -> Result<()> {
    let options = Options::new([1]).batch_size(2).group_batches(2);
    let mut loader = Loader::new(&ring().distribute(comm).await?, Seeds::all_nodes(0), options).await?;
    for taken in [0, 3, 1] {
        let mut epoch = loader.epoch(0)?;
        for step in 0..taken {
            let numbers =
                comm.allgather_value(epoch.try_next().await?.and_then(|batch| batch.number).unwrap()).await?;
            assert!(numbers.into_iter().eq(step * comm.size() as u64..(step + 1) * comm.size() as u64));
        }
        if comm.rank() == 0 {
            drop(epoch);
        }
        comm.barrier()?.await?;
    }
    Ok(())
}

#[test]
fn dropping_an_epoch_early_on_all_ranks_is_clean() {
    everywhere(&[1, 3], drop_early);
    let job =
        async |sim: &sim::Simulation| on_ranks(&sim.clone().into(), 2, async |comm| drop_early(&comm).await);
    within_deadline(|| sim::explore(wakeline_tests::seeds(8), job)).unwrap();
}

#[test]
fn ranks_that_disagree_get_an_error_and_the_loader_goes_on() {
    on_the_cpu(2, async |comm| {
        let options = Options::new([1]).batch_size(2).group_batches(1).prefetch(0);
        let mut loader = Loader::new(&ring().distribute(comm).await?, Seeds::all_nodes(0), options).await?;
        let outcome = loader.epoch(0)?.take(2 + comm.rank()).try_collect::<Vec<_>>().await;
        match comm.rank() {
            0 => assert_eq!(outcome?.len(), 2),
            _ => {
                assert_eq!(
                    refusal(outcome),
                    "mismatched collectives: rank 0 dropped its epoch before step 2, and this rank went on"
                )
            }
        }
        assert_eq!(
            refusal(loader.epoch(comm.rank() as u64)?.try_next().await),
            "mismatched collectives: ranks 0 and 1 asked their loaders for different epochs or features"
        );
        epoch(comm, &mut loader, 5).await.map(drop)
    });
}

#[test]
fn a_fault_while_sampling_ends_the_job_with_an_error() {
    let request = Request::plain(&[2, 2], 0..8, 2);
    for (fault, ranks, step) in
        [Fault::Launch, Fault::Device, Fault::Message, Fault::Copy].into_iter().flat_map(|fault| {
            [(2, 3), (2, 25), (2, 60), (1, 15), (1, 50), (1, 90)].map(|(ranks, step)| (fault, ranks, step))
        })
    {
        let expected = on_the_cpu(ranks, async |comm| request.run(comm, &ring()).await);
        let sim = sim::Simulation::new(step);
        let job = async |comm: Communicator| {
            let mut loader = request
                .loader(&comm, &ring().distribute(&comm).await?, request.options().group_batches(1))
                .await?;
            if comm.rank() == 0 {
                sim.inject(fault, step);
            }
            epoch(&comm, &mut loader, 0).await
        };
        let outcome = within_deadline(|| on_ranks(&sim.clone().into(), ranks, job));
        assert!(
            outcome
                .as_ref()
                .map_or_else(|error| error.to_string().contains("inject"), |found| *found == expected),
            "{fault:?} at {step}: {outcome:?}"
        );
    }
}

#[test]
fn bad_options_and_seeds_fail_all_ranks_with_the_cause() {
    on_the_cpu(2, async |comm| {
        let (graph, all, plain, last) =
            (ring().distribute(comm).await?, || Seeds::all_nodes(0), || Options::new([1]), comm.rank());
        let cases = [
            (all(), Options::new([-2]), "a fanout must be from 0 to 4096, or -1 for all, not -2"),
            (all(), plain().fanout_of(0, [1, 1]), "edge type 0 has a fanout of 2 hops, and the others of 1"),
            (
                all(),
                plain().fanout_of(1, [1]),
                "edge type 1 was given a fanout, but the graph's edge types are 0..1",
            ),
            (all(), plain().batch_size(0), "a batch must have at least 1 seed"),
            (all(), plain().weighted(true), "weighted sampling needs edges with weights"),
            (all(), plain().temporal(Temporal::Any), "temporal sampling needs edges with times"),
            (
                all(),
                plain().seed(last as u64),
                "mismatched collectives: ranks 0 and 1 were given different options, or kinds of seeds",
            ),
            (
                Seeds::all_nodes(1),
                plain(),
                "on rank 0, the seeds are of node type 1, but the graph's are 0..1",
            ),
            (all().negatives(Negatives::Pairs(1)), plain(), "on rank 0, only links can have negatives"),
            (
                Seeds::nodes(0, vec![0, 23 + last as u64]),
                plain(),
                "on rank 1, row 1 of the seeds has the id 24, which no node of type 0 has",
            ),
            (
                Seeds::links(0, vec![0], vec![1; 1 + last]),
                plain(),
                "on rank 1, the links have 1 sources, but 2 targets",
            ),
            (
                Seeds::links(0, vec![0], vec![1]).negatives(Negatives::Pairs(1 << 40)),
                plain(),
                "a batch of 2199023255554 seeds and negatives is more than the limit of 1073741823",
            ),
        ];
        for (seeds, options, message) in cases {
            assert_eq!(refusal(Loader::new(&graph, seeds, options).await), message);
        }
        Ok(())
    });
}
