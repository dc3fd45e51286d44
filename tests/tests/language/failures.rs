//! A failed check is an error that names the kernel and travels with the data, and the device works on.

use wakeline::comm::ReduceOp;
use wakeline::lang::*;
use wakeline::{Completion, Error, Output, Result};
use wakeline_tests::{on_every_backend, on_every_device, on_every_lowering, on_ranks};

use crate::fetch;
use crate::parameters::label_rows;

#[kernel]
fn gather(_: Item, from: &[u32], #[each] index: &u32, #[each] to: &mut u32) {
    *to = from[*index as usize];
}

#[kernel]
fn add_one(_: Item, #[each] from: &u32, #[each] to: &mut u32) {
    *to = *from + 1;
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T>, name: &str, cause: &str) {
    assert!(
        matches!(&outcome, Err(Error::Kernel { kernel, reason }) if kernel == name && reason.contains(cause)),
        "{outcome:?} is not `{name}` failing with {cause:?}"
    );
}

const BAD_INDEX: &str = "is out of bounds at tests/tests/language/failures.rs:13";

#[test]
fn an_index_out_of_bounds_poisons_the_output_and_spares_the_launches_beside_it() {
    on_every_lowering(async |device| {
        let (queue, other, kernel) = (device.queue()?, device.queue()?, gather::load(&device).await?);
        let plus = add_one::load(&device).await?;
        let table = queue.upload_new(vec![10, 20, 30])?;
        let (good, bad) = (queue.upload_new(vec![2, 0])?, queue.upload_new(vec![1, u32::MAX])?);
        let [mut before, mut failed, mut after, mut derived, mut elsewhere] =
            [(); 5].map(|()| device.alloc(2).unwrap());

        let first = kernel.launch(&queue, &table, &good, &mut before)?;
        let second = kernel.launch(&queue, &table, &bad, &mut failed)?;
        let third = kernel.launch(&queue, &table, &good, &mut after)?;
        plus.launch(&queue, &failed, &mut derived)?;
        plus.launch(&other, &derived, &mut elsewhere)?;

        assert_fails(fetch(&other, &elsewhere).await, "gather", BAD_INDEX);
        assert_fails(second.await, "gather", "`from[");
        assert_fails(fetch(&queue, &failed).await, "gather", BAD_INDEX);
        first.and(third).await?;
        assert_eq!([fetch(&queue, &before).await?, fetch(&queue, &after).await?], [[30, 10]; 2]);
        assert_fails(queue.event()?.await, "gather", BAD_INDEX);
        queue.event()?.await?;

        kernel.launch(&queue, &table, &good, Output::overwrite(&mut failed))?;
        assert_eq!(fetch(&queue, &failed).await?, [30, 10]);
        Ok(())
    });
}

#[test]
fn each_of_many_launches_in_flight_gets_its_own_outcome() {
    on_every_device(async |device| {
        let (queue, kernel) = (device.queue()?, gather::load(&device).await?);
        let (table, mut out) = (queue.upload_new(vec![1])?, device.alloc(1)?);
        let indices = [queue.upload_new(vec![0])?, queue.upload_new(vec![1])?];
        let is_bad = |round: usize| round % 97 == 5;

        let launch = |round| {
            kernel.launch(&queue, &table, &indices[usize::from(is_bad(round))], Output::overwrite(&mut out))
        };
        let launches: Vec<Completion> = (0..1500).map(launch).collect::<Result<_>>()?;

        for (round, launch) in launches.into_iter().enumerate() {
            assert_eq!(launch.await.is_err(), is_bad(round), "in round {round}");
        }
        Ok(())
    });
}

#[test]
fn a_replay_fails_when_its_data_is_bad_and_succeeds_again_when_it_is_good() {
    on_every_lowering(async |device| {
        let (queue, kernel, plus) =
            (device.queue()?, gather::load(&device).await?, add_one::load(&device).await?);
        let (table, mut index) = (queue.upload_new(vec![5, 6])?, queue.upload_new(vec![0])?);
        let (mut picked, mut out) = (device.alloc(1)?, device.alloc(1)?);
        let mut recording = device.record(|| {
            kernel.launch(&queue, &table, &index, Output::overwrite(&mut picked))?;
            plus.launch(&queue, &picked, Output::overwrite(&mut out))
        })?;
        queue.event()?.await?;

        for position in [1, 2, 0, 9, 9, 1] {
            queue.upload(vec![position], &mut index)?;
            let replayed = recording.replay()?.await;

            if position < 2 {
                assert_eq!((replayed, fetch(&queue, &out).await?), (Ok(()), vec![6 + position]));
            } else {
                assert_fails(replayed, "gather", BAD_INDEX);
                assert_fails(fetch(&queue, &out).await, "gather", BAD_INDEX);
            }
        }
        Ok(())
    });
}

#[kernel]
fn misbehave(
    item: Item,
    case: u32,
    zero: usize,
    x: &[u32],
    counts: &[Atomic<u32>],
    #[chunk(2)] own: &mut [u32],
) {
    let mut small = [1, 2, 3];
    match case {
        0 => own[2 + zero] = 1,
        1 => small[3 + zero] = 1,
        2 => own[0] = x[zero + 3..zero + 2].len() as u32,
        3 => own[0] = 7 / zero as u32,
        4 => own[0] = counts[item.index()].fetch_add(1),
        5 => assert!(item.index() < 299, "an item is too late"),
        6 => unreachable!(),
        7 => {
            let mut at = 0;
            while x[at] != 5 {
                at += 1;
            }
        }
        8 => {
            for at in 0..zero - 1 {
                own[0] += x[at];
            }
        }
        9 => {
            for at in (0..9).step_by(zero) {
                own[0] += at;
            }
        }
        _ => own[0] = x[1..=zero - 1][0],
    }
    own[1] = small[zero];
}

#[test]
fn every_kind_of_check_says_what_failed_and_no_loop_runs_on() {
    let causes = [
        "`own[2 + zero]` is out of bounds",
        "`small[3 + zero]` is out of bounds",
        "`x[zero + 3..zero + 2]` is out of bounds",
        "`7 / zero as u32` divides by zero",
        "`counts[item.index()]` is out of bounds",
        "an item is too late, at ",
        "`unreachable!()` failed",
        "`x[at]` is out of bounds",
        "`x[at]` is out of bounds",
        "has a step of zero",
        "is out of bounds",
    ];
    on_every_lowering(async |device| {
        let (queue, kernel) = (device.queue()?, misbehave::load(&device).await?);
        let x = queue.upload_new(vec![1, 2, 3, 4])?;

        for (case, cause) in (0..).zip(causes) {
            let launch =
                kernel.launch(&queue, case, 0, &x, &mut device.alloc(299)?, &mut device.alloc(600)?)?;

            assert_fails(launch.await, "misbehave", cause);
        }
        Ok(())
    });
}

#[kernel]
fn search(group: Group<64>, x: &[u32], #[each] rounds: &mut u32) {
    loop {
        let values = group.each(|lane| x[*rounds as usize * 64 + lane.index()]);
        if group.max(&values) == 1000 {
            break;
        }
        *rounds += 1;
    }
}

#[test]
fn a_group_leaves_its_loop_together_when_one_lane_fails() {
    on_every_lowering(async |device| {
        let (queue, kernel) = (device.queue()?, search::load(&device).await?);
        let mut rounds = device.alloc(2)?;

        kernel.launch(&queue, &queue.upload_new((809..=1000).collect::<Vec<_>>())?, &mut rounds)?;
        let endless = kernel.launch(&queue, &device.alloc(191)?, &mut device.alloc(2)?)?;

        assert_eq!(fetch(&queue, &rounds).await?, [2, 2]);
        assert_fails(endless.await, "search", "is out of bounds");
        Ok(())
    });
}

#[test]
fn offsets_that_decrease_or_pass_the_end_fail_the_launch() {
    on_every_lowering(async |device| {
        let (queue, kernel) = (device.queue()?, label_rows::load(&device).await?);
        for offsets in [vec![0, 3, 2, 4], vec![0, 2, 5], vec![-1, 2]] {
            let launch = kernel.launch(&queue, &queue.upload_new(offsets)?, &mut device.alloc(4)?)?;

            assert_fails(
                launch.await,
                "label_rows",
                "the offsets `offsets` decrease, or pass the end of `labels`",
            );
        }
        Ok(())
    });
}

#[test]
fn a_failure_that_nobody_sees_fails_the_job() {
    on_every_backend(|backend| {
        let outcome = on_ranks(backend, 1, async |comm| {
            let (device, queue) = (comm.device(), comm.device().queue()?);
            gather::load(device)
                .await?
                .launch(&queue, &device.alloc(0)?, &device.alloc(1)?, &mut device.alloc(1)?)
                .map(drop)
        });

        assert!(outcome.is_err_and(|error| error.to_string().contains(BAD_INDEX)));
        Ok(())
    });
}

#[test]
fn no_rank_s_job_succeeds_with_a_sum_of_failed_output() {
    on_every_backend(|backend| {
        let outcome = on_ranks(backend, 3, async |comm| {
            let (device, queue) = (comm.device(), comm.device().queue()?);
            let (index, mut part) = (queue.upload_new(vec![comm.rank() as u32])?, device.alloc(1)?);
            gather::load(device).await?.launch(&queue, &device.alloc(2)?, &index, &mut part)?;
            let _seen = comm.allreduce(ReduceOp::Sum, &mut part)?.await;
            Ok(())
        });

        assert!(outcome.is_err_and(|error| error.to_string().contains(BAD_INDEX)));
        Ok(())
    });
}

#[kernel]
fn neighbours(item: Item<2>, x: &[u32], #[each] out: &mut [u32; 3]) {
    let ([row, _], [_, columns], at) = (item.position(), item.shape(), item.index());
    // These wrap below zero, or pass 32 bits, where a device computes indices in 32.
    let (before, far) = (at - columns - 1, at + (1 << 32));
    let order = u32::from(before < at) + 2 * u32::from(before > far) + 4 * u32::from(before == (1 << 32) - 1);
    *out = [x[at], order, (before >> 32) as u32];
    if row == 3 {
        out[0] = x[far] + x[before];
    }
}

#[test]
fn indices_keep_their_64_bits_and_a_short_slice_is_caught() {
    on_every_lowering(async |device| {
        let (queue, kernel) = (device.queue()?, neighbours::load(&device).await?);
        let (x, mut out) = (queue.upload_new(vec![5, 6, 7, 8, 9, 10, 11, 12])?, device.alloc(6)?);

        kernel.launch(&queue, [3, 2], &x, &mut out)?;
        let short = kernel.launch(&queue, [3, 2], x.slice(..5)?, &mut device.alloc(6)?)?;
        let far = kernel.launch(&queue, [4, 2], &x, &mut device.alloc(8)?)?;

        let expected = (0..6).map(|at| if at < 3 { [5 + at, 2, u32::MAX] } else { [5 + at, 1, 0] });
        assert!(fetch(&queue, &out).await?.into_iter().eq(expected));
        assert_fails(short.await, "neighbours", "`x[at]` is out of bounds");
        assert_fails(far.await, "neighbours", "`x[far]` is out of bounds");
        Ok(())
    });
}

#[kernel]
fn count_until_zero(_: Item, x: &[u32], least: u32, #[each] count: &mut u32) {
    let mut at = 0;
    while at < x.len() {
        let is_positive = x[at] > 0;
        let step = if !is_positive { panic!("a zero") } else { 1 };
        assert!(at < 100);
        if !is_positive {
            panic!("a zero")
        } else {
            assert!(x[at] >= least, "too small")
        }
        if !is_positive {
            panic!("a zero")
        } else {
            at += step
        }
        *count += x[0];
    }
}

#[test]
fn the_other_branch_of_a_panic_runs_and_keeps_its_checks() {
    on_every_lowering(async |device| {
        let (queue, kernel) = (device.queue()?, count_until_zero::load(&device).await?);
        let (x, mut count) = (queue.upload_new(vec![2, 3, 4])?, device.alloc(1)?);

        kernel.launch(&queue, &x, 1, &mut count)?;
        let small = kernel.launch(&queue, &x, 3, &mut device.alloc(1)?)?;
        let zero = kernel.launch(&queue, &device.alloc(2)?, 0, &mut device.alloc(1)?)?;

        assert_eq!(fetch(&queue, &count).await?, [6]);
        assert_fails(small.await, "count_until_zero", "too small");
        assert_fails(zero.await, "count_until_zero", "a zero");
        Ok(())
    });
}

#[kernel]
fn large_array(_: Item, #[each] x: &mut u32) {
    let mut table = [0; 16_384];
    table[*x as usize] = 1;
    *x = table[5];
}

#[test]
fn arrays_that_would_overflow_a_stack_are_refused() {
    on_every_lowering(async |device| {
        let refusal = large_array::load(&device).await.unwrap_err();

        assert!(refusal.to_string().contains("bytes for a local array in each group"), "{refusal}");
        Ok(())
    });
}

mod aliased {
    type Item = wakeline::lang::Item<2>;

    #[wakeline::kernel]
    pub(super) fn number_rows(item: Item, #[each] x: &mut usize) {
        *x = item.position()[0];
    }
}

#[test]
fn an_alias_that_hides_an_item_s_axes_is_refused() {
    on_every_lowering(async |device| {
        let kernel = aliased::number_rows::load(&device).await?;

        let refusal = kernel.launch(&device.queue()?, &mut device.alloc(4)?).unwrap_err();

        assert!(refusal.to_string().contains("as `Item<2>`"), "{refusal}");
        Ok(())
    });
}
