//! Collectives between processes: shared memory on the host, and IPC on a card.

use std::sync::Arc;
use std::time::Duration;

use wakeline::comm::Communicator;
use wakeline_allreduce::{Algorithm, Collectives, Options, ReduceOp};
use wakeline_tests::{as_rank, mpirun, rerun, role, skip, under_mpirun};

use crate::rig::{Case, Collective, Rig, every_type_and_operation, random_cases};

const PATIENT: Duration = Duration::from_secs(100);

#[test]
fn every_algorithm_works_between_processes() {
    let body = async |comm: Communicator| {
        let mut rig = Rig::new(&comm, Options::new().chunk_bytes(256).flag_bits(3)).await?;
        let without_messages: &[_] = match comm.device().info().backend {
            "cuda" => &[Algorithm::OneShot, Algorithm::TwoShot, Algorithm::Direct],
            "opencl" | "wgpu" => &[],
            _ => &[Algorithm::SharedMemory],
        };
        rig.check_by(without_messages, &every_type_and_operation()).await?;
        rig.check(&random_cases(1, 10, 500)).await?;
        Rig::new(&comm, Options::new())
            .await?
            .check_by(without_messages, &random_cases(2, 10, 200_000))
            .await
            .map(drop)
    };
    under_mpirun(3, PATIENT, body, |job| job.ends_in_order(&["passed"; 3]));
}

#[test]
fn a_result_that_goes_past_the_cache_is_whole_at_any_alignment() {
    let body = async |comm: Communicator| {
        let (queue, collectives) = (comm.device().queue()?, Collectives::new(&comm).await?);
        let (len, term) = ((1 << 19) + 37, |rank: usize| wakeline_tests::pattern((1 << 19) + 45, rank as _));
        let x = queue.upload_new(term(comm.rank()))?;
        for start in [0, 3] {
            let mut y = queue.upload_new(term(7))?;

            collectives.allreduce(ReduceOp::Sum, (x.slice(..len)?, y.slice_mut(start..start + len)?))?;

            let (mut expected, sums) =
                (term(7), term(0).into_iter().zip(term(1)).map(|(a, b)| a.wrapping_add(b)));
            expected.splice(start..start + len, sums.take(len));
            assert!(*queue.download(&y)?.await? == expected, "from {start}");
        }
        Ok(())
    };
    under_mpirun(2, PATIENT, body, |job| job.ends_in_order(&["passed"; 2]));
}

#[test]
fn mapped_buffers_give_the_same_results_whoever_uses_them() {
    let body = async |comm: Communicator| {
        let mut rig = Rig::new(&comm, Options::new().chunk_bytes(256)).await?;
        let algorithm = match comm.device().info().backend {
            "cuda" => Algorithm::Direct,
            "opencl" | "wgpu" => {
                return rig.collectives.alloc::<u8>(3).await.map(|buffer| assert_eq!(buffer.len(), 3));
            }
            _ => Algorithm::SharedMemory,
        };
        let len = (1 << 20) + comm.rank();
        let (first, second) =
            (Arc::new(rig.collectives.alloc(len).await?), Arc::new(rig.collectives.alloc(len).await?));
        assert!(rig.queue.download(&*second)?.await?.iter().eq(&vec![0; len]));
        // All ranks use the same one, rank 1 uses another, and rank 1 uses none.
        for (seed, of_rank_1) in (0..).zip([Some(&first), Some(&second), None]) {
            rig.arena = (if comm.rank() == 1 { of_rank_1 } else { Some(&first) }).cloned();
            let cases: Vec<_> =
                random_cases(seed, 20, 3000).into_iter().filter(|case| case.len > 0).collect();
            let before = rig.collectives.staged_calls();
            rig.check_by(&[algorithm], &cases).await?;
            let staged = (rig.collectives.staged_calls() - before) as usize;
            // A small allreduce on the host needs no staging.
            let is_small = |case: &&Case| case.collective == Collective::Allreduce && case.len <= 2048;
            let fewest = cases.len() - cases.iter().filter(is_small).count();
            assert!(if seed == 0 { 0..=0 } else { fewest..=cases.len() }.contains(&staged), "{staged}");
        }
        let too_long = rig.collectives.alloc::<u64>(usize::MAX / 4).await.unwrap_err().to_string();
        assert!(too_long.contains("out of device memory") || too_long.contains("exceed"), "{too_long}");
        Ok(())
    };
    under_mpirun(3, PATIENT, body, |job| job.ends_in_order(&["passed"; 3]));
}

#[test]
fn groups_of_processes_can_be_declared_to_be_nodes() {
    let body = async |comm: Communicator| {
        let mut rig =
            Rig::new(&comm, Options::new().node([0, 1, 0, 1, 1][comm.rank()]).chunk_bytes(1024)).await?;
        assert_eq!(rig.collectives.algorithm_for(4), Algorithm::Hierarchical);
        rig.check_by(&[Algorithm::Auto], &random_cases(3, 25, 1500)).await.map(drop)
    };
    under_mpirun(5, PATIENT, body, |job| job.ends_in_order(&["passed"; 5]));
}

/// Each rank has a user namespace of its own, as in a rootless container, and so cannot open the others' files.
#[test]
fn processes_that_cannot_map_each_others_memory_use_messages() {
    let Some(backend) = role() else {
        let Some(mut launcher) = mpirun(3) else { return };
        let unshare = ["unshare", "--user", "--map-root-user"];
        let trial = std::process::Command::new(unshare[0]).args(&unshare[1..]).arg("true").output();
        if !trial.is_ok_and(|trial| trial.status.success()) {
            return skip("namespaces", "`unshare --user` failed");
        }
        // MPI itself must not read the other processes either.
        launcher.env("OMPI_MCA_btl_vader_single_copy_mechanism", "none").env("MPIR_CVAR_NOLOCAL", "1");
        launcher.env("UCX_TLS", "self,tcp").env("UCX_NET_DEVICES", "lo").args(unshare);
        return rerun(Some(launcher), "reference").ends_in_order(&["passed"; 3]);
    };
    as_rank(&backend, PATIENT, async |comm| {
        let mut rig = Rig::new(&comm, Options::new()).await?;
        assert_eq!(rig.collectives.algorithm_for(4), Algorithm::RecursiveDoubling);
        rig.check_by(&[Algorithm::Auto], &random_cases(4, 20, 1500)).await.map(drop)
    });
}

#[test]
fn a_process_can_switch_shared_memory_off_for_itself() {
    let Some(backend) = role() else {
        return wakeline_tests::relaunch(3, |job| job.ends_in_order(&["passed"; 3]));
    };
    let mpi = wakeline::comm::Mpi::init().unwrap();
    let rank = mpi.rank();
    let body = async |comm: Communicator| {
        let topology = wakeline::comm::Topology::discover(&comm, 0).await?;
        assert_eq!([0, 1, 2].map(|rank| topology.node_of(rank)), [0, 1, 1]);
        assert!(topology.share_a_machine(0, 2));
        Rig::new(&comm, Options::new()).await?.check_by(&[Algorithm::Auto], &random_cases(5, 10, 500)).await
    };
    mpi.shared_memory(rank > 0).run(|_| wakeline::open(&backend), body).unwrap();
    println!("<{rank} passed>");
}

#[test]
fn processes_that_pass_different_lengths_both_get_the_error() {
    let body = async |comm: Communicator| {
        let mut collectives = Collectives::new(&comm).await?;
        collectives.set_algorithm(Algorithm::Chunked)?;
        collectives.allreduce(ReduceOp::Sum, &mut comm.device().alloc::<f64>(3 + comm.rank())?)?.await
    };
    let both = "rank 1 called allreduce (sum) of 4 f64 by chunked where rank 0 called allreduce (sum) of 3 f64 by chunked";
    let message = format!("mismatched collectives: {both}");
    under_mpirun(2, PATIENT, body, |job| job.ends_in_order(&[&message, &message]));
}

#[test]
fn the_error_of_a_process_that_fails_reaches_those_that_wait_for_it() {
    let body = async |comm: Communicator| {
        let collectives = Collectives::new(&comm).await?;
        match comm.rank() {
            0 => collectives.allreduce(ReduceOp::Sum, &mut comm.device().alloc::<u8>(1)?)?.await,
            _ => Err(wakeline::Error::Data("no disk".into())),
        }
    };
    under_mpirun(2, PATIENT, body, |job| job.ends_in_order(&["rank 1 failed: no disk", "no disk"]));
}

#[test]
fn a_process_that_never_arrives_is_named() {
    let body = async |comm: Communicator| {
        let collectives = Collectives::new(&comm).await?;
        match comm.rank() {
            0 => collectives.allreduce(ReduceOp::Sum, &mut comm.device().alloc::<u8>(1)?)?.await,
            _ => std::future::pending().await,
        }
    };
    let message = "rank 0 failed: rank 0 timed out after 1s waiting for rank 1";
    under_mpirun(2, Duration::from_secs(1), body, |job| job.is_aborted(message));
}
