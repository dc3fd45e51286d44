//! Wakeline's runtime: devices, queues, buffers, kernels and messages
