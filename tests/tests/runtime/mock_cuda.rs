//! Machines with other drivers, cards and libraries than this one, made of the stand-ins in `mock_cuda.c`.
//!
//! A process loads its libraries once, so each test runs itself again for each machine.

use std::fs;
use std::process::Command;

use tempfile::TempDir;
use wakeline::comm::{Communicator, Topology, Window};
use wakeline::{Error, Kernel, Result, Selection, Space, Variant};
use wakeline_arrays::math::{fft, matmul};
use wakeline_arrays::{Array, Complex, Devices};
use wakeline_tests::{on_ranks, rerun, role, run_to_end};

use crate::{pattern, read};

/// A folder of libraries, which hide the machine's own.
struct Installation(TempDir);

impl Installation {
    /// With the toolkits of these major versions. The first has the links without a version.
    fn of(toolkits: &[u32]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let source = folder.path().join("mock.c");
        fs::write(&source, include_str!("mock_cuda.c")).unwrap();
        let build = |file: &str, definition: &str| {
            let mut compiler = Command::new("cc");
            compiler
                .args(["-shared", "-fPIC", "-D", definition, "-o"])
                .arg(folder.path().join(file))
                .arg(&source);
            let compiled = run_to_end(&mut compiler);
            assert_eq!(compiled.status, Some(0), "{compiled:#?}");
        };
        build("libcuda.so", "DRIVER");
        for cuda in [12, 13] {
            for (library, major) in [("nvrtc", cuda), ("cublas", cuda), ("cufft", cuda - 1)] {
                let file = format!("lib{library}.so.{major}");
                if toolkits.contains(&cuda) {
                    build(&file, &format!("{}={major}", library.to_uppercase()));
                } else {
                    // The loader's search ends at a file that is no library.
                    fs::write(folder.path().join(&file), "").unwrap();
                }
                if toolkits[0] == cuda {
                    std::os::unix::fs::symlink(file, folder.path().join(format!("lib{library}.so"))).unwrap();
                }
            }
        }
        Self(folder)
    }

    fn without(self, file: &str) -> Self {
        fs::write(self.0.path().join(file), "").unwrap();
        self
    }

    /// Runs the present test with `name` as its role, and returns all that it printed between angle brackets.
    fn run(&self, name: &str, driver: u32, cards: &str) -> Vec<String> {
        self.launch(Command::new("env"), name, driver, cards)
    }

    fn launch(&self, mut launcher: Command, name: &str, driver: u32, cards: &str) -> Vec<String> {
        launcher.env("LD_LIBRARY_PATH", self.0.path()).env("WAKELINE_CACHE_DIR", self.0.path().join("cache"));
        launcher.env("MOCK_DRIVER", driver.to_string()).env("MOCK_CARDS", cards);
        let child = rerun(Some(launcher), name);
        assert_eq!(child.status, Some(0), "{child:#?}");
        let mut said: Vec<_> =
            child.stdout.split('<').filter_map(|text| Some(text.split_once('>')?.0.to_owned())).collect();
        // Rust and C buffer their output apart.
        said.sort();
        said
    }
}

/// In a child, calls `body` with the backend's name, prints its error if it has one, and returns true.
fn as_child(body: impl AsyncFnOnce(&str) -> Result<()>) -> bool {
    let Some(name) = role() else { return false };
    if let Err(error) = pollster::block_on(body(&name)) {
        println!("<{error}>");
    }
    true
}

async fn load_a_kernel(name: &str) -> Result<()> {
    let kernel = Kernel::new("k", "", |_| ())
        .variant(Variant::cuda("").exactly(120))
        .variant(Variant::cuda("").exactly(90))
        .variant(Variant::cuda("").at_least(100))
        .variant(Variant::cuda("").at_least(80));
    let loaded = wakeline::open(name)?.load(&kernel).await?;
    println!("<variant {:?}>", loaded.variant());
    Ok(())
}

#[test]
fn a_card_gets_the_newest_nvrtc_that_suits_it_and_the_driver() {
    if as_child(load_a_kernel) {
        return;
    }
    let both = Installation::of(&[13, 12]);

    assert_eq!(both.run("cuda", 13_000, "90"), ["cubin of NVRTC 13 -arch=sm_90a", "variant Some(1)"]);
    assert_eq!(both.run("cuda", 13_000, "70"), ["cubin of NVRTC 12 -arch=sm_70", "variant None"]);
    assert_eq!(both.run("cuda", 12_020, "80"), ["cubin of NVRTC 12 -arch=sm_80", "variant Some(3)"]);
    assert_eq!(both.run("cuda:1", 13_000, "90 61"), ["cubin of NVRTC 12 -arch=sm_61", "variant None"]);
}

#[test]
fn a_card_that_is_newer_than_nvrtc_gets_ptx_and_only_the_variants_that_ptx_allows() {
    if as_child(load_a_kernel) {
        return;
    }
    let old = Installation::of(&[12]);
    let both = Installation::of(&[12, 13]);

    assert_eq!(old.run("cuda", 12_080, "120"), ["PTX of NVRTC 12 -arch=compute_90", "variant Some(3)"]);
    assert_eq!(both.run("cuda", 12_080, "120"), ["PTX of NVRTC 12 -arch=compute_90", "variant Some(3)"]);
    assert_eq!(both.run("cuda", 13_000, "120"), ["cubin of NVRTC 13 -arch=sm_120a", "variant Some(0)"]);
    assert_eq!(both.run("cuda", 14_000, "130"), ["PTX of NVRTC 13 -arch=compute_121", "variant Some(2)"]);
}

#[test]
fn a_card_that_nothing_compiles_for_is_passed_over_or_refused_with_what_to_install() {
    let choose = async |name: &str| {
        let selection = Selection::new(name)?;
        match selection.passed_over().first() {
            Some(why) => println!("<passed over: {why}>"),
            None => println!("<{:?}>", selection.devices().iter().map(|card| card.index).collect::<Vec<_>>()),
        }
        Ok(())
    };
    if as_child(choose) {
        return;
    }
    let new = Installation::of(&[13]);
    let advice = "install the CUDA 12 toolkit, or put the `lib` folder of the `nvidia-cuda-nvrtc-cu12` wheel on \
                  LD_LIBRARY_PATH";
    let old_card = format!(
        "cuda is unavailable: device 0 (card of 70): NVRTC 13.0 cannot compile for compute capability 7.0: {advice}"
    );
    let old_driver = format!(
        "cuda is unavailable: device 0 (card of 90): NVRTC 13.0 is too new for a driver of CUDA 12.4: {advice}"
    );

    assert_eq!(new.run("auto", 13_000, "70"), [format!("passed over: {old_card}")]);
    assert_eq!(new.run("auto", 13_000, "70 90 80 90"), ["[1, 3]"]);
    assert_eq!(new.run("cuda:0", 13_000, "70 90"), [old_card]);
    assert_eq!(new.run("cuda", 12_040, "90"), [old_driver]);
}

#[test]
fn cublas_and_cufft_suit_the_driver_and_the_card() {
    let multiply_and_transform = async |name: &str| {
        let devices = Devices::new([wakeline::open(name)?])?;
        let a = Array::from_vec(&devices, &[2, 2], vec![Complex::new(1f32, 0.0); 4]).await?;
        matmul(&a, &a).eval().await?.to_vec::<Complex<f32>>().await?;
        fft(&a).eval().await?.to_vec::<Complex<f32>>().await?;
        Ok(())
    };
    if as_child(multiply_and_transform) {
        return;
    }
    let libraries = |installation: &Installation, driver, card| {
        let mut said = installation.run("cuda", driver, card);
        said.retain(|text| !text.starts_with("cubin"));
        said
    };
    let both = Installation::of(&[13, 12]);

    assert_eq!(libraries(&both, 13_000, "90"), ["cuBLAS 13", "cuFFT 12"]);
    assert_eq!(libraries(&both, 13_000, "70"), ["cuBLAS 12", "cuFFT 11"]);
    assert_eq!(libraries(&both, 12_040, "90"), ["cuBLAS 12", "cuFFT 11"]);
    let refusal = libraries(&both.without("libcufft.so.11"), 12_040, "90").join("\n");
    assert!(refusal.contains("cuFFT is unavailable: this driver and card need that of CUDA 12"), "{refusal}");
    assert!(refusal.contains("libcufft.so is of CUDA 13"), "{refusal}");
}

#[test]
fn every_code_that_spoils_a_context_is_a_fault() {
    // Those of which `cuda.h` says that the process must be started again, or that the context cannot be used.
    const STICKY: [usize; 13] = [226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911];
    const UNCORRECTABLE: [usize; 2] = [214, 220];
    const PASSING: [usize; 4] = [101, 701, 720, 801];
    let fail_with_each = async |name: &str| {
        let device = wakeline::open(name)?;
        // Under a budget, the pool hardly rounds a size.
        device.set_budget(Space::Device, Some(1 << 30));
        for code in STICKY.into_iter().chain(UNCORRECTABLE).chain(PASSING) {
            let error = device.alloc::<u8>(code * 1_000_000).unwrap_err();
            assert_eq!(matches!(error, Error::DeviceFault(_)), !PASSING.contains(&code), "{code}: {error}");
            assert!(error.to_string().contains("CUDA_ERROR_OF_THE_MOCK (as the test asked)"), "{error}");
        }
        println!("<all checked>");
        Ok(())
    };
    if as_child(fail_with_each) {
        return;
    }

    assert_eq!(Installation::of(&[13]).run("cuda", 13_000, "90"), ["all checked"]);
}

#[test]
fn copies_between_cards_go_through_the_host_if_direct_ones_are_lost_or_switched_off() {
    let copy = async |access: &str| {
        let from = wakeline::open("cuda:0")?;
        let to = wakeline::open("cuda:1")?;
        from.set_peer_access(access == "on");
        let queue = to.queue()?;
        let mut x = to.alloc(50)?;
        queue.copy_peer(&from.queue()?.upload_new(pattern(50, 1))?, &mut x)?;
        assert_eq!(read(&queue, &x).await?, pattern(50, 1));
        println!("<{} bytes through the host>", from.counters().bytes_downloaded);
        Ok(())
    };
    if as_child(copy) {
        return;
    }
    let machine = Installation::of(&[13]);

    assert_eq!(machine.run("on", 13_000, "90 90"), ["0 bytes through the host"]);
    assert_eq!(machine.run("on", 13_000, "89 89"), ["200 bytes through the host"]);
    assert_eq!(machine.run("off", 13_000, "90 90"), ["200 bytes through the host"]);
}

#[test]
fn a_window_is_refused_on_all_ranks_if_a_card_does_not_reach_its_peers() {
    let on_rank = async |comm: Communicator| {
        let topology = Topology::discover(&comm, 0).await?;
        if let Err(error) = Window::new(&comm, &topology, 64).await {
            println!("<{error}>");
        }
        comm.barrier()?.await
    };
    if as_child(async |name| on_ranks(&Selection::new(name)?, 2, on_rank).map(drop)) {
        return;
    }
    let machine = Installation::of(&[13]);
    let refusals = |cards| {
        let said = machine.run("cuda:0,1", 13_000, cards);
        said.iter().filter(|text| text.contains("what one card writes to another does not arrive")).count()
    };

    assert_eq!([refusals("90 90"), refusals("90 89")], [0, 2]);
}

#[test]
fn a_window_is_refused_on_all_ranks_if_one_has_peer_access_switched_off() {
    let on_rank = async |comm: Communicator| {
        comm.device().set_peer_access(comm.rank() == 0);
        let topology = Topology::discover(&comm, 0).await?;
        println!("<{}>", Window::new(&comm, &topology, 64).await.unwrap_err());
        comm.barrier()?.await
    };
    if as_child(async |name| on_ranks(&Selection::new(name)?, 2, on_rank).map(drop)) {
        return;
    }

    let said = Installation::of(&[13]).run("cuda", 13_000, "90 90");

    assert!(
        said.len() == 2 && said.iter().all(|text| text.ends_with("rank 1 has peer access switched off")),
        "{said:?}"
    );
}

#[cfg(feature = "mpi")]
#[test]
fn mpi_gets_device_memory_only_on_request_whatever_it_claims() {
    if let Some(request) = role() {
        let mut mpi = wakeline::comm::Mpi::init().unwrap();
        if request == "asked" {
            // SAFETY: the stand-in's device memory is the host's.
            mpi = unsafe { mpi.cuda_aware() }.unwrap();
        }
        let broadcast = async |comm: Communicator| {
            let queue = comm.device().queue()?;
            let mut x = queue.upload_new(pattern(50, comm.rank()))?;
            let before = comm.device().counters().bytes_downloaded;
            comm.broadcast(0, &mut x)?.await?;
            if comm.rank() == 0 {
                println!("<{} bytes through the host>", comm.device().counters().bytes_downloaded - before);
            }
            assert_eq!(read(&queue, &x).await?, pattern(50, 0));
            Ok::<_, Error>(())
        };
        return mpi.run(|_| wakeline::open("cuda"), broadcast).unwrap();
    }
    let machine = Installation::of(&[13]);
    for (request, bytes) in [("default", 200), ("asked", 0)] {
        let Some(mut launcher) = wakeline_tests::mpirun(2) else { return };
        launcher.arg("env").arg(format!("LD_PRELOAD={}", machine.0.path().join("libcuda.so").display()));
        assert_eq!(
            machine.launch(launcher, request, 13_000, "90"),
            [format!("{bytes} bytes through the host")]
        );
    }
}

/// The stand-in aborts if memory is freed while another process has it mapped. Copies to its card of 8.9 are lost, and
/// that of 8.6 can map the memory of the proof but not that of a message.
#[cfg(feature = "mpi")]
#[test]
fn processes_write_each_others_cards_only_if_that_works_and_close_their_mappings_before_a_free() {
    const LEN: usize = 20_000;
    let message = |round: u8| [&b"say when freed"[..], &[round; LEN]].concat();
    let body = async |comm: Communicator| {
        let queue = comm.device().queue()?;
        let mut kept = comm.device().alloc::<u8>(message(0).len())?;
        for round in 0..6 {
            if comm.rank() == 0 {
                let mut x = queue.upload_new(message(round))?;
                comm.send(1, 0, &x)?.await?;
                queue.zero(&mut x)?.await?;
                continue;
            }
            comm.receive(0, 0, &mut kept)?;
            assert!(queue.download(&kept)?.await?[..] == message(round));
            if round % 2 == 1 {
                kept.idle().await?;
                drop(std::mem::replace(&mut kept, comm.device().alloc(message(0).len())?));
                comm.device().trim();
            }
        }
        if comm.rank() == 1 {
            println!("<{} messages were direct>", comm.device().counters().bytes_from_peers / LEN as u64);
        }
        comm.barrier()?.await
    };
    if role().is_some() {
        let open = |local_rank| wakeline::open(&format!("cuda:{local_rank}"));
        return wakeline::comm::Mpi::init().unwrap().run(open, body).unwrap();
    }
    let machine = Installation::of(&[13]);
    for (cards, direct) in [("90 90", 6), ("90 89", 0), ("86 86", 0)] {
        let Some(mut launcher) = wakeline_tests::mpirun(2) else { return };
        launcher.arg("env").arg(format!("LD_PRELOAD={}", machine.0.path().join("libcuda.so").display()));
        let said = machine.launch(launcher, "cuda", 13_000, cards);
        assert_eq!(said, [&format!("{direct} messages were direct"), "freed", "freed", "freed"]);
    }
}
