# shellcheck shell=sh disable=SC2154
# Wraps the two commands of a build script of hrx-rs, which takes no flags of its own. compile.sh loads this file.

# Every run of CMake goes through here. A configure step gets the settings for a build with no network, the GPUs of
# `gpu_targets` beside those that it asks for, and `hrx_cmake_flags`. It is cached, and so is the build that it generates.
cmake() (
  case $1 in
    --build | --install | --version | -E | -P) ;;
    *)
      targets=
      for argument; do
        case $argument in -DLOOM_TARGET_AMDGPU_TARGETS=*) targets=${argument#*=} ;; esac
      done
      for target in $gpu_targets; do
        case ";$targets;" in *";$target;"*) ;; *) targets="${targets:+$targets;}$target" ;; esac
      done
      # shellcheck disable=SC2086 # The flags are lists.
      set -- "$@" -DLOOM_TARGET_AMDGPU_TARGETS="$targets" -DFETCHCONTENT_FULLY_DISCONNECTED=ON \
        -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON $offline_flags $hrx_cmake_flags
      printf '%s\n' "$@" >/tmp/cmake-arguments
      exec /drv/cached-cmake "$@"
      ;;
  esac
  command cmake "$@"
)

# drv has applied the manifest's `native_patches` already. Any other patch is refused, since the source is read-only.
patch() (
  hash=$(sha256sum | cut -d ' ' -f 1)
  case $native_patches in *"\"$hash\""*) exit 0 ;; esac
  echo "error: the build script applies a patch that \`native_patches\` does not pin" >&2
  exit 1
)
