//! From a program to pipelines.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use wakeline_core::ir::{Expr, ExprKind, Op, Program, Scalar, Statement};
use wakeline_core::{Error, Result};
use wakeline_emulation::{Subnormals, emulate};
use wgpu::{BindingType, BufferBindingType, Features};

use crate::arithmetic::Arithmetic;
use crate::context::{Context, Gpu, USAGES, refused};
use crate::interface::{FIRST_BUFFER_BINDING, Slot, Variant};
use crate::launch::Argument;
use crate::stream::PARAMETER_BYTES;
use crate::wgsl::Shader;

/// The size of the groups that most launches have.
const USUAL_GROUP_SIZE: u32 = 256;
/// How often nested loops may repeat a statement when they are unrolled.
const MAX_COPIES: u64 = 1024;
/// With this many kernels, a context forgets those that no device has.
const MAX_KEPT: usize = 1024;

pub(crate) struct Kernel {
    pub(crate) name: String,
    pub(crate) shader: Shader,
    pipelines: Mutex<Vec<(Variant, Arc<Outcome>)>>,
}

type Outcome = OnceLock<Result<Arc<Pipeline>>>;

pub(crate) struct Pipeline {
    /// No other has had it.
    pub(crate) id: u64,
    pub(crate) raw: wgpu::ComputePipeline,
    pub(crate) layout: wgpu::BindGroupLayout,
}

fn usual_variant(program: &Program, max_group_size: u32) -> Variant {
    Variant {
        group_size: [program.max_group_size.unwrap_or(USUAL_GROUP_SIZE).min(max_group_size), 1, 1],
        is_aliased: false,
    }
}

/// The WGSL of a program for a GPU with these features, in groups of the usual size.
///
/// It fails if the program needs 64-bit atomics that the device lacks.
pub fn source(program: &Program, features: Features) -> Result<String> {
    let arithmetic = Arithmetic { features, fuses: true, subnormals: Subnormals::Flushed };
    let shader = Shader::new(&emulate(program, &arithmetic)?, features, MAX_COPIES);
    Ok(shader.source(usual_variant(program, u32::MAX), false))
}

impl Kernel {
    pub(crate) fn new(name: &str, shader: Shader) -> Self {
        Self { name: name.into(), shader, pipelines: Mutex::default() }
    }

    /// Compiles a variant unless that has been done. It blocks.
    pub(crate) fn pipeline(&self, gpu: &Gpu, variant: Variant) -> Result<Arc<Pipeline>> {
        let mut pipelines = self.pipelines.lock();
        let at = pipelines.iter().position(|(known, _)| *known == variant).unwrap_or_else(|| {
            pipelines.push((variant, Arc::default()));
            pipelines.len() - 1
        });
        if let Some(compiled) = pipelines[at].1.get() {
            return compiled.clone();
        }
        // The other variants can be launched meanwhile.
        let outcome = pipelines[at].1.clone();
        drop(pipelines);
        let compile = || {
            let mut messages = Vec::new();
            let pipeline = gpu.checked(|| self.compile(gpu, variant, &mut messages));
            pipeline.map(Arc::new).map_err(|error| {
                let log = if messages.is_empty() { error.to_string() } else { messages.join("\n") };
                Error::Compile { kernel: self.name.clone(), log }
            })
        };
        outcome.get_or_init(compile).clone()
    }

    /// It adds what wgpu says about the source to `messages`.
    fn compile(&self, gpu: &Gpu, variant: Variant, messages: &mut Vec<String>) -> Pipeline {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let label = Some(self.name.as_str());
        let entry = |binding, ty| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: BindingType::Buffer {
                ty,
                has_dynamic_offset: ty == BufferBindingType::Uniform,
                min_binding_size: None,
            },
            count: None,
        };
        let mut entries = vec![entry(0, BufferBindingType::Uniform)];
        entries.extend(gpu.is_llvmpipe.then(|| entry(1, BufferBindingType::Storage { read_only: false })));
        for (binding, is_written) in (FIRST_BUFFER_BINDING..).zip(self.shader.interface.writes()) {
            entries.push(entry(
                binding,
                BufferBindingType::Storage { read_only: !is_written && !variant.is_aliased },
            ));
        }
        let layout = gpu
            .device
            .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
        let layouts =
            wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&layout)], immediate_size: 0 };

        let source = wgpu::ShaderSource::Wgsl(self.shader.source(variant, gpu.is_llvmpipe).into());
        // SAFETY: a program has its own checks of indices and divisors, or else whoever launches it vouches for it. A kernel that never
        // ends hangs any backend's device.
        let module = unsafe {
            gpu.device.create_shader_module_trusted(
                wgpu::ShaderModuleDescriptor { label, source },
                wgpu::ShaderRuntimeChecks::unchecked(),
            )
        };
        messages.extend(
            pollster::block_on(module.get_compilation_info()).messages.into_iter().map(|said| said.message),
        );
        let raw = gpu.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&gpu.device.create_pipeline_layout(&layouts)),
            module: &module,
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        Pipeline { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), raw, layout }
    }

    fn check_limits(&self, gpu: &Gpu) -> Result<()> {
        let interface = &self.shader.interface;
        let buffers = interface.writes().count();
        let max_buffers =
            gpu.limits.max_storage_buffers_per_shader_stage as usize - usize::from(gpu.is_llvmpipe);
        let max_bytes = PARAMETER_BYTES.min(gpu.limits.max_uniform_buffer_binding_size as usize);
        let shortfall = if buffers > max_buffers {
            format!("{buffers} buffers, with any for its checks, and this device's limit is {max_buffers}")
        } else if interface.parameter_bytes() > max_bytes {
            format!("{} bytes of values, and this device's limit is {max_bytes}", interface.parameter_bytes())
        } else {
            return Ok(());
        };
        Err(Error::Unsupported(format!("kernel `{}` takes {shortfall}", self.name)))
    }
}

/// The routines of the library functions have some too.
fn has_fused_product(program: &Program) -> bool {
    fn occurs(expr: &Expr) -> bool {
        matches!(expr.kind(), ExprKind::Op(op, _) if *op == Op::MulAdd || !op.is_exact())
            || expr.operands().into_iter().any(occurs)
    }
    let is_in = |statement: &Statement| statement.expressions().into_iter().any(occurs);
    program.body.iter().any(|statement| statement.any(&is_in))
}

impl Context {
    /// Compiles a program for its usual launch, or finds it compiled. It blocks.
    pub(crate) fn compile(&self, program: Arc<Program>) -> Result<Arc<Kernel>> {
        self.stream.check()?;
        if self.gpu.is_llvmpipe {
            crate::llvmpipe::check_depth(&program)?;
        }
        let variant = usual_variant(&program, self.gpu.limits.max_compute_invocations_per_workgroup);
        let known = self.kernels.lock().get(&program).cloned();
        let kernel = match known {
            Some(kernel) => kernel,
            None => {
                let arithmetic = Arithmetic {
                    features: self.gpu.device.features(),
                    fuses: has_fused_product(&program) && self.fuses()?,
                    subnormals: self.gpu.subnormals,
                };
                // lavapipe compiles long shaders slowly, and gains little by them.
                let max_copies = if self.gpu.is_llvmpipe { 4 } else { MAX_COPIES };
                let shader = Shader::new(&emulate(&program, &arithmetic)?, arithmetic.features, max_copies);
                let kernel = Arc::new(Kernel::new(&program.name, shader));
                let mut kernels = self.kernels.lock();
                if kernels.len() >= MAX_KEPT {
                    kernels.retain(|_, kernel| Arc::strong_count(kernel) > 1);
                }
                kernels.entry(program).or_insert(kernel).clone()
            }
        };
        kernel.check_limits(&self.gpu)?;
        kernel.pipeline(&self.gpu, variant)?;
        Ok(kernel)
    }

    /// Whether the device's `fma` rounds once, in each type that it has. It blocks.
    fn fuses(&self) -> Result<bool> {
        if let Some(&known) = self.fuses.get() {
            return Ok(known);
        }
        // The square of 1 + ε, less its rounded value, is ε² only if that is fused.
        let test = |ty: Scalar, epsilon: f64| {
            format!(
                "    {{ let x = {ty}(parameters[0].x + 1u) + {ty}({epsilon:e}); let y = {ty}(parameters[0].y + 1u) + {ty}({:e}); \
                     if fma(x, x, -y) == 0.0 {{ found[0] = 1u; }} }}\n",
                2.0 * epsilon
            )
        };
        let mut body = test(Scalar::F32, f32::EPSILON.into());
        if self.gpu.device.features().contains(Features::SHADER_F64) {
            body += &test(Scalar::F64, f64::EPSILON);
        }
        let slots = vec![Slot::Buffer {
            name: "found".into(),
            element: "u32".into(),
            is_written: true,
            is_coherent: false,
        }];
        let kernel = Kernel::new("fused_product", Shader::by_hand(slots, &body));
        let found = self.gpu.buffer(4, USAGES).map_err(refused)?;
        self.launch(&kernel, [1; 3], [1; 3], &[Argument::Buffer(&found, 0)])?;
        self.bind_groups.forget(&found);
        let (sender, receiver) = std::sync::mpsc::channel();
        self.stream.download(&found, 0..4, 0..0, Box::new(move |bytes| _ = sender.send(bytes == [0; 4])))?;
        pollster::block_on(self.stream.event(true))?;
        let fuses = receiver.try_recv().unwrap_or(false);
        Ok(*self.fuses.get_or_init(|| fuses))
    }
}
