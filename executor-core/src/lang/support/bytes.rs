//! Lays values out as C does, which is how a device takes them.

use smallvec::SmallVec;

use crate::lang::Value;

#[derive(Default)]
pub struct Writer(pub(super) SmallVec<[u8; 16]>);

impl Writer {
    #[inline]
    pub(super) fn of<T: Value>(value: &T) -> Self {
        let mut writer = Self::default();
        writer.put(value);
        writer
    }

    #[inline]
    pub fn put<T: Value>(&mut self, value: &T) {
        self.pad(T::ALIGN);
        value.write(self);
        self.pad(T::ALIGN);
    }

    #[inline]
    pub(crate) fn put_bytes(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    #[inline]
    fn pad(&mut self, align: usize) {
        while !self.0.len().is_multiple_of(align) {
            self.0.push(0);
        }
    }
}

/// Beyond the end of its bytes, it reads zeros.
pub struct Reader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Reader<'a> {
    #[inline]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    #[inline]
    pub fn take<T: Value>(&mut self) -> T {
        self.position = self.position.next_multiple_of(T::ALIGN);
        let value = T::read(self);
        self.position = self.position.next_multiple_of(T::ALIGN);
        value
    }

    #[inline]
    pub(crate) fn take_bytes<const N: usize>(&mut self) -> [u8; N] {
        self.position += N;
        std::array::from_fn(|offset| self.bytes.get(self.position - N + offset).copied().unwrap_or(0))
    }
}

pub fn bytes_of<T: Value>(value: &T) -> Vec<u8> {
    Writer::of(value).0.into_vec()
}

pub const fn greatest(mut numbers: &[usize]) -> usize {
    let mut greatest = 0;
    while let [first, rest @ ..] = numbers {
        if *first > greatest {
            greatest = *first;
        }
        numbers = rest;
    }
    greatest
}
