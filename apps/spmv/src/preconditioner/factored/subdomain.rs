//! The rows that one rank factors, and the way of a vector to them and back.

use std::ops::Range;

use wakeline_core::comm::Communicator;
use wakeline_core::{Buffer, Queue, Result, View, ViewMut};
use wakeline_formats::host_memory::check;

use super::host_matrix::HostMatrix;
use crate::columns::Scratch;
use crate::device_csr::{Csr, SetUp};
use crate::{CsrRows, DistributedMatrix, Operator, Partition, Scalar, ensure};

/// Some rows of a matrix, with their entries in the same columns.
pub(super) struct Subdomain {
    /// Their global indices, in order.
    pub(super) globals: Vec<u64>,
    pub(super) matrix: HostMatrix,
}

impl Subdomain {
    /// The rows `globals`, which are in order, and those within `overlap` couplings of them. It is a collective, and fails on all ranks
    /// if a value is not finite.
    pub(super) async fn new<T: Scalar>(
        a: &DistributedMatrix<T>,
        mut globals: Vec<u64>,
        overlap: usize,
    ) -> Result<Self> {
        let set_up = SetUp::new(a.comm())?;
        let own = a.to_device_csr(&set_up).await?;
        // Each layer has the rows that the one before it reaches for the first time.
        let mut layers = vec![(fetch(&set_up, &own, &globals).await?, globals.clone())];
        for _ in 0..if set_up.comm.size() > 1 { overlap } else { 0 } {
            let places = Places::of(&globals);
            let reached = &layers[layers.len() - 1].0.columns;
            let mut new: Vec<_> =
                reached.iter().copied().filter(|&column| places.find(column).is_none()).collect();
            new.sort_unstable();
            new.dedup();
            globals.extend(&new);
            globals.sort();
            layers.push((fetch(&set_up, &own, &new).await?, new));
        }

        let places = Places::of(&globals);
        let entries: usize = layers.iter().map(|(rows, _)| rows.columns.len()).sum();
        set_up.comm.agree(check(entries * size_of::<(usize, f64)>()).map_err(Into::into)).await?;
        let mut matrix = HostMatrix::empty();
        let mut taken = vec![0; layers.len()];
        let mut bad = None;
        for &global in &globals {
            let is_next = |&layer: &usize| layers[layer].1.get(taken[layer]) == Some(&global);
            let layer = (0..layers.len()).find(is_next).expect("each row is in a layer");
            let row = layers[layer].0.row(taken[layer]).map(|(column, value)| (column, value.into()));
            taken[layer] += 1;
            bad = bad.or(row.clone().any(|(_, value)| !value.is_finite()).then_some(global));
            matrix.push_row(row.filter_map(|(column, value)| Some((places.find(column)?, value))));
        }
        let bad = set_up.comm.least_value(bad).await?;
        ensure!(bad.is_none(), "the matrix has a NaN or an infinity in row {}", bad.unwrap_or(0));
        Ok(Self { globals, matrix })
    }
}

/// Finds an index among sorted ones, which as a rule are a few long ranges. Each range is here with the place of its first.
struct Places(Vec<(Range<u64>, usize)>);

impl Places {
    fn of(sorted: &[u64]) -> Self {
        let mut place = 0;
        let with_place = |range: &[u64]| {
            place += range.len();
            (range[0]..range[0] + range.len() as u64, place - range.len())
        };
        Self(sorted.chunk_by(|index, next| index + 1 == *next).map(with_place).collect())
    }

    fn find(&self, index: u64) -> Option<usize> {
        let (range, place) = self.0.get(self.0.partition_point(|(range, _)| range.end <= index))?;
        range.contains(&index).then(|| place + (index - range.start) as usize)
    }
}

/// Any rows of a matrix, as its product with rows of the identity. A single rank wants all.
async fn fetch<T: Scalar>(set_up: &SetUp, a: &Csr<T>, globals: &[u64]) -> Result<CsrRows<T>> {
    if set_up.comm.size() == 1 {
        return a.download(set_up).await;
    }
    let rows = Partition::from_bounds(&set_up.comm.offsets(globals.len()).await?)?;
    let offsets = set_up.counting(globals.len() + 1).await?;
    let indices = set_up.queue.upload_new(globals.to_vec())?;
    let ones = set_up.queue.upload_new(vec![T::ONE; globals.len()])?;
    let selection = Csr::from_global(set_up, (&rows, &a.rows), offsets, (&indices).into(), ones).await?;
    selection.view().times(set_up, a.view()).await?.download(set_up).await
}

/// Two matrices that take a vector into a factorization's order and scale, and the solution back.
#[derive(Debug)]
pub(super) struct Passage<T: Scalar> {
    gather: DistributedMatrix<T>,
    scatter: DistributedMatrix<T>,
    /// The subdomain's vector.
    work: Scratch<Buffer<T>>,
}

impl<T: Scalar> Passage<T> {
    /// Each element of the work vector comes from the global row that `sources` has for it, times a factor. It is added likewise to the
    /// row that `targets` has, if any. It is a collective.
    pub(super) async fn new(
        comm: &Communicator,
        rows: &Partition,
        sources: impl Iterator<Item = (u64, f64)>,
        targets: impl Iterator<Item = Option<(u64, f64)>>,
    ) -> Result<Self> {
        let (columns, values): (Vec<_>, Vec<_>) =
            sources.map(|(row, factor)| (row, T::from_f64(factor))).unzip();
        let len = columns.len();
        let bounds = comm.offsets(len).await?;
        let places = Partition::from_bounds(&bounds)?;
        let own = CsrRows { offsets: (0..=len).collect(), columns, values };
        let gather = DistributedMatrix::from_rows(comm, places.clone(), rows.clone(), own).await?;
        let entries: Vec<_> = (bounds[comm.rank()]..)
            .zip(targets)
            .filter_map(|(place, target)| target.map(|(row, factor)| (row, place, T::from_f64(factor))))
            .collect();
        let scatter = DistributedMatrix::from_triplets(comm, rows.clone(), places, entries).await?;
        Ok(Self { gather, scatter, work: Scratch::new(comm.device().alloc(len)?) })
    }

    pub(super) fn rows(&self) -> &Partition {
        self.scatter.row_partition()
    }

    /// Makes it ready for vectors with this many columns.
    pub(super) fn prepare(&mut self, columns: usize) -> Result<()> {
        self.gather.prepare(columns)?;
        self.scatter.prepare(columns)?;
        self.work.prepare_vector(columns)
    }

    /// Takes `r` to the subdomain, where `solve` works on it in place, and back to `z`.
    pub(super) fn around(
        &mut self,
        queue: &Queue,
        (r, z, columns): (View<'_, T>, ViewMut<'_, T>, usize),
        solve: impl FnOnce(&mut Buffer<T>) -> Result<()>,
    ) -> Result<()> {
        let work = self.work.get(columns)?;
        self.gather.apply_several(queue, r, work.into(), columns)?;
        solve(work)?;
        self.scatter.apply_several(queue, (&*work).into(), z, columns)
    }
}
