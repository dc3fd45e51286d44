//! A pass over vectors, element by element, which may also sum.

use std::fmt::Write;

use wakeline_core::{Arg, Buffer, Device, HostFn, Kernel, LoadedKernel, Queue, Result, View, ViewMut};

use super::State;
use crate::reducer::{self, GROUP, grid};
use crate::scalar::Precision;
use crate::{Scalar, ensure};

/// The elements of each vector that a work-item has in flight.
const STEPS: usize = 4;
/// The most sums of one sweep.
pub(crate) const SUMS: usize = 3;

/// Defines a function that gives a [`Definition`].
///
/// The body sees one element of each vector, by the names in `reads`, `writes` and `updates`. `scalars` are fields of the
/// [`State`], and `values` come from the host. All those have the vectors' type. The `sums` are `f64`.
macro_rules! sweep {
    ($(
        $(#[$doc:meta])*
        $name:ident: reads($($input:ident),*) writes($($fresh:ident),*) updates($($kept:ident),*)
            $(scalars($($scalar:ident),*))? $(values($($value:ident),*))? $(sums($($sum:ident),*))? { $($body:tt)* }
    )*) => {$(
        $(#[$doc])*
        pub(crate) fn $name() -> $crate::fused::Definition<{ <[&str]>::len(&[$(stringify!($input)),*]) }, { <[&str]>::len(&[$(stringify!($fresh),)* $(stringify!($kept)),*]) }> {
            #[allow(unused, clippy::assign_op_pattern, reason = "the body is also C")]
            fn on_host<T: $crate::Scalar>(args: &mut wakeline_core::HostArgs<'_>) {
                use $crate::fused::words::*;
                let (state, values, pass) = Pass::<T, _, _, _>::take(args);
                $($(let $scalar = T::from_f64(state.$scalar);)*)?
                let [$($($value,)*)? ..] = values;
                pass.run(|[$($input),*], [$(mut $fresh,)* $(mut $kept),*], [$($(mut $sum),*)?]| {
                    $($body)*
                    ([$($fresh,)* $($kept),*], [$($($sum),*)?])
                });
            }
            $crate::fused::Definition {
                name: stringify!($name),
                inputs: [$(stringify!($input)),*],
                outputs: [$((stringify!($fresh), false),)* $((stringify!($kept), true)),*],
                scalars: &[$($(stringify!($scalar)),*)?],
                values: &[$($(stringify!($value)),*)?],
                sums: &[$($(stringify!($sum)),*)?],
                body: stringify!($($body)*),
                hosts: [on_host::<f32>, on_host::<f64>],
            }
        }
    )*};
}
pub(crate) use sweep;

pub(crate) struct Definition<const I: usize, const O: usize> {
    pub(crate) name: &'static str,
    pub(crate) inputs: [&'static str; I],
    /// With whether each is also read.
    pub(crate) outputs: [(&'static str, bool); O],
    pub(crate) scalars: &'static [&'static str],
    pub(crate) values: &'static [&'static str],
    pub(crate) sums: &'static [&'static str],
    pub(crate) body: &'static str,
    pub(crate) hosts: [HostFn; 2],
}

impl<const I: usize, const O: usize> Definition<I, O> {
    pub(crate) fn kernel(&self, precision: Precision) -> Kernel {
        /// A line for each name, in which that stands for `@` and its position for `#`.
        fn each<'a>(names: impl IntoIterator<Item = &'a &'static str>, line: &str) -> String {
            names.into_iter().enumerate().fold(String::new(), |mut text, (index, name)| {
                let _ = write!(text, "{}", line.replace('#', &index.to_string()).replace('@', name));
                text
            })
        }
        let Self { name, inputs, scalars, values, sums, body, .. } = self;
        let (outputs, kept) = (
            self.outputs.map(|output| output.0),
            self.outputs.iter().filter(|output| output.1).map(|output| &output.0),
        );
        let parts = [
            ("NAME", name.to_string()),
            ("VECTORS", each(inputs, "IN(real, all_@), ") + &each(&outputs, "OUT(real, all_@), ")),
            ("DECLARE", each(inputs.iter().chain(&outputs), "BIND(all_@); real own_@[STEPS] = {0}; ")),
            (
                "CONSTANTS",
                each(*scalars, "const real @ = state->@; ") + &each(*values, "const real @ = value_#; "),
            ),
            (
                "LOAD",
                each(inputs, "own_@[step] = given >> # & 1 ? all_@[at] : 1; ")
                    + &each(kept, "own_@[step] = all_@[at]; "),
            ),
            (
                "NAMES",
                each(inputs.iter().chain(&outputs), "real @ = own_@[step]; ")
                    + &each(*sums, "f64 @ = sums[#]; "),
            ),
            ("BODY", body.replace('\n', " ")),
            ("STORE", each(&outputs, "all_@[at] = @; ") + &each(*sums, "sums[#] = @; ")),
            ("SUMS", sums.len().to_string()),
            ("STEPS", STEPS.to_string()),
        ];
        let kernel = precision.kernel(name, super::source(include_str!("kernels/sweep.cl")), self.hosts);
        parts.iter().fold(kernel, |kernel, (name, text)| kernel.define(name, text))
    }

    pub(crate) async fn load<T: Scalar>(self, device: &Device) -> Result<Sweep<I, O>> {
        let kernel = device.load(&self.kernel(Precision::of::<T>())).await?;
        Ok(Sweep {
            kernel,
            precision: Precision::of::<T>(),
            is_read: self.outputs.map(|output| output.1),
            sums: self.sums.len(),
        })
    }
}

/// A loaded sweep with this many inputs and outputs.
#[derive(Debug)]
pub(crate) struct Sweep<const I: usize, const O: usize> {
    kernel: LoadedKernel,
    precision: Precision,
    is_read: [bool; O],
    sums: usize,
}

/// Launches sweeps over vectors of one length.
#[derive(Debug)]
pub(crate) struct Sweeper {
    len: usize,
    pub(crate) groups: usize,
    pub(crate) state: Buffer<State>,
    /// For each sum of the last sweep that had any, one from each group.
    pub(crate) partials: Buffer<f64>,
    no_partials: Buffer<f64>,
    /// Whether the state can stop, so that a sweep may write nothing.
    can_stop: bool,
}

impl Sweeper {
    pub(crate) fn new(device: &Device, len: usize, can_stop: bool) -> Result<Self> {
        reducer::check_fp64(device)?;
        let groups = reducer::groups(device, len, GROUP * STEPS);
        Ok(Self {
            len,
            groups,
            state: device.alloc(1)?,
            partials: device.alloc(SUMS * groups)?,
            no_partials: device.alloc(0)?,
            can_stop,
        })
    }

    /// Submits a sweep. An input that is empty counts as all ones.
    pub(crate) fn run<T: Scalar, const I: usize, const O: usize>(
        &mut self,
        queue: &Queue,
        sweep: &Sweep<I, O>,
        inputs: [View<'_, T>; I],
        outputs: [ViewMut<'_, T>; O],
        values: [f64; 2],
    ) -> Result<()> {
        assert_eq!(sweep.precision, Precision::of::<T>());
        let len = self.len;
        for found in
            inputs.iter().map(View::len).filter(|&found| found > 0).chain(outputs.iter().map(ViewMut::len))
        {
            ensure!(found == len, "a vector has {found} elements, but this rank owns {len} rows");
        }
        let given = inputs.iter().rev().fold(0, |bits, input| 2 * bits + u32::from(!input.is_empty()));
        let partials = if sweep.sums > 0 { &mut self.partials } else { &mut self.no_partials };
        let mut args = vec![Arg::from(&self.state), values[0].into(), values[1].into(), partials.into()];
        args.extend(inputs.map(Arg::from));
        args.extend(outputs.into_iter().zip(sweep.is_read).map(|(output, is_read)| {
            match is_read || self.can_stop {
                true => output.into(),
                false => Arg::overwrite(output),
            }
        }));
        args.extend([Arg::from(len as u64), given.into()]);
        // SAFETY: the source was made for these arguments, the lengths have been checked, and each element has one work-item.
        unsafe { queue.launch_slice(&sweep.kernel, grid(self.groups), &args) }.map(drop)
    }
}
