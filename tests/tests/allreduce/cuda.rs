//! What only the kernels over peer memory have: flags, graphs and deadlines on the device.

use std::sync::Mutex;
use std::thread;

use wakeline::comm::Communicator;
use wakeline::{Error, Kernel, Result, Selection};
use wakeline_allreduce::{Algorithm, Options, ReduceOp, bf16, f16, kernels};
use wakeline_tests::{backends, on_ranks, skip, within_deadline};

use crate::oracle::{F32, OPS, U8};
use crate::ordering::back_to_back;
use crate::rig::{Case, Rig, random_cases};

const OVER_PEER_MEMORY: [Algorithm; 3] = [Algorithm::OneShot, Algorithm::TwoShot, Algorithm::Direct];

type Kernels = fn(Option<ReduceOp>, usize) -> Vec<Kernel>;
const KERNELS: [Kernels; 10] = [
    kernels::<f16>,
    kernels::<bf16>,
    kernels::<f32>,
    kernels::<f64>,
    kernels::<i8>,
    kernels::<u8>,
    kernels::<i32>,
    kernels::<u32>,
    kernels::<i64>,
    kernels::<u64>,
];

/// Fills the kernel cache on all cores, where a job would compile its 150 kernels one after another.
pub(crate) fn compile_ahead(backend: &Selection, ranks: usize) {
    if backend.backend() != "cuda" {
        return;
    }
    let all = Mutex::new(KERNELS.iter().flat_map(|kernels| OPS.map(|op| kernels(Some(op), ranks))).flatten());
    let (next, card) = (|| all.lock().unwrap().next(), backend.devices()[0].capabilities.compute_capability);
    let compile =
        || std::iter::from_fn(next).for_each(|kernel| drop(wakeline::cuda::compile(&kernel, card).unwrap()));
    thread::scope(|scope| {
        (0..thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(compile)))
    });
}

fn card() -> Option<Selection> {
    backends().into_iter().find(|backend| backend.backend() == "cuda")
}

fn on_a_card(ranks: usize, job: impl AsyncFn(Communicator) -> Result<()> + Sync) {
    card().inspect(|card| drop(within_deadline(|| on_ranks(card, ranks, job)).unwrap()));
}

#[test]
fn nvrtc_compiles_each_type_and_each_operation_for_old_and_new_cards() {
    for (turn, kernels) in KERNELS.iter().enumerate() {
        let (op, ranks) = (OPS.get(turn % 6).copied(), [2, 3, 8, 1, 5, 16][turn % 6]);
        for kernel in kernels(op, ranks) {
            match wakeline::cuda::compile(&kernel, [75, 90][turn % 2]) {
                Err(why @ Error::Unavailable { .. }) => return skip("nvrtc", why),
                cubin => assert_eq!(cubin.unwrap()[..4], *b"\x7fELF"),
            }
        }
    }
}

/// With few types, so that there is little to compile.
fn mixed_cases(seed: u64, count: usize, longest: usize) -> Vec<Case> {
    let narrow = |case: Case| Case { of: if case.of.size() < 4 { U8 } else { F32 }, op: OPS[0], ..case };
    random_cases(seed, count, longest).into_iter().map(narrow).collect()
}

#[test]
fn flags_wrap_around_while_sizes_and_algorithms_change() {
    for flag_bits in [1, 2, 4] {
        on_a_card(5, async |comm| {
            let mut rig = Rig::new(&comm, Options::new().flag_bits(flag_bits)).await?;
            // A long call leaves packets that short ones do not overwrite, and that the next long one must not believe.
            for (turn, case) in mixed_cases(flag_bits.into(), 150, 40_000).into_iter().enumerate() {
                rig.collectives.set_algorithm(OVER_PEER_MEMORY[[0, 1, 1, 2, 1][turn % 5]])?;
                rig.submit(case)?;
            }
            rig.verify().await.map(drop)
        });
    }
}

#[test]
fn a_hundred_thousand_calls_go_back_to_back() {
    on_a_card(8, async |comm| {
        let mut rig = Rig::new(&comm, Options::new().flag_bits(12)).await?;
        for algorithm in OVER_PEER_MEMORY {
            rig.collectives.set_algorithm(algorithm)?;
            back_to_back(&comm, &rig, 100_000, 20_000).await?;
        }
        Ok(())
    });
}

#[test]
fn long_arrays_take_many_steps_and_sixteen_ranks_fit() {
    for (ranks, longest) in [(3, 2_000_000), (16, 50_000)] {
        let cases = mixed_cases(5, 10, longest);
        on_a_card(ranks, async |comm| {
            Rig::new(&comm, Options::new()).await?.check_by(&OVER_PEER_MEMORY, &cases).await.map(drop)
        });
    }
}

#[test]
fn seventeen_ranks_use_messages_and_say_why() {
    on_a_card(17, async |comm| {
        let mut rig = Rig::new(&comm, Options::new()).await?;
        let why = "the direct algorithm is unavailable: a node has 17 ranks, and it takes 16";
        assert_eq!(rig.collectives.check(Algorithm::Direct), Err(Error::Unsupported(why.into())));
        rig.check_by(&[Algorithm::Auto], &mixed_cases(6, 3, 100)).await.map(drop)
    });
}

#[test]
fn one_rank_launches_for_all_and_a_replay_is_one_graph() {
    on_a_card(4, async |comm| {
        let (rig, device) = (Rig::new(&comm, Options::new()).await?, comm.device());
        let mut x = rig.queue.upload_new(vec![comm.rank() as u32; 100])?;
        let mut recording = device
            .record(|| (0..3).try_for_each(|_| rig.collectives.allreduce(ReduceOp::Sum, &mut x).map(drop)))?;
        for _ in 0..4 {
            recording.replay()?.await?;
        }
        assert_eq!(*rig.queue.download(&x)?.await?, [6 << 28; 100]);
        let counts = (device.counters().launches, device.counters().graph_launches);
        assert_eq!(counts, if comm.rank() == 0 { (15, 2) } else { (0, 0) });
        Ok(())
    });
}

/// The driver gives two contexts of one card no peer access.
#[test]
fn ranks_that_cannot_address_each_other_use_messages_and_say_why() {
    if card().is_none() {
        return;
    }
    let contexts = [0, 0].map(|card| cudarc::driver::CudaContext::new_non_primary(card, 0).unwrap());
    // SAFETY: each context is valid while its owner lives.
    let adopt = |team: usize| unsafe {
        wakeline::cuda::adopt(contexts[team].cu_ctx() as usize, contexts[team].clone())
    };
    let job = async |comm| {
        let mut rig = Rig::new(&comm, Options::new().chunk_bytes(2048)).await?;
        let why = wakeline_tests::refusal(rig.collectives.check(Algorithm::Direct));
        assert!(why.ends_with("kernels cannot address the device of rank 1"), "{why}");
        rig.check_by(&[Algorithm::Auto], &mixed_cases(8, 5, 1000)).await
    };
    within_deadline(|| {
        wakeline::comm::InProcess::new().run([0, 1, 0, 1, 1].map(|team| adopt(team).unwrap()).to_vec(), job)
    })
    .unwrap();
}

#[cfg(feature = "mpi")]
mod between_processes {
    use std::time::Duration;

    use wakeline::{Grid, args};
    use wakeline_tests::{as_rank, mpirun, rerun, role};

    use super::*;

    /// Rank 1 is there on the host, but a kernel that outlasts the timeout holds up its stream.
    #[test]
    fn a_kernel_gives_up_on_a_peer_and_names_it() {
        let Some(algorithm) = role() else {
            for (algorithm, launcher) in
                ["two-shot", "direct"].iter().filter_map(|name| Some((name, card().and(mpirun(3))?)))
            {
                let job = rerun(Some(launcher), algorithm);
                let said = format!("{}{}", job.stdout, job.stderr);
                assert!(
                    said.contains("timed out after 3s waiting for rank 1") && !said.contains("passed>"),
                    "{job:#?}"
                );
            }
            return;
        };
        as_rank("cuda", Duration::from_secs(3), async |comm| {
            let (idle, mut rig) = (
                comm.device().load(&wakeline_tests::idle_kernel()).await?,
                Rig::new(&comm, Options::new()).await?,
            );
            let mut x = comm.device().alloc::<u32>(1000)?;
            rig.collectives.set_algorithm(algorithm.parse()?)?;
            rig.collectives.allreduce(ReduceOp::Sum, &mut x)?.await?;
            if comm.rank() == 1 {
                // SAFETY: it touches nothing.
                unsafe { rig.queue.launch(&idle, Grid::covering(1, 1), args![&mut x]) }?;
            }
            rig.collectives.allreduce(ReduceOp::Sum, &mut x)?;
            rig.collectives.allreduce(ReduceOp::Sum, &mut x)?.await
        });
    }

    #[cfg(feature = "nccl")]
    #[test]
    fn nccl_matches_the_oracle() {
        let Some(backend) = role() else {
            let Some((card, launcher)) = card().zip(wakeline_tests::mpirun_with_nccl(3)) else { return };
            let loads =
                async |comm| Rig::new(&comm, Options::new()).await?.collectives.check(Algorithm::Nccl);
            if let Err(why) = within_deadline(|| on_ranks(&card, 1, loads)) {
                return skip("nccl", why);
            }
            return rerun(Some(launcher), "cuda").ends_in_order(&["passed"; 3]);
        };
        as_rank(&backend, Duration::from_secs(100), async |comm| {
            let mut cases = crate::rig::every_type_and_operation();
            cases.extend(random_cases(9, 20, 8));
            Rig::new(&comm, Options::new()).await?.check_by(&[Algorithm::Nccl], &cases).await.map(drop)
        });
    }
}
