//! Counts of what a device has been asked to do.

use std::sync::atomic::{AtomicU64, Ordering};

/// One count. It orders nothing, so every access is relaxed.
#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    pub(crate) fn add(&self, amount: usize) {
        if amount > 0 {
            self.0.fetch_add(amount as u64, Ordering::Relaxed);
        }
    }

    pub(crate) fn subtract(&self, amount: usize) {
        self.0.fetch_sub(amount as u64, Ordering::Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What a [`Device`](crate::Device) has done since it was opened.
        ///
        /// Work counts when it is issued to the backend or the transport, not when it is submitted. So a test
        /// can assert what has overlapped, or that nothing was allocated, without a clock.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Counters {
            $($(#[$doc])* pub $name: u64,)*
        }

        /// The live form of [`Counters`].
        #[derive(Default)]
        pub(crate) struct Counts {
            $(pub(crate) $name: Count,)*
        }

        impl Counts {
            pub(crate) fn snapshot(&self) -> Counters {
                Counters { $($name: self.$name.get(),)* }
            }
        }
    };
}

counters! {
    /// Kernels and native operations launched, singly or in a graph.
    launches,
    /// Graphs launched by replays.
    graph_launches,
    /// Copies of any kind, the staging of messages included.
    copies,
    /// Bytes copied from the host to the device.
    bytes_uploaded,
    /// Bytes copied from the device to the host.
    bytes_downloaded,
    /// Bytes copied here straight from another device or rank, by a peer copy or a message.
    bytes_from_peers,
    /// Events recorded in the backend.
    events_recorded,
    /// Times that a queue was made to wait for another on the device.
    queue_waits,
    /// Operations that could not be issued when they were submitted.
    held,
    /// Device allocations that the pool could not serve.
    device_allocations,
    /// Pinned allocations that the pool could not serve.
    pinned_allocations,
    /// Bytes of device memory that buffers or work in flight hold now.
    device_bytes_in_use,
    /// Bytes of pinned memory that buffers or work in flight hold now.
    pinned_bytes_in_use,
    /// Sends handed to a transport.
    sends_posted,
    /// Receives handed to a transport.
    receives_posted,
    /// Bytes in those sends.
    bytes_sent,
    /// Bytes of messages submitted to be copied between the device and pinned staging, either way.
    bytes_staged,
    /// Bytes of messages submitted to be copied to or from other memory of this device, as for a send whose receive is late.
    bytes_buffered,
}
