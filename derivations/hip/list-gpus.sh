#!/bin/sh
# Prints the target of each AMD GPU, such as gfx1151, and takes no options. It is installed as `amdgpu-arch` and as
# `rocm_agent_enumerator`, which clang, hipcc and CMake run when they are given no target.
set -eu

for properties in /sys/class/kfd/kfd/topology/nodes/*/properties; do
  [ -e "$properties" ] || continue
  # The kernel refuses the read for a GPU that this process's cgroup may not use.
  cat "$properties" 2>/dev/null || true
done | while read -r key version; do
  # The version is decimal, with two digits each for the minor version and the stepping. A CPU's is 0.
  if [ "$key" = gfx_target_version ] && [ "$version" -ne 0 ]; then
    printf 'gfx%d%x%x\n' $((version / 10000)) $((version / 100 % 100)) $((version % 100))
  fi
done
