//! The suite that every backend must pass. [`conformance!`](crate::conformance!) makes a test of each case.
//!
//! It covers ordering, wakers, futures dropped or forgotten in flight, progress with no other activity, failures, zero
//! lengths, events across backends, every kind of copy, kernels in Rust and in C, replays, timestamps, and random
//! programs over several ranks. A case that needs what the backend lacks says so on standard error, and passes.

mod copies;
mod failures;
mod kernels;
mod lifetimes;
mod lowering;
mod observing;
mod ordering;
mod programs;
mod replays;
mod typed_kernels;
mod waking;

use std::fmt::Debug;
use std::io::Write;

use futures::future::LocalBoxFuture;
pub use kernels::kernels;
pub use programs::check_random_program;
use wakeline::{Device, Error, Result};

use crate::environment::is_selected;
use crate::{skip, within_deadline};

/// Makes a `#[test]` of each [case](crate::conformance::CASES), for an expression that opens a new device each time.
///
/// ```
/// mod my_backend {
///     wakeline_tests::conformance!(wakeline::Device::new(wakeline::reference::ReferenceExecutor::new()));
/// }
/// ```
#[macro_export]
macro_rules! conformance {
    ($open:expr) => {
        $crate::with_cases!($crate::conformance, @tests $open;);
    };
    (@tests $open:expr; $($module:ident: $($case:ident)*;)*) => {$($(
        #[test]
        fn $case() {
            $crate::conformance::run(stringify!($case), || $open);
        }
    )*)*};
}

/// Calls a macro with the cases of each module.
#[doc(hidden)]
#[macro_export]
macro_rules! with_cases {
    ($then:path, $($first:tt)*) => {
        $then! { $($first)*
            copies:
                copies_of_any_size_and_offset_touch_only_their_range
                rectangles_are_copied_within_the_device_and_to_and_from_the_host
                zeroing_touches_only_its_range
                a_copy_between_devices_is_ordered_on_both
                host_tasks_and_copies_share_a_host_buffer_in_program_order;
            failures:
                a_host_kernels_panic_reaches_all_that_depends_on_it
                a_native_operations_error_or_panic_reaches_all_that_depends_on_it
                a_host_tasks_failure_poisons_its_output_and_nothing_else;
            kernels:
                shared_memory_barriers_and_atomics_are_portable
                grids_have_three_axes_and_values_keep_their_alignment
                a_device_runs_its_own_variant_in_clusters_if_it_has_them
                arguments_that_differ_from_the_parameters_are_refused_by_name
                bytes_wrappers_and_writable_inputs_are_accepted
                a_variants_plain_parameters_are_checked
                kernels_of_one_name_and_function_keep_their_own_parameters
                a_kernel_with_no_source_runs_on_the_host
                a_source_that_does_not_compile_gives_the_compilers_message;
            lifetimes:
                a_future_dropped_or_forgotten_in_flight_is_harmless
                a_buffer_dropped_in_flight_is_reused_only_when_its_work_has_ended
                work_outlives_its_queue_its_buffers_and_its_device
                a_transfer_hands_back_the_memory_that_it_took
                empty_buffers_are_ordinary
                an_impossible_allocation_is_an_error_with_its_size
                memory_that_running_work_uses_is_not_reused;
            lowering:
                exact_operations_and_casts_give_the_interpreters_bits
                functions_are_close_to_the_interpreters
                atomics_and_jumps_do_what_the_interpreter_does;
            observing:
                timestamps_follow_the_work_and_agree_with_the_hosts_clock
                a_trace_has_each_operation_on_its_queue_and_in_order
                a_native_operation_gets_its_queue_and_buffers_in_its_turn;
            ordering:
                a_reader_on_another_queue_waits_for_the_writer
                a_writer_waits_for_two_readers_on_two_queues
                readers_do_not_wait_for_each_other
                split_parts_keep_the_past_and_are_then_tracked_apart
                a_long_chain_across_two_queues_runs_in_program_order
                kernels_on_buffers_of_one_queue_record_few_events
                events_cross_to_and_from_every_other_backend
                ready_bounds_how_far_a_caller_runs_ahead
                threads_can_share_a_queue_and_a_buffer_that_they_read
                work_waits_for_slow_work_that_the_backend_is_running
                a_host_task_runs_between_its_neighbours_on_the_queue;
            programs:
                random_programs_match_serial_execution;
            replays:
                a_replay_repeats_its_work_on_the_latest_data
                a_replay_outlives_its_recording_and_zeroes_what_was_allocated
                a_replay_holds_only_the_steps_that_have_to_wait;
            typed_kernels:
                a_group_has_phases_collectives_and_atomics
                items_have_three_axes_and_take_a_struct
                an_index_out_of_bounds_names_the_kernel_and_the_device_works_on;
            waking:
                only_the_latest_waker_of_a_live_future_is_woken
                a_waker_that_panics_does_not_stop_the_runtime
                futures_are_the_traits_objects_and_resolve_on_other_threads
                running_work_wakes_the_last_of_many_wakers
                work_goes_on_while_nobody_polls_or_submits;
        }
    };
}

macro_rules! list_cases {
    ($($module:ident: $($case:ident)*;)*) => {
        /// Every case.
        pub const CASES: &[Case] = &[$($(
            Case { name: stringify!($case), check: |open| Box::pin($module::$case(open)) },
        )*)*];
    };
}
with_cases!(list_cases,);

/// Opens a new device of the backend under test.
pub type Open<'a> = &'a dyn Fn() -> Result<Device>;

/// One claim about a backend.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// The claim.
    pub name: &'static str,
    check: fn(Open<'_>) -> LocalBoxFuture<'_, Result<()>>,
}

impl Case {
    /// Fails or panics if the claim is false.
    pub async fn check(&self, open: Open<'_>) -> Result<()> {
        (self.check)(open).await
    }
}

/// Runs the case of this name as a test, under a deadline. If the backend is unavailable, it says so and passes.
pub fn run(name: &str, open: impl Fn() -> Result<Device>) {
    let case = CASES.iter().find(|case| case.name == name).expect("there is such a case");
    within_deadline(|| match open() {
        Err(ref why @ Error::Unavailable { backend, .. }) => skip(backend, why),
        Ok(device) if !is_selected(device.info().backend) => {}
        Err(error) => panic!("the device did not open: {error}"),
        Ok(_device) => pollster::block_on(case.check(&open))
            .unwrap_or_else(|error| panic!("a call or a future that should have succeeded failed: {error}")),
    });
}

/// Panics unless two long lists are equal, and says where they first differ.
#[track_caller]
fn assert_same<T: PartialEq + Debug>(what: &str, found: &[T], expected: &[T]) {
    assert_eq!(found.len(), expected.len(), "{what}: the length is wrong");
    let wrong: Vec<_> = (0..found.len()).filter(|&index| found[index] != expected[index]).collect();
    if let Some(&first) = wrong.first() {
        panic!(
            "{what}: {} of {} elements are wrong. The first is element {first}, which is {:?} and should be {:?}",
            wrong.len(),
            found.len(),
            found[first],
            expected[first]
        );
    }
}

/// Passes a case that needs an optional capability, if `outcome` says that the backend lacks it.
fn unless_unsupported(outcome: Result<()>) -> Result<()> {
    if let Err(Error::Unsupported(why)) = &outcome {
        // Not `eprintln!`, which the test harness hides when a test passes.
        let _ = writeln!(
            std::io::stderr(),
            "skipped {}: {why}",
            std::thread::current().name().unwrap_or("a case")
        );
        return Ok(());
    }
    outcome
}
