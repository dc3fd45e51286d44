//! Arithmetic on a method's scalars, by one work-item.

use std::ops::{Index, IndexMut};

use wakeline_core::{Buffer, Device, HostFn, Kernel, LoadedKernel, Queue, Result, View, args};

use super::State;
use crate::reducer::grid;

/// Defines a function that gives a [`StepDefinition`].
///
/// The body sees the [`State`] by the first name, and the totals of the last sweep by the `sums`. It may also have an `array` of
/// `f64`, and `indices` into that. Every `let` is an `f64`.
macro_rules! step {
    ($(
        $(#[$doc:meta])*
        $name:ident($state:ident): $(sums($($sum:ident),*))? $(array($array:ident) indices($($index:ident),*))? { $($body:tt)* }
    )*) => {$(
        $(#[$doc])*
        pub(crate) fn $name() -> $crate::fused::StepDefinition {
            #[allow(unused, clippy::assign_op_pattern, clippy::needless_late_init, reason = "the body is also C")]
            fn on_host(args: &mut wakeline_core::HostArgs<'_>) {
                use $crate::fused::words::*;
                let ($state, numbers, mut totals) = (&mut args.write::<State>()[0], args.write::<f64>(), args.read::<f64>().iter());
                $($(let $sum = *totals.next().expect("the host has one partial result for each sum");)*)?
                $(let mut $array = Numbers(numbers); $(let mut $index: u64;)*)?
                if $state.status == RUNNING {
                    $($body)*
                }
            }
            $crate::fused::StepDefinition {
                name: stringify!($name),
                state: stringify!($state),
                sums: &[$($(stringify!($sum)),*)?],
                locals: concat!($("GLOBAL f64* ", stringify!($array = numbers; $(u64 $index;)*))?),
                body: stringify!($($body)*),
                on_host,
            }
        }
    )*};
}
pub(crate) use step;

/// An array that a body indexes as C does.
pub(crate) struct Numbers<'a>(pub(crate) &'a mut [f64]);

impl Index<u64> for Numbers<'_> {
    type Output = f64;

    fn index(&self, index: u64) -> &f64 {
        &self.0[index as usize]
    }
}

impl IndexMut<u64> for Numbers<'_> {
    fn index_mut(&mut self, index: u64) -> &mut f64 {
        &mut self.0[index as usize]
    }
}

pub(crate) struct StepDefinition {
    pub(crate) name: &'static str,
    pub(crate) state: &'static str,
    pub(crate) sums: &'static [&'static str],
    pub(crate) locals: &'static str,
    pub(crate) body: &'static str,
    pub(crate) on_host: HostFn,
}

impl StepDefinition {
    pub(crate) fn kernel(&self) -> Kernel {
        let sums: String = self
            .sums
            .iter()
            .enumerate()
            .map(|(index, name)| format!("const f64 {name} = sums[{index}]; "))
            .collect();
        let source = include_str!("kernels/step.cl").replace("STATE", self.state);
        let kernel = Kernel::new(self.name, super::source(&source), self.on_host)
            .define("NAME", self.name)
            .define("SUMS", self.sums.len());
        kernel
            .define("NAMES", (sums + self.locals).replace('\n', " "))
            .define("BODY", self.body.replace('\n', " "))
    }

    pub(crate) async fn load(self, device: &Device) -> Result<Step> {
        Ok(Step {
            kernel: device.load(&self.kernel()).await?,
            sums: self.sums.len(),
            has_array: !self.locals.is_empty(),
        })
    }
}

#[derive(Debug)]
pub(crate) struct Step {
    kernel: LoadedKernel,
    pub(crate) sums: usize,
    pub(crate) has_array: bool,
}

impl Step {
    /// Submits it. Each of its sums has an equal run of `partials`.
    ///
    /// # Safety
    ///
    /// `state` has one element, and the body stays within `array`.
    pub(crate) unsafe fn run(
        &self,
        queue: &Queue,
        state: &mut Buffer<State>,
        array: &mut Buffer<f64>,
        partials: View<'_, f64>,
    ) -> Result<()> {
        let len = partials.len().checked_div(self.sums).unwrap_or(0) as u32;
        // SAFETY: the arguments match `step.cl`, and the caller vouches for the rest.
        unsafe { queue.launch(&self.kernel, grid(1), args![state, array, partials, len]) }.map(drop)
    }
}
