//! Groups that are replayed with their sizes on the device, whatever room the groups before them have left.

use futures::TryStreamExt;
use wakeline::{Selection, sim};
use wakeline_sampling::{Loader, Options, Seeds};
use wakeline_tests::{Random, eventually, on_ranks, within_deadline};

use crate::graphs::random_case;
use crate::oracle::Model;
use crate::{epoch, everywhere, on_the_cpu};

/// Node `n` has from 1 to 32 edges in a pattern that goes by `n / 8`: level for a while, then rising, falling and jumping.
fn uneven() -> Model {
    let mut random = Random::new(5);
    let degrees = [2, 2, 2, 2, 4, 9, 32, 32, 1, 1, 1, 30, 2, 32, 3];
    let targets = (0..117).flat_map(|node| vec![node; degrees[node as usize / 8]]);
    Model::plain(117, targets.map(|target| [random.below(117) as u64, target]).collect::<Vec<_>>())
}

#[test]
fn batches_are_the_same_when_groups_outgrow_their_room_or_shrink() {
    let model = uneven();
    for options in [
        Options::new([-1, 3]),
        Options::new([20, 0, 2]).disjoint(true),
        Options::new([25, 4]).disjoint(true).shuffle(true),
    ] {
        let options = options.batch_size(2).group_batches(4);
        let run = async |comm: &wakeline::comm::Communicator| {
            let graph = model.distribute(comm).await?;
            epoch(comm, &mut Loader::new(&graph, Seeds::all_nodes(0), options.clone()).await?, 0).await
        };
        // The CPU backend waits for every size.
        let expected = on_the_cpu(1, run).remove(0);

        everywhere(&[1], async |comm| {
            assert_eq!(run(comm).await?, expected);
            Ok(())
        });
        let job = async |sim: &sim::Simulation| {
            assert_eq!(
                on_ranks(&Selection::from(sim.clone()), 1, async |comm| run(&comm).await)?[0],
                expected
            );
            Ok::<_, wakeline::Error>(())
        };
        within_deadline(|| sim::explore(wakeline_tests::seeds(3), job)).unwrap();
    }
}

#[test]
fn groups_of_like_batches_are_replayed() {
    let model = Model::plain(64, (0..192).map(|edge| [(edge * 7 + edge / 3) % 64, edge / 3]));
    everywhere(&[1], async |comm| {
        let options = Options::new([2, 2]).batch_size(2).group_batches(4).shuffle(true);
        let mut loader = Loader::new(&model.distribute(comm).await?, Seeds::all_nodes(0), options).await?;
        let device = comm.device();
        let before = device.counters().graph_launches;

        epoch(comm, &mut loader, 0).await?;

        // Of the 8 groups, the first finds the sizes and the second is recorded.
        let expected = if device.info().capabilities.graphs { 6 } else { 0 };
        assert_eq!(device.counters().graph_launches - before, expected);
        Ok(())
    });
}

/// Each seed fills a group and a half with subgraphs of its own, so the sizes jump from one group to the next. The last group is short.
#[test]
fn so_are_those_of_any_types_weights_times_and_links() {
    for (model, mut request) in wakeline_tests::seeds(6).map(random_case) {
        request.seeds = request.seeds[..5].iter().flat_map(|&seed| [seed; 45]).collect();
        request.disjoint = true;
        request.shuffle = false;
        request.batch_size = 10;
        let run = async |comm: &wakeline::comm::Communicator| {
            let options = request.options().group_batches(3);
            epoch(comm, &mut request.loader(comm, &model.distribute(comm).await?, options).await?, 0).await
        };
        let expected = on_the_cpu(1, run).remove(0);

        everywhere(&[1], async |comm| {
            assert!(run(comm).await? == expected, "{request:?}");
            Ok(())
        });
    }
}

#[test]
fn a_recording_keeps_at_most_the_bytes_of_a_group_until_its_epoch_ends() {
    const GROUP_BYTES: u64 = 200_000;
    everywhere(&[1], async |comm| {
        let options = Options::new([4, 4]).batch_size(8).shuffle(true).group_bytes(GROUP_BYTES).prefetch(0);
        let seeds = Seeds::nodes(0, (0..1000).map(|seed| seed % 117).collect());
        let mut loader = Loader::new(&uneven().distribute(comm).await?, seeds, options).await?;
        let in_use = || comm.device().counters().device_bytes_in_use;
        let before = in_use();

        let mut epoch = loader.epoch(0)?;
        while epoch.try_next().await?.is_some() {
            assert!(in_use() <= before + 2 * GROUP_BYTES);
        }

        eventually("the recording's memory is back", || in_use() <= before);
        Ok(())
    });
}
