//! Wakeline's eager CPU backend
