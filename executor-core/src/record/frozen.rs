//! Keeps a buffer's contents as they were when they were validated.

use std::fmt;
use std::sync::Arc;

use crate::order::FrozenSpan;
use crate::{Buffer, Element, View};

/// While it lives, work that would write some elements is refused, and so is a replay of such work. See [`View::freeze`].
#[must_use = "unless this thread is recording, the buffer can be written again once this is dropped"]
pub struct Frozen {
    _span: Arc<FrozenSpan>,
}

impl<T: Element> View<'_, T> {
    /// Refuses all work that would write these elements, until the guard is dropped. Work that has been submitted still runs. If this thread is
    /// [recording](crate::Device::record), that lasts until the recording is dropped too.
    ///
    /// An `unsafe` launch that relies on validated indices needs this, unless no other code has ever had their buffer. A borrow is not
    /// enough, since a replay needs none. Freeze them before you validate them, and again when you launch.
    ///
    /// ```
    /// # fn main() -> wakeline_core::Result<()> {
    /// let queue = wakeline_reference::open()?.queue()?;
    /// let mut indices = queue.upload_new(vec![2u32, 0])?;
    /// let frozen = indices.freeze();
    /// assert!(queue.download(&indices)?.wait()?.iter().all(|&index| index < 3));
    /// assert!(queue.upload(vec![9, 9], &mut indices).is_err());
    /// drop(frozen);
    /// assert!(queue.upload(vec![9, 9], &mut indices).is_ok());
    /// # Ok(()) }
    /// ```
    pub fn freeze(&self) -> Frozen {
        let span = Arc::new(FrozenSpan::new(self.span));
        self.device().keep_with_recording(span.clone());
        Frozen { _span: span }
    }
}

impl<T: Element> Buffer<T> {
    /// [`View::freeze`] for all of it.
    pub fn freeze(&self) -> Frozen {
        View::from(self).freeze()
    }
}

impl fmt::Debug for Frozen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frozen").finish_non_exhaustive()
    }
}
