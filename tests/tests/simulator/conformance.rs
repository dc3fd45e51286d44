//! The runtime itself, under many seeds.

use std::time::Duration;

use wakeline::sim::explore;
use wakeline_tests::conformance::{CASES, check_random_program};
use wakeline_tests::{seeds, within_deadline};

#[test]
fn the_conformance_suite_passes_under_many_seeds() {
    for case in CASES.iter().filter(|case| !case.name.starts_with("random_programs")) {
        let outcome = within_deadline(|| {
            explore(seeds(4), async |sim| {
                // Some cases block on a channel.
                sim.set_patience(Duration::from_millis(50));
                case.check(&|| sim.device()).await
            })
        });
        // Two cases make a kernel fail, which is a violation even though they expect it.
        let expects_failure = case.name.ends_with("reaches_all_that_depends_on_it");
        match outcome {
            Err(failure) if expects_failure => {
                assert!(failure.message.starts_with("device fault"), "{failure}")
            }
            outcome => assert!(outcome.is_ok() != expects_failure, "{}: {outcome:?}", case.name),
        }
    }
}

#[test]
fn random_programs_match_serial_execution_in_any_order() {
    within_deadline(|| {
        explore(seeds(300), async |sim| check_random_program(&|| sim.device(), sim.seed() + 1000))
    })
    .unwrap();
}
