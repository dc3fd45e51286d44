//! An array's elements, for the host or a file.

use std::path::Path;

use futures::FutureExt;
use futures::future::BoxFuture;
use wakeline_core::{Error, Result, ensure};
use wakeline_formats::ArrayWriter;
use wakeline_formats::host_memory::with_room;

use super::{Array, Layout};
use crate::devices::{Arguments, Aspect};
use crate::exchange::overlap;
use crate::expr::Scalar;
use crate::math::{max, min, stack};
use crate::storage::{Reader, Tile, Writer, runs};
use crate::{DType, Number};

impl Array {
    /// All its elements, in C order. Every rank gets the same.
    pub async fn to_vec<T: Number>(&self) -> Result<Vec<T>> {
        let describe = |arguments: &mut Arguments| {
            arguments.add_array(self);
            arguments.add(Aspect::Types, T::DTYPE);
        };
        self.devices().check_call("to_vec", describe).await?;
        self.to_vec_agreed().await
    }

    /// [`to_vec`](Self::to_vec) within a call that the ranks have compared already.
    pub(crate) async fn to_vec_agreed<T: Number>(&self) -> Result<Vec<T>> {
        self.check_type::<T>()?;
        let mut values = with_room(self.len())?;
        self.read(true, &mut |bytes| values.extend_from_slice(bytemuck::cast_slice(bytes))).await?;
        Ok(values)
    }

    /// Writes one `.npy` file, whole or not at all. Rank 0 does that, at its own `path` and on the thread that polls it, and holds only a piece at a time.
    pub async fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        self.devices().check_call("save", |arguments| arguments.add_array(self)).await?;
        let devices = self.devices();
        let shape = self.shape().iter().map(|&len| len as u64).collect::<Vec<_>>();
        let file = (devices.first() == 0).then(|| ArrayWriter::create(path, &shape, self.dtype()));
        let mut file = devices.agree(file.transpose()).await?;
        // After a write has failed, so does `finish`.
        self.read(false, &mut |bytes| file.iter_mut().for_each(|file| _ = file.write(bytes))).await?;
        devices.agree(file.map_or(Ok(()), ArrayWriter::finish)).await
    }

    /// The rows that this process's shards have, in C order. Nothing moves between ranks, and it is no collective.
    pub async fn own_rows<T: Number>(&self) -> Result<Vec<T>> {
        self.check_type::<T>()?;
        let devices = self.devices();
        let owners = if self.0.layout == Layout::Copied { 1 } else { devices.own().len() };
        let mut values = Vec::new();
        for own in 0..owners {
            let part = self.alone(own, 0..self.elements(devices.first() + own).len());
            values.append(&mut part.to_vec_agreed().await?);
        }
        Ok(values)
    }

    /// All its elements on every rank, within a call that the ranks have compared already.
    pub(crate) async fn to_scalars(&self) -> Result<Vec<Scalar>> {
        if self.devices().is_recording() {
            let cause = "a step that needs values on the host cannot be recorded, such as indexing by an array, or a sort across shards";
            return Err(Error::Unsupported(cause.into()));
        }
        let dtype = self.dtype();
        let mut values = Vec::new();
        self.read(true, &mut |bytes| {
            values.extend(bytes.chunks(dtype.size()).map(|bits| Scalar::from_bits(bits, dtype)))
        })
        .await?;
        Ok(values)
    }

    /// Its least and its greatest element, likewise.
    pub(crate) async fn extremes(&self) -> Result<[Scalar; 2]> {
        let both = stack([min(self), max(self)], 0).eval_agreed().await?.to_scalars().await?;
        Ok([both[0], both[1]])
    }

    pub(super) fn check_type<T: Number>(&self) -> Result<()> {
        let dtype = self.dtype();
        ensure!(
            dtype == T::DTYPE || (dtype, T::DTYPE) == (DType::Bool, DType::U8),
            "an array of {dtype} cannot be read as {}: cast it first",
            T::DTYPE
        );
        Ok(())
    }

    /// Hands all the bytes to `take` in order, on every rank or only on the first. Copies may differ in rounding, so only one is read.
    fn read<'f>(
        &'f self,
        is_for_all: bool,
        take: &'f mut (dyn FnMut(&[u8]) + Send),
    ) -> BoxFuture<'f, Result<()>> {
        async move {
            let devices = self.devices();
            let size = self.dtype().size();
            let givers = if self.0.layout == Layout::Copied { 1 } else { devices.shards() };
            let most = devices.piece_bytes();
            let Some(comm) = devices.comm() else {
                for (giver, (shard, part)) in devices.own().iter().zip(&self.0.parts).enumerate().take(givers)
                {
                    let tiles: Vec<_> = Tile::run(0..self.elements(giver).len() * size)
                        .pieces(most)
                        .map(|tile| (part, tile))
                        .collect();
                    let mut reader = Reader::new(shard, 2, &tiles)?;
                    for (_, tile) in tiles {
                        let download = shard.queue.download(reader.next(part, tile).await?.view()?)?;
                        shard.downloaded.add(tile.bytes());
                        take(&download.await?);
                    }
                }
                return Ok(());
            };
            let shard = &devices.own()[0];
            for window in runs(self.len(), most / size) {
                let wants = |taker| if is_for_all || taker == 0 { window.clone() } else { 0..0 };
                let route = |giver, taker| {
                    overlap(self.elements(giver), wants(taker), size).filter(|_| giver < givers)
                };
                let all = Tile::run(0..wants(comm.rank()).len() * size);
                let part = devices
                    .exchange_into(&self.0.parts, vec![Writer::on_device(shard, all.len).await?], &route)
                    .await?;
                shard.downloaded.add(all.len);
                take(&shard.queue.download(part[0].view(all)?)?.await?);
            }
            Ok(())
        }
        .boxed()
    }
}
