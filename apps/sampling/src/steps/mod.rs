//! The general steps on a device that sampling and gathering are made of.

mod narrow;
mod numbering;
mod route;
mod scan;

use std::collections::HashMap;

use futures::FutureExt;
use parking_lot::Mutex;
use rayon::prelude::*;
use wakeline_core::comm::Communicator;
use wakeline_core::{Arg, Buffer, Element, Grid, HostFn, Kernel, LoadedKernel, Queue, Result, View, ensure};
use wakeline_primitives::{HostCollectives, Random, Take};

pub(crate) use numbering::Segmented;

const GROUP: usize = 256;
/// The most elements in one step. A hash table has twice as many slots, which 32 bits must reach.
pub(crate) const MOST_ITEMS: usize = (1 << 31) - 2;

pub(crate) const NUMBERING: [&Step; 5] =
    [&numbering::INSERT, &numbering::FIND, &numbering::NUMBER, &scan::SUM, &scan::SCAN];
pub(crate) const OTHERS: [&Step; 3] = [&narrow::NARROW, &route::FILL, &route::JOIN];

/// A kernel whose last parameter is its number of elements. A source with several has each under `#ifdef NAME_ENTRY`.
pub(crate) struct Step(pub(crate) &'static str, pub(crate) &'static str, pub(crate) HostFn);

impl Step {
    pub(crate) fn kernel(&self) -> Kernel {
        Kernel::new(self.0, [Random::SOURCE, include_str!("kernels/runs.cl"), self.1].concat(), self.2)
            .define(&format!("{}_ENTRY", self.0), 1)
            .define("GROUP", GROUP)
            .define("STEPS", scan::STEPS)
    }
}

/// One pipeline's communicator, queue and kernels.
#[derive(Debug)]
pub(crate) struct Worker {
    pub(crate) host: HostCollectives,
    /// For host tasks, so that they overlap the copies of what they make.
    pub(crate) tasks: Queue,
    /// The pinned memory that those fill in turn. It is kept, since zeroing it takes longer than filling it.
    pub(crate) staging: Mutex<Vec<Buffer<u8>>>,
    pub(crate) take: Take,
    loaded: Mutex<HashMap<&'static str, LoadedKernel>>,
}

impl Worker {
    /// A collective.
    pub(crate) async fn new(comm: &Communicator, queue: Queue) -> Result<Self> {
        let (comm, device) = (comm.duplicate().await?, comm.device());
        Ok(Self {
            host: HostCollectives { comm, queue },
            tasks: device.queue()?.named("rows on the host"),
            staging: Mutex::default(),
            take: Take::load(device).await?,
            loaded: Mutex::default(),
        })
    }

    pub(crate) fn queue(&self) -> &Queue {
        &self.host.queue
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.host.comm.size() == 1
    }

    /// Compiles a step, unless that has been done.
    pub(crate) async fn load(&self, step: &Step) -> Result<LoadedKernel> {
        if let Some(kernel) = self.loaded.lock().get(step.0) {
            return Ok(kernel.clone());
        }
        let kernel = self.queue().device().load(&step.kernel()).await?;
        self.loaded.lock().insert(step.0, kernel.clone());
        Ok(kernel)
    }

    /// Launches a step with a work-item for each of `n` elements.
    ///
    /// # Safety
    ///
    /// As for [`Queue::launch`], with `n` after `args`.
    pub(crate) async unsafe fn each<const N: usize>(
        &self,
        step: &Step,
        n: usize,
        args: [Arg<'_>; N],
    ) -> Result<()> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.launch(step, n, n, args) }.await
    }

    /// # Safety
    ///
    /// The same, with this many work-items.
    async unsafe fn launch<const N: usize>(
        &self,
        step: &Step,
        items: usize,
        n: usize,
        args: [Arg<'_>; N],
    ) -> Result<()> {
        check_len(n.saturating_sub(1))?;
        if n == 0 {
            return Ok(());
        }
        let (kernel, mut args) = (self.load(step).await?, Vec::from(args));
        args.push((n as u32).into());
        // SAFETY: the caller makes the same promise.
        unsafe { self.queue().launch_slice(&kernel, Grid::covering(items, GROUP as u32), &args) }.map(drop)
    }

    /// # Safety
    ///
    /// No work reads an element before other work has written it.
    pub(crate) unsafe fn output<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.queue().device().alloc_uninit(len) }
    }

    /// Each must fit 32 bits.
    pub(crate) fn table(&self, numbers: impl IntoIterator<Item = usize>) -> Result<Buffer<u32>> {
        self.queue().upload_new(numbers.into_iter().map(|number| number as u32).collect::<Vec<_>>())
    }

    /// A new buffer of the listed rows of `x`.
    pub(crate) fn rows<'a, T: Element>(
        &self,
        rows: impl Into<View<'a, u32>>,
        x: impl Into<View<'a, T>>,
        width: usize,
    ) -> Result<Buffer<T>> {
        let rows = rows.into();
        // SAFETY: the next line writes all of it.
        let mut out = unsafe { self.output(rows.len().saturating_mul(width)) }?;
        self.take.rows(self.queue(), rows, x.into(), width, &mut out).map(|_| out)
    }

    /// Submits the download of the values at some positions.
    pub(crate) fn values_at(
        &self,
        values: &Buffer<u32>,
        positions: &[usize],
    ) -> Result<impl Future<Output = Result<Vec<usize>>> + use<>> {
        let request =
            self.queue().download(&self.rows(&self.table(positions.iter().copied())?, values, 1)?)?;
        Ok(request.map(|values| Ok(values?.iter().map(|&value| value as usize).collect())))
    }

    /// Sends `sent[r]` rows to each rank `r` in turn, and returns the `received[r]` that come from each. It is a collective.
    pub(crate) fn exchange<T: Element>(
        &self,
        rows: &Buffer<T>,
        width: usize,
        sent: &[usize],
        received: &[usize],
    ) -> Result<Buffer<T>> {
        let [sent, received] =
            [sent, received].map(|counts| counts.iter().map(|count| count * width).collect::<Vec<_>>());
        // SAFETY: the messages fill it, or else poison it.
        let mut out = unsafe { self.output(received.iter().sum()) }?;
        self.host.comm.all_to_all_v(rows, &sent, &mut out, &received).map(|_| out)
    }
}

pub(crate) fn check_len(len: usize) -> Result<()> {
    ensure!(
        len <= MOST_ITEMS,
        "one rank cannot take more than {MOST_ITEMS} nodes, edges or rows in one step: use smaller batches or fanouts"
    );
    Ok(())
}

/// Where each of these runs starts, and then their total.
pub(crate) fn bounds_of(lens: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut bounds = vec![0];
    lens.into_iter().for_each(|len| bounds.push(bounds[bounds.len() - 1] + len));
    bounds
}

pub(crate) fn lens_of(bounds: &[usize]) -> Vec<usize> {
    bounds.windows(2).map(|run| run[1] - run[0]).collect()
}

/// For a host function: visits the items with their positions, in parallel if there are enough for that.
pub(crate) fn for_each<I: IndexedParallelIterator>(items: I, visit: impl Fn((usize, I::Item)) + Send + Sync) {
    items.enumerate().with_min_len(1 << 12).for_each(visit);
}
