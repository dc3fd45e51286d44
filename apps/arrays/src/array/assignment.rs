//! Changes to some or all elements of an array.

use futures::FutureExt;
use futures::future::BoxFuture;
use wakeline_core::{Error, Result, ensure};

use super::{Array, Shown};
use crate::algorithms::{Update, scatter};
use crate::devices::Arguments;
use crate::dtype::Rules;
use crate::expr::{broadcast, check_fits, with};
use crate::fused::Assignment;
use crate::index::{IndexKind, Selection, find_masks};
use crate::math::{cast, reshape, select};
use crate::{DType, Expr, Index};

impl Array {
    /// Sets the elements that `indices` pick: NumPy's `a[...] = value`. `s![]` picks all. The value is broadcast to them, and converted
    /// as by [`cast`](crate::math::cast). Where an array of indices repeats one, the last value stays.
    ///
    /// The result is as if the whole value had been computed first, however the two overlap. Clones of the array, and expressions that
    /// were made of it, keep its old elements. If there are none, it is changed in place.
    ///
    /// Unless an index is an array, it can be [recorded](wakeline_core::Device::record), and each replay takes another step.
    ///
    /// ```
    /// use wakeline_arrays::{Array, Devices, s};
    ///
    /// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
    /// let mut u = Array::from_vec(&Devices::new([wakeline_reference::open()?])?, &[4], vec![0.0, 4.0, 0.0, 8.0]).await?;
    /// u.assign(s![1..-1], (u.slice(s![..-2]) + u.slice(s![2..])) / 2).await?;
    /// assert_eq!(u.to_vec::<f64>().await?, [0.0, 0.0, 6.0, 8.0]);
    /// # Ok(()) }) }
    /// ```
    pub async fn assign(&mut self, indices: impl Into<Vec<Index>>, value: impl Into<Expr>) -> Result<()> {
        let indices = indices.into();
        let value = value.into();
        let devices = self.devices().clone();
        devices.start_check("assign", |arguments| self.describe_change(arguments, &indices, &value)).await?;
        let done = self.assign_agreed(indices, value).await;
        devices.finish_check().await?;
        done
    }

    /// Assigns a function of the elements that `indices` pick to those: `a[...] += b` is `a.update(s![...], |old| old + &b)`.
    /// As in NumPy, the result must be of the array's kind, so that no fraction is lost.
    pub async fn update(
        &mut self,
        indices: impl Into<Vec<Index>>,
        function: impl FnOnce(Expr) -> Expr,
    ) -> Result<()> {
        let mut indices = indices.into();
        if indices.iter().any(Index::is_mask) {
            let describe =
                |arguments: &mut Arguments| self.describe_change(arguments, &indices, &Expr::from(0));
            self.devices().check_call("index", describe).await?;
            find_masks(&mut indices).await?;
        }
        let value = of_its_kind(function(self.slice(&indices)), self.dtype());
        self.assign(indices, value).await
    }

    /// Adds `value` to the elements that `indices` pick, once for each time that they do: NumPy's `add.at`. On one set of devices,
    /// the same call gives the same bits.
    pub async fn add_at(&mut self, indices: impl Into<Vec<Index>>, value: impl Into<Expr>) -> Result<()> {
        let mut indices = indices.into();
        let value = value.into();
        self.devices()
            .check_call("add_at", |arguments| self.describe_change(arguments, &indices, &value))
            .await?;
        find_masks(&mut indices).await?;
        self.add_at_agreed(indices, value).await
    }

    /// [`add_at`](Self::add_at) within a call that the ranks have compared already, and with no masks.
    pub(crate) async fn add_at_agreed(&mut self, indices: Vec<Index>, value: Expr) -> Result<()> {
        let dtype = self.dtype();
        _ = of_its_kind(self.slice(&indices) + &value, dtype).0?;
        if dtype.size() >= 4 {
            return self.change(indices, value, Update::Add).await;
        }
        let mut wide =
            cast(&*self, if dtype.is_exact() { DType::I32 } else { DType::F32 }).eval_agreed().await?;
        wide.change(indices, value, Update::Add).await?;
        self.change(Vec::new(), wide.into(), Update::Store).await
    }

    /// [`assign`](Self::assign) within a call that the ranks compare.
    pub(crate) fn assign_agreed(
        &mut self,
        mut indices: Vec<Index>,
        mut value: Expr,
    ) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            // One value under a whole mask needs no positions, and so no wait.
            if let [index @ Index(IndexKind::Array(mask))] = &indices[..]
                && index.is_mask()
                && mask.shape()? == self.shape()
                && value.shape()?.is_empty()
            {
                value = select(mask, self.converted(value, &[]), &*self);
                indices.clear();
            }
            if self.devices().is_recording() {
                self.start_recording(&indices, &value)?;
            }
            find_masks(&mut indices).await?;
            self.change(indices, value, Update::Store).await
        })
    }

    /// Drops the indices and the value before it writes, so that their hold on the array does not make it copy itself.
    fn change(&mut self, indices: Vec<Index>, mut value: Expr, update: Update) -> BoxFuture<'_, Result<()>> {
        async move {
            let selection = Selection::new(self.shape(), &indices)?;
            let listed = selection.listed(&*Expr::from(&*self).0?)?;
            if let Some(listed) = listed {
                let values = self.converted(value, &listed.shape).0?;
                let positions = listed.positions.eval_agreed().await?;
                if listed.shape.contains(&0) {
                    return Ok(());
                }
                let evaluated = Expr::from(&values).eval_agreed().await?;
                drop((indices, selection, listed, values));
                Box::pin(scatter(self, positions, evaluated, update)).await?;
                return self.unshare().await;
            }
            if update == Update::Add {
                value = self.slice(&indices) + self.converted(value, &selection.shape());
            }
            let (selected, aligned) = selection.align(&self.converted(value, &selection.shape()).0?)?;
            let root = aligned.0?;
            let assignment = Assignment::plan(self, &selected, &root).await?;
            drop((indices, selection, root));
            self.devices().finish_check().await?;
            assignment.write(self).await?;
            self.unshare().await
        }
        .boxed()
    }

    /// `value` in its type, and broadcast to a shape.
    fn converted(&self, value: Expr, shape: &[usize]) -> Expr {
        let dtype = self.dtype();
        with([value], |[node]| {
            ensure!(
                dtype.is_complex() || !node.dtype.is_complex(),
                "an array of {dtype} cannot take values of {}: take their real part first",
                node.dtype
            );
            check_fits(&node, dtype)?;
            let spare = node
                .shape
                .iter()
                .take(node.shape.len().saturating_sub(shape.len()))
                .take_while(|&&len| len == 1)
                .count();
            ensure!(
                broadcast(&node.shape[spare..], shape).is_ok_and(|both| both[..] == *shape),
                "values of shape {} cannot be assigned to elements of shape {}",
                Shown(&node.shape),
                Shown(shape)
            );
            let value = cast(reshape(&node, &node.shape[spare..]), dtype);
            let is_ready =
                value.shape()? == shape && node.devices.as_ref().is_some_and(|own| own.is(self.devices()));
            Ok(if is_ready { value } else { Expr::full(self.devices(), shape, value) })
        })
    }

    /// Refuses what a replay would get wrong, and notes the memory that it will use.
    fn start_recording(&self, indices: &[Index], value: &Expr) -> Result<()> {
        let devices = self.devices();
        let obstacles = [
            (devices.working_bytes().is_some(), "under a budget: call it in a loop"),
            (
                !devices.devices().all(|device| device.is_recording()),
                "on only some of its devices: use clones of one `Device`, or ranks",
            ),
            (
                indices.iter().any(|index| matches!(index.0, IndexKind::Array(_))),
                "with an array as an index: call it in a loop",
            ),
        ];
        if let Some((_, cause)) = obstacles.iter().find(|(holds, _)| *holds) {
            return Err(Error::Unsupported(format!("an assignment cannot be recorded {cause}")));
        }
        self.note_recording();
        for array in value.0.clone()?.arrays() {
            array.note_recording();
        }
        Ok(())
    }

    fn describe_change(&self, arguments: &mut Arguments, indices: &[Index], value: &Expr) {
        arguments.add_array(self);
        indices.iter().for_each(|index| index.describe(arguments));
        value.describe(arguments);
    }
}

/// NumPy's rule of casts within a kind.
fn of_its_kind(value: Expr, dtype: DType) -> Expr {
    with([value], |[node]| {
        ensure!(
            node.dtype.kind() <= dtype.kind(),
            "the result is of {}, and cannot be stored in an array of {dtype}: cast it first",
            node.dtype
        );
        Ok(Expr::from(&node))
    })
}
