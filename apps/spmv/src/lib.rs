//! Distributed sparse matrix-vector products on Wakeline
