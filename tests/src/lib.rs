//! Cross-backend tests and benchmarks of Wakeline
