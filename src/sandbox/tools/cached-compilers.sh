#!/bin/sh
# `PATH=$(/drv/cached-compilers)` caches every compiler that a build finds on `PATH`. The compilers keep their names, so
# the launcher does not end up in what the build installs, as it would with `CC="/drv/cached cc"`.
set -eu

wrappers=/tmp/drv-compilers
case :$PATH: in *:$wrappers:*) printf '%s\n' "$PATH" && exit ;; esac
mkdir -p $wrappers
for name in cc c++ gcc g++ gfortran clang clang++; do
  compiler=$(command -v "$name") || continue
  printf '#!/bin/sh\nexec /drv/cached "%s" "$@"\n' "$compiler" >"$wrappers/$name"
  chmod +x "$wrappers/$name"
done
printf '%s\n' "$wrappers:$PATH"
