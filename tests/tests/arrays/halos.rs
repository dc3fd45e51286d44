//! What slices move, launch and allocate.

use wakeline::Result;
use wakeline_arrays::math::*;
use wakeline_arrays::{Array, Devices, Expr, s};

use crate::model::Model;
use crate::{ONE, Setting, everywhere, on_the_cpu, refusal};

const SHAPE: [usize; 3] = [24, 20, 40];
const PLANE_BYTES: u64 = 20 * 40 * 4;

fn laplacian(u: &Expr) -> Expr {
    u.slice(s![2.., 1..-1, 1..-1])
        + u.slice(s![..-2, 1..-1, 1..-1])
        + u.slice(s![1..-1, 2.., 1..-1])
        + u.slice(s![1..-1, ..-2, 1..-1])
        + u.slice(s![1..-1, 1..-1, 2..])
        + u.slice(s![1..-1, 1..-1, ..-2])
        - 6 * u.slice(s![1..-1, 1..-1, 1..-1])
}

async fn grid(devices: &Devices) -> Result<Array> {
    Array::from_fn(devices, &SHAPE, |at| (at * at % 31) as f32).await
}

pub(crate) async fn check_stencil(devices: &Devices, shape: [usize; 3]) -> Result<()> {
    let model = Model::new(&shape, |index| ((index[0] * 7 + index[1] * index[2]) as f64).into());
    let mut u = model.upload(devices, wakeline_arrays::DType::F32).await?;
    let neighbours = |index: &[usize]| {
        let shifted = |axis: usize, by: usize| {
            let mut index = index.to_vec();
            index[axis] = (index[axis] + by) % shape[axis];
            model.at(&index)
        };
        (0..3).map(|axis| shifted(axis, 1) + shifted(axis, shape[axis] - 1) - 2.0 * model.at(index)).sum()
    };
    Model::new(&shape, neighbours)
        .check_to(&laplacian(&pad(&u, &[[1, 1]], Pad::Wrap)).eval().await?, 0.0)
        .await?;

    let change = laplacian(&(&u).into());
    u.update(s![1..-1, 1..-1, 1..-1], |old| old + change).await?;
    let is_inside = |index: &[usize]| (0..3).all(|axis| (1..shape[axis] - 1).contains(&index[axis]));
    Model::new(&shape, |index| model.at(index) + neighbours(index) * f64::from(is_inside(index)))
        .check_to(&u, 0.0)
        .await
}

#[test]
fn a_stencil_matches_the_model_with_and_without_a_budget() {
    let three = Setting { weights: &[1, 2, 1], ..ONE };
    everywhere(&[three, three.within(32 << 10)], async |devices| check_stencil(devices, [12, 20, 41]).await);
}

#[test]
fn rows_that_start_anywhere_in_a_cache_line_are_written_whole_and_no_further() {
    everywhere(&[ONE], async |devices| {
        let before = |at: usize| (at * at % 31) as f32;
        for (start, end) in [(1, 255), (31, 256), (0, 103), (25, 128), (33, 160), (7, 250)] {
            let mut u = Array::from_fn(devices, &[3, 256], before).await?;
            let v = Array::from_fn(devices, &[3, 257], |at| at as f32).await?;
            u.update(s![.., start..end], |old| old + v.slice(s![.., start + 1..end + 1])).await?;
            let added = |at: usize| if (start..end).contains(&(at % 256)) { at + at / 256 + 1 } else { 0 };
            let expected: Vec<_> = (0..3 * 256).map(|at| before(at) + added(at) as f32).collect();
            assert_eq!(u.to_vec::<f32>().await?, expected, "from {start} to {end}");
        }
        Ok(())
    });
}

#[test]
fn only_halos_move() {
    on_the_cpu(&[Setting { weights: &[1; 4], ..ONE }], async |devices| {
        let u = Expr::from(grid(devices).await?);
        // The planes that go across the three boundaries, and around the ends.
        let cases = [
            (laplacian(&u), 6),
            (laplacian(&pad(&u, &[[1, 1]], Pad::Edge)), 6),
            (laplacian(&pad(&u, &[[1, 1]], Pad::Constant(0.into()))), 6),
            (laplacian(&pad(&u, &[[1, 1]], Pad::Wrap)), 8),
            (roll(&u, 1, 0) + roll(&u, -1, 0) + roll(&u, 1, 1) + roll(&u, 5, 2), 8),
            (diff(&u, 1, 0), 3),
            (diff(&u, 2, 2) * 2, 0),
            (u.slice(s![5..;3, ..;-1]), 0),
            (concatenate([&u, &u], 1), 0),
            (permute_dims(&u, &[0, 2, 1]), 0),
            (sort(&u, 1), 0),
        ];
        for (at, (expr, planes)) in cases.into_iter().enumerate() {
            let before = devices.traffic().between_shards;
            expr.eval().await?;
            let moved = devices.traffic().between_shards - before;
            assert!(
                (planes * PLANE_BYTES * 5 / 6..=planes * PLANE_BYTES).contains(&moved),
                "case {at} moved {moved} bytes"
            );
        }
        Ok(())
    });
}

#[test]
fn a_few_rows_from_far_apart_do_not_move_those_between() {
    on_the_cpu(&[Setting { weights: &[1, 1], ..ONE }], async |devices| {
        let table = Array::from_fn(devices, &[10_000, 2], |at| at as i32).await?;
        let rows = table.slice(s![Array::from_vec(devices, &[3], vec![9999, 0, 5000]).await?]).eval().await?;
        assert_eq!(rows.to_vec::<i32>().await?, [19_998, 19_999, 0, 1, 10_000, 10_001]);
        assert!(devices.traffic().between_shards < 400, "{:?}", devices.traffic());

        // Only the least and the greatest index move, for their check.
        take_along_axis(&table, argsort(-&table, 1), 1).eval().await?;
        assert!(devices.traffic().between_shards < 500, "{:?}", devices.traffic());
        Ok(())
    });
}

#[test]
fn a_stencil_on_one_device_is_one_launch() {
    everywhere(&[ONE], async |devices| {
        let u = grid(devices).await?;
        let launches = || devices.devices().map(|device| device.counters().launches).sum::<u64>();
        devices.finish().await?;
        let before = launches();
        laplacian(&transpose(flip(&u, &[1]))).eval().await?;
        devices.finish().await?;
        assert_eq!(launches() - before, 1);
        Ok(())
    });
}

#[test]
fn under_a_budget_a_stencil_uploads_its_array_once_for_all_its_slices() {
    on_the_cpu(&[ONE.within(1 << 20)], async |devices| {
        let u = Array::from_fn(devices, &[2000, 8, 10], |at| at as f32).await?;
        let before = devices.traffic().uploaded;
        laplacian(&(&u).into()).eval().await?;
        assert!(!u.is_resident() && devices.traffic().uploaded - before < 2000 * 8 * 10 * 4 * 11 / 10);
        Ok(())
    });
}

#[test]
fn a_bad_index_gives_the_axis_the_index_and_the_length() {
    on_the_cpu(&[crate::WITH_AN_EMPTY_RANK], async |devices| {
        let mut u = grid(devices).await?;
        let listed = Array::from_vec(devices, &[3], vec![0, -21, 5]).await?;
        let cases = [
            (u.slice(s![0, 20]), "index 20 is out of bounds for axis 1 with length 20"),
            (
                u.slice(s![wakeline_arrays::Ellipsis, -41]),
                "index -41 is out of bounds for axis 2 with length 40",
            ),
            (u.slice(s![.., &listed]), "index -21 is out of bounds for axis 1 with length 20"),
            (u.slice(s![.., 1..;0]), "the slice of axis 1 with length 20 has a step of 0"),
            (u.slice(s![0, 0, 0, 0]), "4 indices are too many for an array of shape (24, 20, 40)"),
            (u.slice(s![&listed * 0.5]), "the index of axis 0 is of float64, and must be of integers"),
            (
                u.slice(s![greater(&u, 0)]),
                "a mask decides the shape of the result, so it needs `index` and not `slice`",
            ),
            (u.slice(s![1;2]), "only a range can have a step"),
            (concatenate([&u, &listed], 0), "the shapes (24, 20, 40) and (3,) cannot be joined along axis 0"),
            (
                pad(&listed, &[[0, 1 << 40]], Pad::Wrap),
                "the padding repeats axis 0 more than the limit of 1024 times",
            ),
        ];
        for (expr, message) in cases {
            assert_eq!(refusal(expr.eval().await), message);
        }
        assert_eq!(
            refusal(u.index(s![.., greater(&listed, 0)]).await),
            "a mask of length 3 does not match axis 1 with length 20"
        );

        let before = u.to_vec::<f32>().await?;
        assert_eq!(
            refusal(u.assign(s![.., &listed], 1).await),
            "index -21 is out of bounds for axis 1 with length 20"
        );
        assert_eq!(
            refusal(u.assign(s![0], &listed).await),
            "values of shape (3,) cannot be assigned to elements of shape (20, 40)"
        );
        assert!(
            refusal(u.assign(s![], fft(&u)).await)
                .starts_with("an array of float32 cannot take values of complex64")
        );
        assert_eq!(u.to_vec::<f32>().await?, before);
        let mut integers = listed;
        assert!(
            refusal(integers.update(s![], |old| old / 2).await)
                .starts_with("the result is of float64, and cannot be stored")
        );
        assert_eq!(
            refusal(integers.assign(s![0], 1i64 << 40).await),
            "the number 1099511627776 does not fit int32"
        );
        Ok(())
    });
}

#[test]
fn many_halos_and_a_long_sort_stay_within_a_budget() {
    const LEN: usize = 60_000;
    on_the_cpu(
        &[Setting { weights: &[1, 1], ..ONE }.within(128 << 10), crate::WITH_AN_EMPTY_RANK.within(128 << 10)],
        async |devices| {
            let x = Array::from_fn(devices, &[LEN], |at| (at * 7919 % 1000) as i32).await?;
            let mut expected: Vec<_> = (0..LEN as i64).collect();
            expected.sort_by_key(|at| at * 7919 % 1000);
            assert!(argsort(&x, 0).eval().await?.to_vec::<i64>().await? == expected);

            let blocks = (0..40).map(|block| x.slice(s![block * 1500..block * 1500 + 1400]));
            let shuffled = concatenate(blocks.rev(), 0).eval().await?.to_vec::<i32>().await?;
            let expected =
                (0..40).rev().flat_map(|block| block * 1500..block * 1500 + 1400).map(|at| at * 7919 % 1000);
            assert!(shuffled.into_iter().eq(expected));
            Ok(())
        },
    );
}

#[test]
fn under_a_budget_reversing_three_axes_uploads_the_array_a_few_times() {
    on_the_cpu(&[ONE.within(64 << 10)], async |devices| {
        let u = Array::from_fn(devices, &[40; 3], |at| at as u32).await?;
        let before = devices.traffic().uploaded;
        let turned = transpose(&u).eval().await?;
        assert!(devices.traffic().uploaded - before <= 3 * 4 * 64_000);
        assert!(
            turned
                .to_vec::<u32>()
                .await?
                .into_iter()
                .eq((0..64_000).map(|at| at % 40 * 1600 + at / 40 % 40 * 40 + at / 1600))
        );
        Ok(())
    });
}

#[test]
fn a_result_beyond_the_hosts_budget_is_refused_before_any_work() {
    on_the_cpu(&[ONE.within(1 << 20)], async |devices| {
        devices.devices().for_each(|device| device.set_budget(wakeline::Space::Pinned, Some(1 << 20)));
        assert!(
            refusal(zeros(devices, &[1 << 44], wakeline_arrays::DType::F32).eval().await).contains("out of")
        );
        Ok(())
    });
}

#[test]
fn a_filter_with_more_slices_than_a_kernel_can_bind_is_cut_into_kernels() {
    everywhere(&[ONE], async |devices| {
        let x = Array::from_fn(devices, &[100], |at| (at * at) as i32).await?;
        let total = (1..60).fold(x.slice(s![..40]), |total, start| total + x.slice(s![start..start + 40]));
        let expected = (0..40).map(|first| (first..first + 60).map(|at| at * at).sum::<i32>());
        assert!(total.eval().await?.to_vec::<i32>().await?.into_iter().eq(expected));
        Ok(())
    });
}
