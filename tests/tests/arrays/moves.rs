//! What moves and what does not, and the ways in and out.

use wakeline::sim::{Fault, Simulation};
use wakeline::{Result, Space};
use wakeline_arrays::math::*;
use wakeline_arrays::{Array, DType, Devices};
use wakeline_tests::{Random, backends, on_every_device, within_deadline};

use crate::model::Model;
use crate::{ONE, Setting, UNEVEN, WITH_AN_EMPTY_RANK, everywhere, on_the_cpu, refusal};

#[test]
fn a_chain_of_elementwise_steps_moves_nothing_allocates_nothing_and_is_one_kernel_each() {
    wakeline_tests::on_every_backend(|backend| {
        let all = [backend.open(0)?, backend.open(1)?];
        let (devices, counters) =
            (Devices::new(all.clone())?, || all.each_ref().map(|device| device.counters()));
        pollster::block_on(async {
            let (a, mut x) = (
                Array::from_fn(&devices, &[1000], |at| at as f32).await?,
                Array::from_fn(&devices, &[1000], |_| 0f32).await?,
            );
            let (mut before, traffic) = (counters(), devices.traffic());
            for step in 0..40 {
                x = (&a * &a / (&a + 1) + sin(&x) * f64::from(step)).eval().await?;
                if step == 9 {
                    devices.finish().await?;
                    before = counters();
                }
            }
            devices.finish().await?;
            assert_eq!(devices.traffic(), traffic);
            for (before, after) in before.iter().zip(counters()) {
                assert_eq!(
                    [
                        after.launches - before.launches,
                        after.copies - before.copies,
                        after.device_allocations - before.device_allocations
                    ],
                    [30, 0, 0]
                );
            }
            Ok(())
        })
    });
}

#[test]
fn every_move_between_shards_is_counted() {
    on_the_cpu(&[Setting { weights: &[1, 1], ..ONE }], async |devices| {
        let (a, row) = (
            Array::from_fn(devices, &[10, 6], |at| at as u8).await?,
            Array::from_fn(devices, &[6], |at| at as u8).await?,
        );
        let (uneven, copies) = (a.redistribute(&[8, 2]).await?, row.replicate().await?);
        assert_eq!((uneven.shard_rows(), devices.traffic().between_shards), (vec![0..8, 8..10], 3 * 6 + 6));
        let cases = [
            (&a + &copies, 0),
            (&a + &row, 6),
            (&a + &uneven, 3 * 6),
            (reshape(&a, &[20, 3]), 0),
            (sum_along(&a, &[1]), 0),
            (transpose(&a), 30),
            (sum(&a), 2 * 8),
        ];
        for (at, (expr, bytes)) in cases.into_iter().enumerate() {
            let before = devices.traffic().between_shards;
            expr.eval().await?;
            assert_eq!(devices.traffic().between_shards - before, bytes, "case {at}");
        }
        assert_eq!(refusal(a.redistribute(&[1]).await), "1 weights were given for 2 shards");
        assert_eq!(refusal(devices.with_weights(&[0, 0])), "the weights are all zero");
        Ok(())
    });
}

#[test]
fn redistributing_and_reshaping_keep_every_element() {
    let three = Setting { weights: &[1, 1, 1], ..ONE };
    everywhere(
        &[three, WITH_AN_EMPTY_RANK, three.within(8 << 10), WITH_AN_EMPTY_RANK.within(8 << 10)],
        async |devices| {
            let (mut random, mut array) =
                (Random::new(5), Array::from_fn(devices, &[60, 70], |at| at as u32).await?);
            for shape in [&[4200][..], &[2, 2100], &[7, 20, 30], &[1, 4200], &[600, 7]] {
                array = reshape(&array, shape).eval().await?;
                array = if shape[0] == 7 {
                    array.replicate().await?
                } else {
                    array.redistribute(&[random.below(3) as u64, 1, random.below(9) as u64]).await?
                };
                assert!(array.to_vec::<u32>().await?.into_iter().eq(0..4200));
            }
            Ok(())
        },
    );
}

#[test]
fn files_stream_under_a_budget_and_are_written_whole() {
    let folder = tempfile::tempdir().unwrap();
    let (model, [input, output]) = (
        Model::random(&[300, 70], DType::F64, &mut Random::new(2)),
        ["in.npy", "out.npy"].map(|name| folder.path().join(name)),
    );
    wakeline_formats::write_npy(&input, &[300, 70], &model.values.iter().map(|z| z.re).collect::<Vec<_>>())
        .unwrap();
    everywhere(&[UNEVEN.within(16 << 10), WITH_AN_EMPTY_RANK.within(16 << 10)], async |devices| {
        let x = Array::load(devices, &input).await?;
        assert!(!x.is_resident() || x.shard_rows()[1].is_empty());
        transpose(&x).eval().await?.save(&output).await?;
        model.adjoint().check(Array::load(devices, &output).await?).await?;
        assert!(
            refusal(x.save(folder.path().join("absent/x.npy")).await).contains("absent/x.npy: cannot write")
        );
        assert!(refusal(Array::load(devices, folder.path().join("absent.npy")).await).contains("absent.npy"));
        Ok(())
    });
}

#[test]
fn a_librarys_buffers_go_in_and_out_without_a_copy() {
    on_every_device(async |device| {
        let (queue, devices) = (device.queue()?, Devices::new([device.clone()])?);
        // The second part is not aligned for wide loads.
        let part =
            queue.upload_new((0..10).map(|at| at as f32).collect::<Vec<_>>())?.split(&[1, 9])?.remove(1);
        let y = (Array::from_buffers(&devices, &[3], vec![part]).await? * 2).eval().await?;
        assert_eq!((y.shape(), devices.traffic()), (&[3, 3][..], Default::default()));
        assert_eq!(
            *queue.download(y.views::<f32>()?[0])?.await?,
            [2.0, 4.0, 6.0, 8.0, 10.0, 12.0, 14.0, 16.0, 18.0]
        );
        Ok(())
    });
}

#[test]
fn one_ranks_bad_buffer_is_refused_by_all() {
    let on_rank = async |comm: wakeline::comm::Communicator| {
        let buffer = comm.device().alloc::<f32>(6 + comm.rank())?;
        Ok(refusal(Array::from_buffers(&Devices::of_ranks(&comm).await?, &[3], vec![buffer]).await))
    };
    let messages =
        within_deadline(|| wakeline_tests::on_ranks(&wakeline::Selection::new("reference")?, 2, on_rank));
    assert_eq!(messages.unwrap(), ["7 values are not whole rows of shape (3,)"; 2]);
}

async fn some_of_everything(devices: &Devices) -> Result<()> {
    crate::expressions::random_expression(devices, 1).await?;
    crate::halos::check_stencil(devices, [6, 5, 7]).await?;
    crate::products::check(devices, DType::F32, [31, 20, 27]).await?;
    crate::transforms::check(devices, DType::C128, &[12, 11], &[0, 1]).await
}

#[test]
fn backends_mix_with_and_without_budgets() {
    let real = backends().into_iter().filter(|backend| backend.simulation().is_none());
    let all: Vec<_> = real
        .map(|backend| backend.open(0))
        .chain([wakeline::open("reference")])
        .collect::<Result<_>>()
        .unwrap();
    all[0].set_budget(Space::Device, Some(16 << 10));
    within_deadline(|| pollster::block_on(some_of_everything(&Devices::new(all)?))).unwrap();
}

#[cfg(feature = "mpi")]
#[test]
fn it_all_works_under_mpi() {
    let body = async |comm: wakeline::comm::Communicator| {
        comm.device().set_budget(Space::Device, (comm.rank() == 1).then_some(16 << 10));
        let devices = Devices::of_ranks(&comm).await?;
        some_of_everything(&devices).await?;
        crate::inverse::dense(&devices, DType::F64, [400, 12], 0.5).await
    };
    wakeline_tests::under_mpirun(2, std::time::Duration::from_secs(100), body, |job| {
        job.ends_in_order(&["passed"; 2])
    });
}

#[test]
fn a_fault_gives_an_error_and_never_a_wrong_result() {
    for (&fault, step) in Fault::ALL.iter().flat_map(|fault| [1, 4, 9, 30].map(|step| (fault, step))) {
        for setting in [UNEVEN, WITH_AN_EMPTY_RANK.within(16 << 10)] {
            let sim = Simulation::new(step);
            let (backend, once) = (sim.clone().into(), std::sync::Once::new());
            let test = async |devices: &Devices| {
                once.call_once(|| sim.inject(fault, step));
                some_of_everything(devices).await
            };
            if let Err(error) = within_deadline(|| setting.run(&backend, &test)) {
                assert!(
                    ["inject", "out of"].iter().any(|cause| error.to_string().contains(cause)),
                    "{fault:?} at {step}: {error}"
                );
            }
        }
    }
}
