//! Readers and writers for Matrix Market, NumPy and text arrays
