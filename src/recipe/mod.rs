//! The `recipe` layer.
