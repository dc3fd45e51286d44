//! Programs that must not compile, each with the message that it gets. `TRYBUILD=overwrite` records them anew.

#[test]
fn what_the_language_lacks_is_refused_at_its_token() {
    trybuild::TestCases::new().compile_fail("tests/refused/by_the_macro/*.rs");
}

#[test]
#[rustversion::attr(not(stable(1.95)), ignore = "these messages are in the words of Rust 1.95")]
fn wrong_types_and_writes_are_refused_at_their_token() {
    trybuild::TestCases::new().compile_fail("tests/refused/by_rustc/*.rs");
}
