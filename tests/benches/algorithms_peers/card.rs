//! Beside CUB, in one process and on one stream. Calls are timed back to back, each with its scratch memory allocated beforehand.

use std::path::Path;
use std::process::Command;

use libloading::Library;
use wakeline::{Buffer, Completion, Element, Queue};
use wakeline_algorithms::{EvenBins, Histogram, Reduce, Scan, Select, Sort, SortOrder, Sum};

use crate::{IsLow, Result, race, random, report};

/// `Call` of cub_peer.cu.
#[derive(Clone, Copy)]
#[repr(C)]
struct Call {
    buffers: [usize; 4],
    len: i32,
    scratch: usize,
    bytes: usize,
    stream: usize,
}

/// One of CUB's algorithms on some buffers.
struct Peer<'a> {
    function: libloading::Symbol<'a, unsafe extern "C" fn(Call) -> usize>,
    call: Call,
    _scratch: Buffer<u8>,
}

impl<'a> Peer<'a> {
    fn new(library: &'a Library, name: &str, queue: &Queue, len: usize, buffers: [usize; 4]) -> Result<Self> {
        let call = Call { buffers, len: len as i32, scratch: 0, bytes: 0, stream: queue.raw().0 };
        // SAFETY: every function of the library has this type, and with no scratch memory it touches nothing.
        let (bytes, function) = unsafe {
            let function = library.get::<unsafe extern "C" fn(Call) -> usize>(name)?;
            (function(call), function)
        };
        let scratch = queue.device().alloc(bytes)?;
        scratch.idle().wait()?;
        Ok(Self { function, call: Call { scratch: scratch.raw().address, bytes, ..call }, _scratch: scratch })
    }

    fn run(&self) {
        // SAFETY: the buffers suit the function and are alive, and only this stream uses them.
        assert_ne!(unsafe { (self.function)(self.call) }, 0, "CUB failed");
    }
}

fn build_library() -> Result<Library> {
    let (source, library) = (
        Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/algorithms_peers/cub_peer.cu"),
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("libcub_peer.so"),
    );
    if !library.exists() || library.metadata()?.modified()? < source.metadata()?.modified()? {
        std::fs::create_dir_all(env!("CARGO_TARGET_TMPDIR"))?;
        let options = ["-O3", "-arch=native", "-shared", "-Xcompiler=-fPIC", "-o"];
        if !Command::new("nvcc")
            .args(options)
            .args([&library, &source])
            .status()
            .map_err(|error| format!("nvcc: {error}"))?
            .success()
        {
            return Err("nvcc failed".into());
        }
    }
    // SAFETY: the library only registers its kernels when it is loaded.
    Ok(unsafe { Library::new(library) }?)
}

/// The seconds for one call of ours and for one of the peer's. The time of `prepare`, which comes before each, is taken off.
fn time<S>(
    queue: &Queue,
    peer: &Peer<'_>,
    state: &mut S,
    prepare: impl Fn(&mut S) -> wakeline::Result<()>,
    mut ours: impl FnMut(&mut S) -> wakeline::Result<Completion>,
) -> Result<[f64; 2]> {
    let calls = if peer.call.len > 1 << 24 { 5 } else { 100 };
    let [alone, ours, theirs] = race(|contender| {
        for _ in 0..calls {
            prepare(state)?;
            match contender {
                0 => {}
                1 => drop(ours(state)?),
                _ => peer.run(),
            }
        }
        Ok(queue.event()?.wait()?)
    })?;
    Ok([ours, theirs].map(|seconds| (seconds - alone) / f64::from(calls)))
}

fn address<T: Element>(buffer: &Buffer<T>) -> usize {
    buffer.raw().address
}

/// A zeroed buffer that no other queue has used.
fn zeros<T: Element>(queue: &Queue, len: usize) -> Result<Buffer<T>> {
    let buffer = queue.device().alloc(len)?;
    buffer.idle().wait()?;
    Ok(buffer)
}

fn fetch<T: Element>(queue: &Queue, buffer: &Buffer<T>) -> Result<Vec<T>> {
    Ok(queue.download_into(buffer, vec![T::zeroed(); buffer.len()])?.wait()?)
}

pub(crate) async fn run() -> Result {
    let (library, device) = (build_library()?, wakeline::open("cuda")?);
    let queue = &device.queue()?;
    let nothing = |(): &mut ()| Ok(());
    for len in [1 << 20, 1 << 27] {
        let peer = |name, buffers| Peer::new(&library, name, queue, len, buffers);
        let floats = queue.upload_new(random(len, |stream, at| stream.uniform::<f32>(at)))?;
        let words = queue.upload_new(random(len, |stream, at| stream.bits(at) as u32))?;

        let (mut reduce, mut ours, theirs) =
            (Reduce::load(&device).await?, zeros(queue, 1)?, zeros::<f32>(queue, 1)?);
        let cub = peer("reduce_f32", [address(&floats), address(&theirs), 0, 0])?;
        report(
            "Sum of `f32`",
            len,
            time(queue, &cub, &mut (), nothing, |()| reduce.run(queue, Sum, &floats, &mut ours))?,
        );
        assert!((fetch(queue, &ours)?[0] / fetch(queue, &theirs)?[0] - 1.0).abs() < 1e-5);

        let (mut scan, mut ours, theirs) =
            (Scan::load(&device).await?, zeros(queue, len)?, zeros::<f32>(queue, len)?);
        let cub = peer("scan_f32", [address(&floats), address(&theirs), 0, 0])?;
        report(
            "Scan of `f32`",
            len,
            time(queue, &cub, &mut (), nothing, |()| scan.inclusive(queue, Sum, &floats, &mut ours))?,
        );
        assert!(
            fetch(queue, &ours)?
                .iter()
                .zip(fetch(queue, &theirs)?)
                .all(|(ours, theirs)| (ours - theirs).abs() <= 1e-4 * theirs)
        );

        let (mut scan, mut ours, theirs) =
            (Scan::load(&device).await?, zeros(queue, len)?, zeros::<u32>(queue, len)?);
        let cub = peer("scan_u32", [address(&words), address(&theirs), 0, 0])?;
        report(
            "Scan of `u32`",
            len,
            time(queue, &cub, &mut (), nothing, |()| scan.inclusive(queue, Sum, &words, &mut ours))?,
        );
        assert!(fetch(queue, &ours)? == fetch(queue, &theirs)?);

        let (mut select, mut count, their_count) =
            (Select::load(&device).await?, zeros(queue, 1)?, zeros::<u32>(queue, 1)?);
        let cub = peer("select_u32", [address(&words), address(&theirs), 0, address(&their_count)])?;
        report(
            "Select half of `u32`",
            len,
            time(queue, &cub, &mut (), nothing, |()| {
                select.run(queue, IsLow, &words, &mut ours, &mut count)
            })?,
        );
        assert!(
            fetch(queue, &ours)? == fetch(queue, &theirs)?
                && fetch(queue, &count)? == fetch(queue, &their_count)?
        );

        let (mut histogram, bins) = (Histogram::load(&device).await?, EvenBins::new(0.0, 1.0 / 256.0)?);
        let (mut counts, their_counts) = (zeros(queue, 256)?, zeros::<u32>(queue, 256)?);
        let cub = peer("histogram_f32", [address(&floats), address(&their_counts), 0, 0])?;
        report(
            "Histogram of `f32`, 256 bins",
            len,
            time(queue, &cub, &mut (), nothing, |()| histogram.run(queue, bins, &floats, &mut counts))?,
        );
        assert!(fetch(queue, &counts)? == fetch(queue, &their_counts)?);

        let mut sort = Sort::load(&device, SortOrder::Ascending).await?;
        let cub = peer("sort_u32", [address(&ours), address(&theirs), 0, 0])?;
        let unsort = |keys: &mut Buffer<u32>| queue.copy(&words, keys).map(drop);
        report("Sort `u32` keys", len, time(queue, &cub, &mut ours, unsort, |keys| sort.keys(queue, keys))?);
        let expected = fetch(queue, &ours)?;
        unsort(&mut ours).and_then(|()| sort.keys(queue, &mut ours))?;
        assert!(fetch(queue, &ours)? == expected && expected.is_sorted());

        let sources = [
            queue.upload_new(random(len, |stream, at| stream.bits(at)))?,
            queue.upload_new(random(len, |_, at| at))?,
        ];
        let (mut pairs, spare) = (
            [zeros::<u64>(queue, len)?, zeros(queue, len)?],
            [zeros::<u64>(queue, len)?, zeros(queue, len)?],
        );
        let mut sort = Sort::load_pairs(&device, SortOrder::Ascending).await?;
        let cub = peer(
            "sort_u64_pairs",
            [address(&pairs[0]), address(&spare[0]), address(&pairs[1]), address(&spare[1])],
        )?;
        let unsort = |[keys, values]: &mut [Buffer<u64>; 2]| {
            queue.copy(&sources[0], keys).and(queue.copy(&sources[1], values)).map(drop)
        };
        let mut sort_pairs = |[keys, values]: &mut [Buffer<u64>; 2]| sort.pairs(queue, keys, values);
        report("Sort `u64` pairs", len, time(queue, &cub, &mut pairs, unsort, &mut sort_pairs)?);
        let expected = fetch(queue, &pairs[1])?;
        unsort(&mut pairs).and_then(|()| sort_pairs(&mut pairs))?;
        assert!(fetch(queue, &pairs[1])? == expected);
    }
    Ok(())
}
