//! Turns a launch into dispatches.

use std::collections::HashMap;
use std::num::NonZeroU64;

use parking_lot::Mutex;
use wakeline_core::{Error, Result};
use wgpu::{BindGroup, BindGroupEntry, BindingResource, Buffer};

use crate::batch::Command;
use crate::compiler::{Kernel, Pipeline};
use crate::context::{Context, Gpu, USAGES, refused};
use crate::interface::{Dispatch, FIRST_BUFFER_BINDING, FIRST_PARAMETER_WORD, Slot, Variant};

/// A program whose launches have ever new buffers must not fill the memory with their bind groups.
const MAX_BIND_GROUPS: usize = 4096;

#[derive(Clone, Copy)]
pub(crate) enum Argument<'a> {
    /// With the byte offset of the view.
    Buffer(&'a Buffer, usize),
    /// A view of no elements.
    Empty,
    Value(&'a [u8]),
}

/// The bind groups of earlier launches, since making one takes longer than all the rest of a launch.
pub(crate) struct BindGroups {
    /// By pipeline and buffers.
    known: Mutex<HashMap<(u64, Vec<Buffer>), BindGroup>>,
    /// What is bound for an empty input, and for an empty output.
    stand_ins: [Buffer; 2],
}

impl BindGroups {
    pub(crate) fn new(gpu: &Gpu) -> Result<Self> {
        let stand_in = || gpu.buffer(16, USAGES).map_err(refused);
        Ok(Self { known: Mutex::default(), stand_ins: [stand_in()?, stand_in()?] })
    }

    /// Lets go of a buffer, so that its memory can be freed.
    pub(crate) fn forget(&self, buffer: &Buffer) {
        self.known.lock().retain(|(_, buffers), _| !buffers.contains(buffer));
    }

    fn get(
        &self,
        gpu: &Gpu,
        pipeline: &Pipeline,
        parameter_bytes: usize,
        buffers: Vec<Buffer>,
    ) -> Result<BindGroup> {
        let key = (pipeline.id, buffers);
        let mut known = self.known.lock();
        if let Some(group) = known.get(&key) {
            return Ok(group.clone());
        }
        let block = wgpu::BufferBinding {
            buffer: &gpu.parameters,
            offset: 0,
            size: NonZeroU64::new(parameter_bytes as u64),
        };
        let mut entries = vec![BindGroupEntry { binding: 0, resource: BindingResource::Buffer(block) }];
        entries.extend(
            gpu.is_llvmpipe.then(|| BindGroupEntry { binding: 1, resource: gpu.alarm.as_entire_binding() }),
        );
        for (binding, buffer) in (FIRST_BUFFER_BINDING..).zip(&key.1) {
            entries.push(BindGroupEntry { binding, resource: buffer.as_entire_binding() });
        }
        let descriptor =
            wgpu::BindGroupDescriptor { label: None, layout: &pipeline.layout, entries: &entries };
        let group = gpu.checked(|| gpu.device.create_bind_group(&descriptor)).map_err(refused)?;
        if known.len() == MAX_BIND_GROUPS {
            known.clear();
        }
        known.insert(key, group.clone());
        Ok(group)
    }
}

impl Context {
    pub(crate) fn launch(
        &self,
        kernel: &Kernel,
        groups: [u32; 3],
        group_size: [u32; 3],
        arguments: &[Argument<'_>],
    ) -> Result<()> {
        let interface = &kernel.shader.interface;
        let mismatch = || Error::Kernel {
            kernel: kernel.name.clone(),
            reason: "its arguments differ from its parameters".into(),
        };
        if arguments.len() != interface.0.len() {
            return Err(mismatch());
        }
        let mut block = Vec::with_capacity(interface.parameter_bytes());
        block.resize(4 * FIRST_PARAMETER_WORD, 0);
        let mut buffers = Vec::new();
        for (slot, argument) in interface.0.iter().zip(arguments) {
            match (slot, *argument) {
                (Slot::Value { bytes }, Argument::Value(value)) if value.len() == *bytes => {
                    block.extend(value)
                }
                (Slot::Buffer { .. }, Argument::Buffer(buffer, offset)) => {
                    buffers.push(buffer.clone());
                    block.extend((offset as u32).to_ne_bytes());
                }
                (Slot::Buffer { is_written, .. }, Argument::Empty) => {
                    buffers.push(self.bind_groups.stand_ins[usize::from(*is_written)].clone());
                    block.extend([0; 4]);
                }
                _ => return Err(mismatch()),
            }
            block.resize(block.len().next_multiple_of(4), 0);
        }
        block.resize(interface.parameter_bytes(), 0);

        let is_output = |buffer| {
            buffers.iter().zip(interface.writes()).any(|(other, is_written)| is_written && other == buffer)
        };
        let is_aliased = buffers
            .iter()
            .zip(interface.writes())
            .any(|(buffer, is_written)| !is_written && is_output(buffer));
        let pipeline = kernel.pipeline(&self.gpu, Variant { group_size, is_aliased })?;
        let bind_group = self.bind_groups.get(&self.gpu, &pipeline, block.len(), buffers)?;
        for dispatch in Dispatch::cover(groups, self.gpu.limits.max_compute_workgroups_per_dimension) {
            block[..4 * FIRST_PARAMETER_WORD]
                .copy_from_slice(dispatch.header(groups).map(u32::to_ne_bytes).as_flattened());
            self.stream.push(&block, |parameters| Command::Dispatch {
                pipeline: pipeline.clone(),
                bind_group: bind_group.clone(),
                parameters,
                groups: dispatch.groups,
            })?;
        }
        Ok(())
    }
}
