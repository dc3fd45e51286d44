//! Rows in the host's memory.

use wakeline_core::Result;
use wakeline_formats::DType;

use super::{Source, count_rows};
use crate::real::Stored;

/// A type that rows can hold: `f32`, `f64`, `f16`, `u8` or `i8`.
pub trait Number: Stored {}

/// Fills its first argument from an offset in bytes.
type Copier = Box<dyn Fn(&mut [u8], usize) + Send + Sync>;

pub(super) struct InMemory {
    rows: u64,
    dims: usize,
    dtype: DType,
    copy: Copier,
}

impl InMemory {
    pub(super) fn new<T: Number>(
        len: usize,
        dims: usize,
        copy: impl Fn(&mut [u8], usize) + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(Self { rows: count_rows(len, dims)?, dims, dtype: T::TYPE, copy: Box::new(copy) })
    }
}

impl Source for InMemory {
    fn rows(&self) -> u64 {
        self.rows
    }

    fn dims(&self) -> usize {
        self.dims
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn read(&self, first_row: u64, bytes: &mut [u8]) -> Result<()> {
        (self.copy)(bytes, first_row as usize * self.dims * self.dtype.size());
        Ok(())
    }
}

/// Copies rows for a device to fetch. A long copy goes past the cache, which spares reading the lines that it overwrites.
pub(super) fn stage(to: &mut [u8], from: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if to.len() > 1 << 16 {
        use std::arch::x86_64::{__m128i, _MM_HINT_T1, _mm_prefetch, _mm_sfence, _mm_stream_si128};

        let (head, body, tail) = bytemuck::pod_align_to_mut::<u8, [__m128i; 4]>(to);
        let (from_head, from) = from.split_at(head.len());
        let (lines, from_tail) = from.as_chunks::<64>();
        head.copy_from_slice(from_head);
        tail.copy_from_slice(from_tail);
        // SAFETY: every such processor has these instructions, a prefetch cannot fault, and the stores are to aligned
        // references, which nothing uses before the fence.
        unsafe {
            for (to, line) in body.iter_mut().zip(lines) {
                _mm_prefetch(line.as_ptr().wrapping_add(4096).cast(), _MM_HINT_T1);
                for (to, value) in to.iter_mut().zip(bytemuck::cast::<_, [__m128i; 4]>(*line)) {
                    _mm_stream_si128(to, value);
                }
            }
            _mm_sfence();
        }
        return;
    }
    to.copy_from_slice(from);
}

#[test]
fn staging_copies_exactly_its_bytes_at_any_alignment() {
    let from: Vec<u8> = (0..70_000u32).map(|i| (i.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    for (offset, len) in [(0, 0), (1, 100), (0, 65_600), (3, 65_537), (15, 69_001), (16, 69_063)] {
        let mut to = vec![7; offset + len + 64];
        stage(&mut to[offset..][..len], &from[5..][..len]);
        assert_eq!(to, [&vec![7; offset], &from[5..][..len], &[7; 64]].concat());
    }
}
