//! The commands of one submission.

use std::ops::Range;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use wakeline_core::{Error, Result};
use wgpu::{Buffer, BufferAsyncError, CommandEncoder, MapMode};

use crate::compiler::Pipeline;
use crate::context::Gpu;
use crate::staging::StagingPool;

pub(crate) const MAX_STAMPS: usize = 256;
/// A poll holds a lock that a program needs to destroy a buffer of its own.
const LONGEST_POLL: Duration = Duration::from_millis(5);
const LOST: &str = "the device is lost";

pub(crate) enum Command {
    /// `parameters` is where its uniform block starts.
    Dispatch {
        pipeline: Arc<Pipeline>,
        bind_group: wgpu::BindGroup,
        parameters: u32,
        groups: [u32; 3],
    },
    /// The buffers differ, and all numbers are multiples of 4, as in the next.
    Copy {
        from: (Buffer, usize),
        to: (Buffer, usize),
        bytes: usize,
    },
    Clear {
        buffer: Buffer,
        range: Range<usize>,
    },
    Stamp(Arc<OnceLock<u64>>),
}

/// Takes the bytes of a download.
pub(crate) type Delivery = Box<dyn FnOnce(&[u8]) + Send>;

/// A staging buffer that a batch uses. It is mapped again when that has ended.
pub(crate) struct Staged {
    pub(crate) buffer: Buffer,
    /// For a download, its length and what takes it.
    pub(crate) delivery: Option<(usize, Delivery)>,
}

impl Staged {
    fn mode(&self) -> MapMode {
        if self.delivery.is_some() { MapMode::Read } else { MapMode::Write }
    }
}

/// The queries of a batch, and the buffer that they are resolved into.
pub(crate) struct Clock {
    pub(crate) queries: wgpu::QuerySet,
    pub(crate) ticks: Buffer,
}

#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) commands: Vec<Command>,
    pub(crate) parameters: Vec<u8>,
    pub(crate) staged: Vec<Staged>,
}

/// A batch that the device has.
pub(crate) struct Submitted {
    index: wgpu::SubmissionIndex,
    staged: Vec<Staged>,
    /// Gets wgpu's answer for each of those.
    mappings: Receiver<Result<(), BufferAsyncError>>,
    is_alarmed: Arc<OnceLock<bool>>,
}

fn fault(cause: impl std::fmt::Display) -> Error {
    Error::DeviceFault(format!("wgpu: {cause}"))
}

impl Batch {
    /// It ends with a download, whose callback says when all has ended or that the device is lost.
    pub(crate) fn submit(
        mut self,
        gpu: &Gpu,
        pool: &StagingPool,
        clock: Option<&Clock>,
    ) -> Result<Submitted> {
        let is_alarmed = Arc::new(OnceLock::new());
        let (sender, mappings) = channel();
        let index = gpu.checked(|| {
            let mut encoder = gpu.device.create_command_encoder(&wgpu::CommandEncoderDescriptor::default());
            let stamps = encode(&self.commands, &mut encoder, clock);
            let mut download =
                |encoder: &mut CommandEncoder, from: &Buffer, bytes: usize, delivery: Delivery| {
                    let buffer = pool.take(gpu, MapMode::Read, bytes)?;
                    encoder.copy_buffer_to_buffer(from, 0, &buffer, 0, bytes as u64);
                    self.staged.push(Staged { buffer, delivery: Some((bytes, delivery)) });
                    Ok::<_, Error>(())
                };
            if let Some(clock) = clock.filter(|_| !stamps.is_empty()) {
                encoder.resolve_query_set(&clock.queries, 0..stamps.len() as u32, &clock.ticks, 0);
                download(
                    &mut encoder,
                    &clock.ticks,
                    8 * stamps.len(),
                    Box::new(move |bytes| {
                        for (stamp, &ticks) in stamps.iter().zip(bytes.as_chunks().0) {
                            stamp.get_or_init(|| u64::from_ne_bytes(ticks));
                        }
                    }),
                )?;
            }
            let alarm = is_alarmed.clone();
            download(&mut encoder, &gpu.alarm, 4, Box::new(move |bytes| _ = alarm.set(bytes != [0; 4])))?;

            for staged in &self.staged {
                let sender = sender.clone();
                encoder.map_buffer_on_submit(&staged.buffer, staged.mode(), .., move |outcome| {
                    _ = sender.send(outcome)
                });
            }
            if !self.parameters.is_empty() {
                gpu.queue.write_buffer(&gpu.parameters, 0, &self.parameters);
            }
            gpu.queue.submit([encoder.finish()]).ok_or_else(|| fault(LOST))
        });
        Ok(Submitted { index: index.map_err(fault)??, staged: self.staged, mappings, is_alarmed })
    }
}

/// Returns the stamps, in the order of their queries.
fn encode(
    commands: &[Command],
    encoder: &mut CommandEncoder,
    clock: Option<&Clock>,
) -> Vec<Arc<OnceLock<u64>>> {
    let is_dispatch = |command: &Command| matches!(command, Command::Dispatch { .. });
    let mut stamps = Vec::new();
    for run in commands.chunk_by(|one, next| is_dispatch(one) && is_dispatch(next)) {
        match &run[0] {
            Command::Dispatch { .. } => {
                let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default());
                for command in run {
                    if let Command::Dispatch { pipeline, bind_group, parameters, groups: [x, y, z] } = command
                    {
                        pass.set_pipeline(&pipeline.raw);
                        pass.set_bind_group(0, bind_group, &[*parameters]);
                        pass.dispatch_workgroups(*x, *y, *z);
                    }
                }
            }
            Command::Copy { from, to, bytes } => {
                encoder.copy_buffer_to_buffer(&from.0, from.1 as u64, &to.0, to.1 as u64, *bytes as u64)
            }
            Command::Clear { buffer, range } => {
                encoder.clear_buffer(buffer, range.start as u64, Some(range.len() as u64))
            }
            Command::Stamp(stamp) => {
                // Only the ends of a pass can be timed on every API.
                let timestamp_writes = clock.map(|clock| wgpu::ComputePassTimestampWrites {
                    query_set: &clock.queries,
                    beginning_of_pass_write_index: None,
                    end_of_pass_write_index: Some(stamps.len() as u32),
                });
                encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
                stamps.push(stamp.clone());
            }
        }
    }
    stamps
}

impl Submitted {
    /// Waits for its end, and delivers its downloads.
    pub(crate) fn finish(self, gpu: &Gpu, pool: &StagingPool) -> Result<()> {
        let mut waiting = self.staged.len();
        while waiting > 0 {
            // wgpu runs callbacks only within a poll or a submission, which may be another thread's.
            let wait = wgpu::PollType::Wait {
                submission_index: Some(self.index.clone()),
                timeout: Some(LONGEST_POLL),
            };
            match gpu.device.poll(wait) {
                Err(wgpu::PollError::Timeout) => continue,
                outcome => outcome.map_err(fault)?,
            };
            while waiting > 0 {
                match self.mappings.recv_timeout(Duration::from_millis(1)) {
                    Ok(Ok(())) => waiting -= 1,
                    Err(RecvTimeoutError::Timeout) => break,
                    Ok(Err(_)) | Err(RecvTimeoutError::Disconnected) => return Err(fault(LOST)),
                }
            }
        }
        for staged in self.staged {
            let mode = staged.mode();
            if let Some((bytes, deliver)) = staged.delivery {
                deliver(&staged.buffer.get_mapped_range(..bytes as u64).map_err(fault)?);
            }
            pool.give_back(mode, staged.buffer);
        }
        if self.is_alarmed.get() == Some(&true) {
            return Err(fault(crate::llvmpipe::CUT_SHORT));
        }
        Ok(())
    }
}
