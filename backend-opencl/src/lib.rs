//! Wakeline's OpenCL backend
