//! The two kernels that Krylov methods and smoothers are made of.
//!
//! A method is a few passes over its vectors, each followed by some arithmetic on scalars. A [`Sweep`] is such a pass, and a
//! [`Step`] the arithmetic. Both are generic over a body, which a method writes as a helper. The scalars live in a [`State`] on the
//! device, and once its status says that the method has stopped, neither does anything.

mod state;
mod step;
mod sweep;
mod sweep_host;

pub(crate) use state::*;
pub(crate) use step::{Step, StepBody};
pub(crate) use sweep::{SUMS, Sweep, SweepBody, Sweeper};

/// Declares `Kernels`, which has a loaded kernel for each of these helpers. A sweep is listed with its numbers of inputs, outputs
/// and sums, and a step with its number of sums.
macro_rules! kernels {
    (sweeps: $($sweep:ident<$inputs:literal, $outputs:literal, $sums:literal>),*; $(steps: $($step:ident<$totals:literal>),*;)?) => {
        /// A type for each helper, since kernels are generic over types.
        #[allow(non_camel_case_types)]
        mod bodies {
            $(pub(crate) enum $sweep {})*
            $($(pub(crate) enum $step {})*)?
        }

        $(#[helper]
        impl<T: Scalar> $crate::fused::SweepBody<T, $inputs, $outputs, $sums> for bodies::$sweep {
            #[inline(always)]
            fn apply(s: Factors<T>, inputs: [T; $inputs], old: [T; $outputs]) -> ([T; $outputs], [f64; $sums]) {
                $sweep(s, inputs, old)
            }
        })*

        $($(#[helper]
        impl $crate::fused::StepBody<$totals> for bodies::$step {
            fn apply(s: &mut State, sums: [f64; $totals]) {
                $step(s, sums)
            }
        })*)?

        #[derive(Debug)]
        pub(super) struct Kernels<T: Scalar> {
            $(pub(super) $sweep: $crate::fused::Sweep<T, bodies::$sweep, $inputs, $outputs, $sums>,)*
            $($(pub(super) $step: $crate::fused::Step<bodies::$step, $totals>,)*)?
        }

        impl<T: Scalar> Kernels<T> {
            pub(super) async fn load(device: &wakeline_core::Device) -> Result<Self> {
                device.preload().with_kernels(Self::definitions).await;
                Ok(Self {
                    $($sweep: $crate::fused::Sweep::load_named(device, stringify!($sweep)).await?,)*
                    $($($step: $crate::fused::Step::load_named(device, stringify!($step)).await?,)*)?
                })
            }

            pub(super) fn definitions() -> Result<Vec<wakeline_core::Kernel>> {
                Ok(vec![
                    $($crate::fused::Sweep::<T, bodies::$sweep, _, _, _>::named_definition(stringify!($sweep))?,)*
                    $($($crate::fused::Step::<bodies::$step, _>::definition()?.named(stringify!($step)),)*)?
                ])
            }
        }
    };
}
pub(crate) use kernels;
