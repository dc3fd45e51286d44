//! The wakeline command
