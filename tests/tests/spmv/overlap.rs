//! What overlaps in a product, shown with gates and counters.

use std::sync::Barrier;

use wakeline::comm::Communicator;
use wakeline::{Buffer, Gate, Queue, Result};
use wakeline_spmv::DistributedMatrix;
use wakeline_tests::{eventually, on_every_backend, on_ranks};

use crate::Triplets;

/// On two ranks, each row is its own element of `x` plus ten times one of the other rank's.
async fn set_up(comm: &Communicator) -> Result<(DistributedMatrix<f64>, Queue, Buffer<f64>, Buffer<f64>)> {
    let a =
        Triplets { shape: (4, 4), entries: (0..4).flat_map(|i| [(i, i, 1.0), (i, 3 - i, 10.0)]).collect() };
    let (matrix, queue) = (a.distribute_evenly(comm).await?, comm.device().queue()?);
    let x = queue.upload_new([[1.0, 2.0], [3.0, 4.0]][comm.rank()].to_vec())?;
    Ok((matrix, queue, x, comm.device().alloc(2)?))
}

const Y: [[f64; 2]; 2] = [[41.0, 32.0], [23.0, 14.0]];

#[test]
fn the_local_product_is_issued_before_the_exchange_ends() {
    on_every_backend(|backend| {
        let checked = Barrier::new(2);
        let y = on_ranks(backend, 2, async |comm| {
            let ((mut matrix, queue, mut x, mut y), device, gate) =
                (set_up(&comm).await?, comm.device(), Gate::new());
            let before = device.counters().launches;
            if comm.rank() == 1 {
                // Rank 1's vector is not written yet, so it can send nothing.
                queue.follow(&gate.event())?;
                queue.upload(vec![3.0, 4.0], &mut x)?;
            }

            let product = matrix.apply(&queue, &x, &mut y)?;

            if comm.rank() == 0 {
                eventually("the packing and the local product were issued", || {
                    device.counters().launches == before + 2
                });
            }
            let (launches, pending) = (device.counters().launches - before, product.status().is_pending());
            checked.wait();
            assert_eq!((launches, pending), ([2, 0][comm.rank()], true));
            gate.open();
            Ok(queue.download(&y)?.await?.to_vec())
        })?;
        assert_eq!(y, Y);
        Ok(())
    });
}

#[test]
fn the_send_is_posted_while_the_local_product_is_still_held() {
    on_every_backend(|backend| {
        let y = on_ranks(backend, 2, async |comm| {
            let ((mut matrix, queue, x, mut y), device, gate) =
                (set_up(&comm).await?, comm.device(), Gate::new());
            let before = device.counters();
            queue.follow(&gate.event())?;

            matrix.apply(&queue, &x, &mut y)?;

            eventually("the send was posted", || device.counters().sends_posted == before.sends_posted + 1);
            assert_eq!(device.counters().launches - before.launches, 1, "only the packing has been issued");
            gate.open();
            Ok(queue.download(&y)?.await?.to_vec())
        })?;
        assert_eq!(y, Y);
        Ok(())
    });
}

#[test]
fn a_product_survives_its_future_its_input_and_its_matrix() {
    on_every_backend(|backend| {
        let y = on_ranks(backend, 2, async |comm| {
            let ((mut matrix, queue, x, mut y), gate) = (set_up(&comm).await?, Gate::new());
            queue.follow(&gate.event())?;

            drop(matrix.apply(&queue, &x, &mut y)?);
            std::mem::forget(matrix.apply_scaled(&queue, 2.0, &x, -1.0, &mut y)?);
            drop((matrix, x));
            gate.open();

            Ok(queue.download(&y)?.await?.to_vec())
        })?;
        assert_eq!(y, Y);
        Ok(())
    });
}

#[test]
fn the_100th_apply_allocates_no_device_or_pinned_memory() {
    on_every_backend(|backend| {
        for awaited in [true, false] {
            let y = on_ranks(backend, 2, async |comm| {
                let ((mut matrix, queue, x, mut y), device) = (set_up(&comm).await?, comm.device());
                device.trim();
                let before = device.counters();

                for _ in 0..100 {
                    let product = matrix.apply_scaled(&queue, 1.0, &x, 1.0, &mut y)?;
                    if awaited {
                        product.await?;
                    }
                }
                queue.event()?.await?;

                let after = device.counters();
                assert_eq!(after.device_allocations, before.device_allocations, "nor does any before it");
                assert_eq!(after.pinned_allocations, before.pinned_allocations, "nor does any before it");
                Ok(queue.download(&y)?.await?.to_vec())
            })?;
            assert_eq!(y, Y.map(|part| part.map(|y| 100.0 * y)));
        }
        Ok(())
    });
}
