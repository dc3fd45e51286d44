//! The orders in which a product can do its steps.

use wakeline_core::{Buffer, Completion, Queue, Result, View};

use crate::{RowGatherer, Scalar};

/// When a product packs, exchanges and multiplies. All give the same result.
///
/// The first two block the calling thread, and are there for comparison: they are the orders that Ginkgo uses on
/// CPUs and on GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Schedule {
    /// Pack, wait, post the messages, start the local product, wait for the messages. A GPU idles until the host
    /// has seen the packing end.
    Blocking,
    /// Pack, start the local product, wait for the packing, post the messages, wait for them. The messages leave
    /// late, and on an eager backend nothing overlaps.
    Event,
    /// Submit everything and wait for nothing. The local product is queued at once, the send leaves the moment
    /// that packing ends, and the ghost product follows the receive.
    #[default]
    Async,
}

impl Schedule {
    /// The first half of a product under a schedule that blocks: it fills `halo`, and submits the local product, whose event it returns.
    pub(crate) fn exchange_and_wait<T: Scalar>(
        self,
        gatherer: &mut RowGatherer<T>,
        queue: &Queue,
        x: View<'_, T>,
        halo: &mut Buffer<T>,
        multiply_local: &mut dyn FnMut() -> Result<Completion>,
    ) -> Result<Completion> {
        let packed = gatherer.prepare(queue, x)?;
        let early_product = (self == Self::Event).then(&mut *multiply_local).transpose()?;
        packed.event().wait()?;
        let exchange = gatherer.finalize(packed, halo)?;
        let product = early_product.map_or_else(multiply_local, Ok)?;
        exchange.wait()?;
        Ok(product)
    }
}
