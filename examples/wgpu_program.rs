//! A program that uses wgpu itself, and shares one buffer with Wakeline. Its own shader moves some particles, and Wakeline sorts them in place.
//!
//! `cargo run --example wgpu_program --features wgpu`

use std::error::Error;

use wakeline::args;
use wakeline::wgpu::wgpu;
use wakeline_algorithms::{Sort, SortOrder};
use wgpu::util::DeviceExt;

const PARTICLES: u32 = 64 * 100;
const SHADER: &str = "
    @group(0) @binding(0) var<storage, read_write> depths: array<u32>;

    @compute @workgroup_size(64)
    fn main(@builtin(global_invocation_id) id: vec3<u32>) {
        depths[id.x] = (depths[id.x] + 7919u * id.x) % 10007u;
    }";

/// What the program has already.
#[derive(Clone)]
struct Scene {
    device: wgpu::Device,
    queue: wgpu::Queue,
    depths: wgpu::Buffer,
    pipeline: wgpu::ComputePipeline,
}

impl Scene {
    async fn new() -> Result<Self, Box<dyn Error>> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
        let adapter = instance.request_adapter(&wgpu::RequestAdapterOptions::default()).await?;
        let wishes = wgpu::DeviceDescriptor {
            required_features: adapter.features() & wakeline::wgpu::FEATURES,
            required_limits: adapter.limits(),
            ..wgpu::DeviceDescriptor::default()
        };
        let (device, queue) = adapter.request_device(&wishes).await?;
        let depths = device.create_buffer_init(&wgpu::util::BufferInitDescriptor {
            label: None,
            contents: bytemuck::cast_slice(&Vec::from_iter(0..PARTICLES)),
            usage: wgpu::BufferUsages::VERTEX | wakeline::wgpu::USAGES,
        });
        let source = wgpu::ShaderSource::Wgsl(SHADER.into());
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions::default(),
            cache: None,
        });
        Ok(Self { device, queue, depths, pipeline })
    }

    fn move_particles(&self) {
        let bindings = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &self.pipeline.get_bind_group_layout(0),
            entries: &[wgpu::BindGroupEntry { binding: 0, resource: self.depths.as_entire_binding() }],
        });
        let mut encoder = self.device.create_command_encoder(&wgpu::CommandEncoderDescriptor::default());
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default());
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &bindings, &[]);
        pass.dispatch_workgroups(PARTICLES / 64, 1, 1);
        drop(pass);
        self.queue.submit([encoder.finish()]);
    }
}

async fn run() -> Result<(), Box<dyn Error>> {
    let scene = Scene::new().await?;

    // Wakeline joins it, and copies nothing.
    let device = wakeline::wgpu::adopt(&scene.device, &scene.queue)?;
    let queue = device.queue()?;
    // SAFETY: the buffer is this device's, and from here on the program uses it only in native operations.
    let mut depths = unsafe { wakeline::wgpu::adopt_buffer::<u32>(&queue, &scene.depths) }?;
    let mut sort = Sort::load(&device, SortOrder::Ascending).await?;

    let mut expected = Vec::from_iter(0..PARTICLES);
    for _frame in 0..3 {
        let scene = scene.clone();
        let move_particles = move |_, _| {
            scene.move_particles();
            Ok(())
        };
        // SAFETY: the closure submits to the device's queue, and touches only the buffer that is named.
        unsafe { queue.native("move", args![&mut depths], move_particles) }?;
        sort.keys(&queue, &mut depths)?;

        expected = expected.iter().zip(0..).map(|(depth, id)| (depth + 7919 * id) % 10007).collect();
        expected.sort_unstable();
    }
    assert_eq!(*queue.download(&depths)?.await?, *expected);
    println!("Three frames are moved and sorted on {}.", device.info().name);
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    pollster::block_on(run())
}

#[test]
fn it_runs_on_an_adapter() {
    match wakeline::wgpu::devices() {
        Ok(_) => wakeline_tests::within_deadline(main).unwrap(),
        Err(why) => wakeline_tests::skip("wgpu", why),
    }
}
