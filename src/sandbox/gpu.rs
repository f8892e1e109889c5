//! The devices through which a program reaches an AMD GPU.

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

/// The kernel's compute driver has this device, for all GPUs together.
pub const COMPUTE_DEVICE: &str = "/dev/kfd";
/// This directory has a render node for each GPU.
pub const RENDER_DEVICES: &str = "/dev/dri";

/// Fails with the reason if this user's programs could not use a GPU.
pub fn check_gpu_access() -> Result<(), String> {
    match access(COMPUTE_DEVICE, AccessFlags::R_OK | AccessFlags::W_OK) {
        Ok(()) => Ok(()),
        Err(Errno::ENOENT) => Err(format!("there is no GPU: `{COMPUTE_DEVICE}` does not exist")),
        Err(errno) => Err(format!("`{COMPUTE_DEVICE}` cannot be opened: {}", errno.desc())),
    }
}
