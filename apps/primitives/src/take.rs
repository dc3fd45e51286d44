//! Copies listed rows out of an array.

use rayon::prelude::*;
use wakeline_core::{
    Arg, Completion, Device, Element, Grid, HostArgs, Kernel, LoadedKernel, Queue, Result, View, ViewMut,
    args, ensure,
};

const GROUP: usize = 256;
const STEPS: usize = 4;
/// Less than this is not worth another thread.
const BYTES_A_THREAD: usize = 1 << 18;

/// The kernel that copies listed rows, of any type and width.
#[derive(Clone, Debug)]
pub struct Take(LoadedKernel);

impl Take {
    /// Its source.
    pub fn kernel() -> Kernel {
        fn on_host(args: &mut HostArgs<'_>) {
            let (rows, x, out) = (args.read(), args.read(), args.write());
            let (_, _, words, bytes): (u64, u64, u32, u32) =
                (args.value(), args.value(), args.value(), args.value());
            Take::on_host(rows, x, words as usize * bytes as usize, out);
        }
        Kernel::new("take", include_str!("kernels/take.cl"), on_host)
            .define("GROUP", GROUP)
            .define("STEPS", STEPS)
    }

    /// Compiles it.
    pub async fn load(device: &Device) -> Result<Self> {
        device.load(&Self::kernel()).await.map(Self)
    }

    /// Submits the copy of `rows` of `x`, each `width` long, one after another into `out`. A row beyond `x` comes out as zeros.
    pub fn rows<'a, T: Element>(
        &self,
        queue: &Queue,
        rows: impl Into<View<'a, u32>>,
        x: impl Into<View<'a, T>>,
        width: usize,
        out: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        let (rows, x, out, row_bytes) =
            (rows.into(), x.into(), out.into(), width.saturating_mul(size_of::<T>()));
        ensure!((1..=u32::MAX as usize).contains(&row_bytes), "a row cannot have {row_bytes} bytes");
        let (count, found) = (rows.len(), out.len());
        ensure!(count.checked_mul(width) == Some(found), "{found} elements are not {count} rows of {width}");
        let starts = [x.raw(), View::from(&out).raw()]
            .iter()
            .fold(row_bytes, |bits, raw| bits | raw.offset | raw.address);
        let word = [16, 8, 4].into_iter().find(|word| starts.is_multiple_of(*word)).unwrap_or(1);
        let (x_rows, len) = ((x.len() / width) as u64, count * (row_bytes / word));
        let args =
            args![rows, x, Arg::overwrite(out), x_rows, len as u64, (row_bytes / word) as u32, word as u32];
        // SAFETY: the arguments match `take.cl`, which checks each row and stops at the end of `out`. Both arrays are aligned to the word.
        unsafe { queue.launch(&self.0, Grid::covering(len.div_ceil(STEPS), GROUP as u32), args) }
    }

    /// The same on the host, in bytes.
    pub fn on_host(rows: &[u32], x: &[u8], row_bytes: usize, out: &mut [u8]) {
        #[inline(always)]
        fn copy(rows: &[u32], x: &[u8], row_bytes: usize, out: &mut [u8]) {
            for (to, &row) in out.chunks_exact_mut(row_bytes).zip(rows) {
                match x.get(row as usize * row_bytes..(row as usize + 1) * row_bytes) {
                    Some(from) => to.copy_from_slice(from),
                    None => to.fill(0),
                }
            }
        }
        let work = |(rows, out): (&[u32], &mut [u8])| match row_bytes {
            4 => copy(rows, x, 4, out),
            8 => copy(rows, x, 8, out),
            _ => copy(rows, x, row_bytes, out),
        };
        let run = BYTES_A_THREAD.div_ceil(row_bytes);
        if rows.len() <= run {
            work((rows, out))
        } else {
            rows.par_chunks(run).zip(out.par_chunks_mut(run * row_bytes)).for_each(work)
        }
    }
}
