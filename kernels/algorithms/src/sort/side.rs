//! What a pass of a sort reads or writes.

use crate::scratch::Target;

/// The keys and the values on one side of a pass. A sort of keys alone has no values.
pub(super) struct Side<'a, K, V> {
    pub(super) keys: Target<'a, K>,
    pub(super) values: Target<'a, V>,
}
