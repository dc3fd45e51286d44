//! Small launches in a row, each of which reads what the last one wrote.

use wakeline::Device;
use wakeline::lang::*;
use wakeline::wgpu::wgpu;

use crate::{Result, time};

const LEN: usize = 256;
const LAUNCHES: u32 = 20_480;
const SHADER: &str = "
    @group(0) @binding(0) var<storage, read_write> x: array<u32>;

    @compute @workgroup_size(256)
    fn main(@builtin(global_invocation_id) id: vec3<u32>) {
        x[id.x] += id.x;
    }";

#[kernel]
fn add_index(item: Item, #[each] x: &mut u32) {
    *x += item.index() as u32;
}

/// wgpu's own time is its best of several sizes of submission, each one pass with one pipeline and one bind group.
pub(crate) async fn race(device: &Device) -> Result<()> {
    let queue = device.queue()?;
    let kernel = add_index::load(device).await?;
    let mut x = queue.alloc(LEN)?;
    let launch = async |calls| {
        for _ in 0..calls {
            kernel.launch(&queue, &mut x)?;
        }
        queue.event()?.await
    };
    let ours = time(LAUNCHES, launch).await?;

    let (raw, raw_queue) = wakeline::wgpu::device_and_queue(device)?;
    let pipeline = raw.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &raw.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(SHADER.into()),
        }),
        entry_point: None,
        compilation_options: wgpu::PipelineCompilationOptions::default(),
        cache: None,
    });
    let mut theirs = f64::INFINITY;
    for batch in [64, 256, 1024, 4096] {
        let descriptor = wgpu::BufferDescriptor {
            label: None,
            size: 4 * LEN as u64,
            usage: wakeline::wgpu::USAGES,
            mapped_at_creation: false,
        };
        let y = raw.create_buffer(&descriptor);
        let bindings = raw.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &[wgpu::BindGroupEntry { binding: 0, resource: y.as_entire_binding() }],
        });
        let dispatch = async |calls| {
            for _ in 0..calls / batch {
                let mut encoder = raw.create_command_encoder(&wgpu::CommandEncoderDescriptor::default());
                let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default());
                pass.set_pipeline(&pipeline);
                pass.set_bind_group(0, &bindings, &[]);
                (0..batch).for_each(|_| pass.dispatch_workgroups(1, 1, 1));
                drop(pass);
                raw_queue.submit([encoder.finish()]);
            }
            raw.poll(wgpu::PollType::wait_indefinitely()).expect("the device works");
            Ok(())
        };
        theirs = theirs.min(time(LAUNCHES, dispatch).await?);
        // SAFETY: the buffer is the device's, and wgpu's work on it has ended.
        let y = unsafe { wakeline::wgpu::adopt_buffer::<u32>(&queue, &y) }?;
        assert_eq!(*queue.download(&y)?.await?, *queue.download(&x)?.await?);
    }
    println!(
        "\nA launch in a row takes {:.2} µs, and {:.2} µs through wgpu alone: {:.2}×.",
        1e6 * ours,
        1e6 * theirs,
        ours / theirs
    );
    Ok(())
}
