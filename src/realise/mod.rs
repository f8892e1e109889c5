//! The `realise` layer.
