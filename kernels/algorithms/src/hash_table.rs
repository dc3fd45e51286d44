//! A hash table with open addressing and linear probing.
//!
//! A free slot is all zeros. So the key 0 has a slot of its own after the others, and a value is stored as its complement.

use wakeline_core::lang::*;
use wakeline_core::{Buffer, Completion, Device, Output, Queue, Result, View, ViewMut, ensure};

use crate::counted::counted_len;
use crate::scratch::Nothing;
use crate::{Counted, mix};

/// A key of a [`HashTable`]: an integer of 32 or 64 bits.
pub trait HashKey: AtomicNumber + Integer {}
impl<K: AtomicNumber + Integer> HashKey for K {}

/// Where the search for `key` starts among `slots`.
#[helper]
fn home<K: HashKey>(key: K, slots: usize) -> usize {
    mix(key.cast()).mul_high(slots as u64) as usize
}

/// Within a kernel, enters a pair in a table whose buffers come from [`HashTable::buffers_mut`]. It fails the launch if the table is full.
#[helper]
pub fn hash_insert<K: HashKey>(keys: &[Atomic<K>], values: &[Atomic<u32>], key: K, value: u32) {
    let slots = keys.len();
    let mut slot = if key == K::ZERO { slots } else { home(key, slots) };
    let mut tried = 0;
    while key != K::ZERO {
        let found = keys[slot].compare_and_swap(K::ZERO, key);
        if found == K::ZERO || found == key {
            break;
        }
        slot = if slot + 1 == slots { 0 } else { slot + 1 };
        tried = tried + 1;
        assert!(tried < slots, "the hash table is full");
    }
    values[slot].fetch_max(!value);
}

/// Within a kernel, the value of `key` in a table whose buffers come from [`HashTable::buffers`], or [`HashTable::MISSING`].
#[helper]
pub fn hash_find<K: HashKey>(keys: &[K], values: &[u32], key: K) -> u32 {
    let slots = keys.len();
    if key == K::ZERO {
        return !values[slots];
    }
    let mut slot = home(key, slots);
    for _ in 0..slots {
        if keys[slot] == key || keys[slot] == K::ZERO {
            return !values[slot];
        }
        slot = if slot + 1 == slots { 0 } else { slot + 1 };
    }
    u32::MAX
}

#[kernel]
fn insert<K: HashKey>(
    item: Item,
    limit: &[u32],
    #[each] key: &K,
    values: &[u32],
    table_keys: &[Atomic<K>],
    table_values: &[Atomic<u32>],
) {
    if item.index() < counted_len(usize::MAX, limit) {
        hash_insert(
            table_keys,
            table_values,
            *key,
            if values.is_empty() { item.index() as u32 } else { values[item.index()] },
        );
    }
}

#[kernel]
fn find<K: HashKey>(
    item: Item,
    limit: &[u32],
    table_keys: &[K],
    table_values: &[u32],
    #[each] key: &K,
    #[each] value: &mut u32,
) {
    if item.index() < counted_len(usize::MAX, limit) {
        *value = hash_find(table_keys, table_values, *key);
    }
}

/// A map on the device from integers to `u32` values.
///
/// A key that is entered more than once keeps its least value, so the contents do not depend on the order of the work.
///
/// ```
/// use wakeline_algorithms::HashTable;
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let keys = queue.upload_new(vec![40u32, 7, 40])?;
/// let wanted = queue.upload_new(vec![7u32, 40, 5])?;
/// let mut places = device.alloc(3)?;
///
/// let mut table = HashTable::new(&device, 3).await?;
/// table.insert_indices(&queue, &keys)?;
/// table.find(&queue, &wanted, &mut places)?;
///
/// assert_eq!(*queue.download(&places)?.await?, [1, 0, HashTable::<u32>::MISSING]);
/// # Ok(()) }) }
/// ```
#[derive(Debug)]
pub struct HashTable<K: HashKey> {
    insert: insert<K>,
    find: find<K>,
    keys: Buffer<K>,
    values: Buffer<u32>,
    nothing: Nothing,
}

impl<K: HashKey> HashTable<K> {
    /// What a key that was never entered maps to. One that was entered with this value cannot be told from it.
    pub const MISSING: u32 = u32::MAX;

    /// An empty table for up to `capacity` distinct keys. It has twice as many slots, and a run that finds none free fails.
    pub async fn new(device: &Device, capacity: usize) -> Result<Self> {
        ensure!(
            capacity <= u32::MAX as usize,
            "a hash table takes at most {} keys, not {capacity}",
            u32::MAX
        );
        let slots = 2 * capacity.max(1);
        let insert = insert::load(device).await?;
        let find = find::load(device).await?;
        Ok(Self {
            insert,
            find,
            keys: device.alloc(slots)?,
            values: device.alloc(slots + 1)?,
            nothing: Nothing::new(device)?,
        })
    }

    /// Removes all keys.
    pub fn clear(&mut self, queue: &Queue) -> Result<Completion> {
        Ok(queue.zero(&mut self.keys)?.and(queue.zero(&mut self.values)?))
    }

    /// Enters each of `keys` with its value.
    pub fn insert<'a>(
        &mut self,
        queue: &Queue,
        keys: impl Into<Counted<'a, View<'a, K>>>,
        values: impl Into<View<'a, u32>>,
    ) -> Result<Completion> {
        let keys = keys.into();
        let values = values.into();
        ensure!(
            values.len() == keys.view.len(),
            "{} keys need as many values, not {}",
            keys.view.len(),
            values.len()
        );
        self.insert.launch(
            queue,
            keys.limit(&self.nothing)?,
            keys.view,
            values,
            &mut self.keys,
            &mut self.values,
        )
    }

    /// Enters each of `keys` with its index, so that a key maps to where it first appears.
    pub fn insert_indices<'a>(
        &mut self,
        queue: &Queue,
        keys: impl Into<Counted<'a, View<'a, K>>>,
    ) -> Result<Completion> {
        let keys = keys.into();
        crate::counted::check_countable("a hash table", keys.view.len())?;
        self.insert.launch(
            queue,
            keys.limit(&self.nothing)?,
            keys.view,
            self.nothing.input()?,
            &mut self.keys,
            &mut self.values,
        )
    }

    /// Writes the value of each of `keys` to `values`, or [`MISSING`](Self::MISSING).
    pub fn find<'a>(
        &self,
        queue: &Queue,
        keys: impl Into<Counted<'a, View<'a, K>>>,
        values: impl Into<ViewMut<'a, u32>>,
    ) -> Result<Completion> {
        let keys = keys.into();
        let values = values.into();
        let values = if keys.is_whole() { Output::overwrite(values) } else { values.into() };
        self.find.launch(queue, keys.limit(&self.nothing)?, &self.keys, &self.values, keys.view, values)
    }

    /// What a kernel of your own passes to [`hash_find`].
    pub fn buffers(&self) -> (&Buffer<K>, &Buffer<u32>) {
        (&self.keys, &self.values)
    }

    /// What a kernel of your own passes to [`hash_insert`].
    ///
    /// ```
    /// use wakeline_algorithms::{HashTable, hash_insert};
    /// use wakeline_core::lang::*;
    ///
    /// #[kernel]
    /// fn enter_squares(item: Item, keys: &[Atomic<u32>], values: &[Atomic<u32>]) {
    ///     let root = item.index() as u32;
    ///     hash_insert(keys, values, root * root, root);
    /// }
    ///
    /// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
    /// # let device = wakeline_reference::open()?;
    /// # let queue = device.queue()?;
    /// let mut table = HashTable::<u32>::new(&device, 10).await?;
    /// let (keys, values) = table.buffers_mut();
    /// enter_squares::load(&device).await?.launch(&queue, 10, keys, values)?;
    ///
    /// let mut roots = device.alloc(2)?;
    /// table.find(&queue, &queue.upload_new(vec![49, 0])?, &mut roots)?;
    /// assert_eq!(*queue.download(&roots)?.await?, [7, 0]);
    /// # Ok(()) }) }
    /// ```
    pub fn buffers_mut(&mut self) -> (ViewMut<'_, K>, ViewMut<'_, u32>) {
        ((&mut self.keys).into(), (&mut self.values).into())
    }
}
