//! Proves that the kernels of a node's ranks reach each other's blocks of a window. A driver can grant peer access across a
//! PCIe bridge or an IOMMU that then drops every write.
//!
//! Each rank writes a token to its own slot of every block. Each then checks all slots of all blocks, and clears its own block.

use super::Communicator;
use super::wire_result::WireResult;
use crate::{Device, Error, Grid, Kernel, Result, args};

const SOURCE: &str = "
KERNEL void prove_peers(IN(u64, blocks), OUT(u32, failures), u32 step, u32 own, u32 ranks) {
    BIND(blocks);
    BIND(failures);
    const u64 token = 0x77616b656c696e65;
    for (u32 peer = 0; peer < ranks; peer++) {
        volatile u64* const block = (volatile u64*)blocks[peer];
        if (step == WRITE) block[own] = token + own * ranks + peer;
        for (u32 slot = 0; slot < ranks; slot++) {
            if (step == CHECK && block[slot] != token + slot * ranks + peer) failures[0] += 1;
            if (step == CLEAR && peer == own) block[slot] = 0;
        }
    }
}";

const WRITE: u32 = 0;
const CHECK: u32 = 1;
const CLEAR: u32 = 2;

/// The least size of a block.
pub(super) fn bytes_for(ranks: usize) -> usize {
    ranks * size_of::<u64>()
}

/// The first failure of the node's `ranks`, to open each other's blocks or to reach them. It is a collective over all nodes. The
/// `addresses` of the blocks are given by all of a node's ranks, if they need the proof.
pub(super) async fn agree(
    comm: &Communicator,
    ranks: &[usize],
    opened: Result<()>,
    addresses: Option<&[usize]>,
) -> Result<Result<()>> {
    let exchange = async |own: Result<()>| -> Result<Result<()>> {
        let results = comm.allgather_value(WireResult::of(own.as_ref().copied(), comm.rank())).await?;
        Ok(ranks.iter().try_for_each(|&rank| results[rank].outcome()))
    };
    let mut outcome = exchange(opened).await?;
    if comm.allgather_value(u8::from(addresses.is_some())).await?.contains(&1) {
        let position = ranks.partition_point(|&rank| rank < comm.rank());
        for step in [WRITE, CHECK, CLEAR] {
            if let (Ok(()), Some(addresses)) = (&outcome, addresses) {
                outcome = run(comm.device(), step, addresses, position).await;
            }
            outcome = exchange(outcome).await?;
        }
    }
    Ok(outcome)
}

async fn run(device: &Device, step: u32, addresses: &[usize], position: usize) -> Result<()> {
    let kernel = Kernel::new("prove_peers", SOURCE, |_| unreachable!("only CUDA needs the proof"))
        .define("WRITE", WRITE)
        .define("CHECK", CHECK)
        .define("CLEAR", CLEAR);
    let kernel = device.load(&kernel).await?;
    let queue = device.queue()?;
    let blocks = queue.upload_new(addresses.iter().map(|&address| address as u64).collect::<Vec<_>>())?;
    let mut failures = device.alloc::<u32>(1)?;
    let args = args![&blocks, &mut failures, step, position as u32, addresses.len() as u32];
    // SAFETY: every block has a slot for each rank, and lives until all ranks have reported this step.
    unsafe { queue.launch(&kernel, Grid::covering(1, 1), args) }?;
    if queue.download(&failures)?.await?[0] > 0 {
        return Err(Error::Unsupported("what one card writes to another does not arrive".into()));
    }
    Ok(())
}
