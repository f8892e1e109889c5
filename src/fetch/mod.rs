//! The `fetch` layer.
