//! The conformance suite on the built-in backends.

mod reference {
    wakeline_tests::conformance!(wakeline::open("reference"));
}

/// Under an executor that the simulator knows nothing of. `simulator::conformance` runs it under many seeds.
mod sim {
    wakeline_tests::conformance!(wakeline::open("sim:1"));
}

#[cfg(feature = "opencl")]
mod opencl {
    wakeline_tests::conformance!(wakeline::open("opencl"));
}

#[cfg(feature = "wgpu")]
mod wgpu {
    wakeline_tests::conformance!(wakeline::open("wgpu"));
}

#[cfg(feature = "cuda")]
mod cuda {
    wakeline_tests::conformance!(wakeline::open("cuda"));
}

mod the_last_releases_example_backend {
    wakeline_tests::conformance!(wakeline::Device::new(crate::released::Threaded::new()));
}
