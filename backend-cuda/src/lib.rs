//! Wakeline's CUDA backend
