#!/bin/sh
# Runs clang as the compiler of the prefix that this file lies in, wherever that is. The caller's options come last, and win.
# A configuration file cannot do this: the sysroot depends on the host, and comgr's built-in clang would read the file too.
set -eu

self=$(readlink -f "$0")
prefix=${self%/lib/llvm/bin/*}
clang=$prefix/lib/llvm/bin/clang-19

case ${1:-} in
  -cc1*) exec "$clang" "$@" ;; # This option must come first.
esac

case $0 in
  *++) mode=g++ ;;
  *) mode=gcc ;;
esac

# The host's C and C++ libraries come first, since its other libraries and its own compiler's objects need them.
sysroot=$prefix/lib/llvm/sysroot
for header in /usr/include/c++/*/cstdlib; do
  if [ -e "$header" ]; then sysroot=; fi
done

exec "$clang" --driver-mode="$mode" --start-no-unused-arguments \
  --rocm-path="$prefix" ${sysroot:+"--sysroot=$sysroot"} -fuse-ld=lld -frtlib-add-rpath \
  --end-no-unused-arguments "$@"
