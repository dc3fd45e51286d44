//! Writes all ranks' labels as one `.npy` file of `int64`, whole or not at all, in little memory.
//!
//! Rank 0 writes its own as they come. The others keep theirs in temporary files, and then send them in turn.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use wakeline_core::{Error, Result};
use wakeline_formats::NpyWriter;

use crate::frame::Rows;

/// The labels in one write, or one message.
const PIECE: usize = 1 << 14;

pub(crate) enum LabelFile {
    Writer(NpyWriter<i64>),
    Spool(File),
}

fn spool_error(error: io::Error) -> Error {
    Error::Data(format!("cannot keep the labels in {}: {error}", std::env::temp_dir().display()))
}

impl LabelFile {
    /// A collective, which fails before any work is done if the file cannot be written.
    pub(crate) async fn create(rows: Rows<'_>, path: &Path) -> Result<Self> {
        let file = match rows.ranks.rank {
            0 => NpyWriter::create(path, &[rows.all]).map(Self::Writer).map_err(Error::data),
            _ => tempfile::tempfile().map(Self::Spool).map_err(spool_error),
        };
        rows.ranks.agree(file.as_ref().map(drop).map_err(Error::clone)).await.and(file)
    }

    pub(crate) fn append(&mut self, labels: &[u32]) -> Result<()> {
        match self {
            Self::Spool(file) => file.write_all(bytemuck::cast_slice(labels)).map_err(spool_error),
            Self::Writer(writer) => labels.chunks(PIECE).try_for_each(|labels| {
                writer.write(&labels.iter().copied().map(i64::from).collect::<Vec<_>>()).map_err(Error::data)
            }),
        }
    }

    /// A collective.
    pub(crate) async fn finish(mut self, rows: Rows<'_>) -> Result<()> {
        let ranks = rows.ranks;
        let queue = &rows.ranks.queue;
        if let Self::Spool(file) = &mut self {
            file.rewind().map_err(spool_error)?;
        }
        for (rank, count) in ranks.gather(rows.points.rows()).await?.into_iter().enumerate().skip(1) {
            let comm = ranks.comm().expect("there are other ranks");
            for len in (0..count).step_by(PIECE).map(|start| PIECE.min((count - start) as usize)) {
                if let Self::Writer(_) = self {
                    let mut piece = comm.device().alloc(len)?;
                    comm.receive(rank, 0, &mut piece)?;
                    self.append(&queue.download(&piece)?.await?)?;
                } else if let (Self::Spool(file), true) = (&mut self, rank == ranks.rank) {
                    let mut piece = vec![0u32; len];
                    file.read_exact(bytemuck::cast_slice_mut(&mut piece)).map_err(spool_error)?;
                    comm.send(0, 0, &queue.upload_new(piece)?)?.await?;
                }
            }
        }
        ranks
            .agree(if let Self::Writer(writer) = self {
                writer.finish().map_err(Error::data)
            } else {
                Ok(())
            })
            .await
    }
}
