//! Verification and repair.
