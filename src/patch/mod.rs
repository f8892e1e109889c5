//! The `patch` layer.
