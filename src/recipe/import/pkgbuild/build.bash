# shellcheck shell=bash disable=SC1090,SC2154
# This part runs the PKGBUILD's functions. It leaves the files of the package `$package` in `pkg/$package`.
readonly drv_package=$package drv_imported_pins=$imported_pins drv_tools=/build/.drv
mkdir -p "$drv_tools/bin"

# Arch installs dependencies where every tool looks for them. Here they are all in the prefix.
export C_INCLUDE_PATH=$prefix/include CPLUS_INCLUDE_PATH=$prefix/include CMAKE_PREFIX_PATH=$prefix
export LIBRARY_PATH=$prefix/lib LD_LIBRARY_PATH=$prefix/lib PKG_CONFIG_PATH=$prefix/lib/pkgconfig:$prefix/share/pkgconfig
export MAKEFLAGS=${MAKEFLAGS:--j$jobs}

# The package finds its libraries through a RUNPATH, in place of Arch's `ld.so.conf`. The linker reads that option
# from a file, because make and the shell would expand `$ORIGIN` in LDFLAGS.
echo "-rpath=\$ORIGIN/../lib" >"$drv_tools/runpath"

# drv_option NAME DEFAULT: succeeds if the option is on. The last mention in `options` counts.
drv_option() {
  local option state=$2
  for option in "${options[@]}"; do
    case $option in "$1") state=on ;; "!$1") state=off ;; esac
  done
  [[ $state = on ]]
}

# Runs a function of the PKGBUILD, if it exists. Its changes to shell options end with it.
drv_run() {
  declare -F "$1" >/dev/null || return 0
  local - drv_shopt
  set -e
  drv_shopt=$(shopt -p)
  msg 'Starting %s()...' "$1"
  cd "$srcdir" || exit
  "$1"
  eval "$drv_shopt"
}

# A stored file has no owner, so in place of fakeroot these commands ignore requests to set one.
drv_ignore_owners() {
  printf '#!/bin/sh\n' | tee "$drv_tools/bin/chown" >"$drv_tools/bin/chgrp"
  printf '#!%s\n%s\ndrv_install %q "$@"\n' "$BASH" "$(declare -f drv_install)" "$(type -P install)" \
    >"$drv_tools/bin/install"
  chmod +x "$drv_tools"/bin/*
  PATH=$drv_tools/bin:$PATH
}

# drv_install PROGRAM ARGUMENT...: runs `install` without its options `-o` and `-g`.
drv_install() {
  local kept=("$1")
  while shift; (($#)); do
    if [[ $1 = -- ]]; then
      kept+=("$@")
      break
    elif [[ $1 =~ ^-([bcCdDpsTv]*)[og](.*) ]]; then
      kept+=(${BASH_REMATCH[1]:+"-${BASH_REMATCH[1]}"})
      [[ ${BASH_REMATCH[2]} ]] || shift
    elif [[ $1 =~ ^--(owner|group)(=|$) ]]; then
      [[ ${BASH_REMATCH[2]} ]] || shift
    else
      kept+=("$1")
    fi
  done
  exec "${kept[@]}"
}

# Removes the files that makepkg removes, with Arch's defaults for `options`.
drv_tidy() {
  local path
  cd "$pkgdir" || exit
  shopt -s dotglob globstar nullglob
  drv_option docs on || rm -rf usr/{,local/}{,share/}{doc,gtk-doc} opt/*/{doc,gtk-doc}
  for path in **; do
    [[ -L $path || ! -d $path ]] || continue
    case /$path in
      /usr/?(share/)info/dir | */.packlist | *.pod) ! drv_option purge on || rm "$path" ;;
      *.la) drv_option libtool off || rm "$path" ;;
      *.a) drv_option staticlibs off || [[ ! -f ${path%.a}.so && ! -L ${path%.a}.so ]] || rm "$path" ;;
    esac
  done
  drv_option emptydirs on || find . -mindepth 1 -type d -empty -delete
}

(
  unset out prefix destdir package imported_pins
  source "$pkgbuild" || exit
  [[ $(drv_pins) = "$drv_imported_pins" ]] ||
    drv_fail "the PKGBUILD's version or sources have changed since it was imported; run 'drv import pkgbuild' again"
  drv_option buildflags on || unset CPPFLAGS CFLAGS CXXFLAGS LDFLAGS
  drv_option makeflags on || unset MAKEFLAGS
  # makepkg puts ccache on PATH in the same way. CMake's launchers reach the compilers that are named by their paths.
  if drv_option ccache on; then
    PATH=$(/drv/cached-compilers)
    export CMAKE_{C,CXX,HIP}_{COMPILER,LINKER}_LAUNCHER=/drv/cached
  fi
  export LDFLAGS="${LDFLAGS:+$LDFLAGS }-Wl,@$drv_tools/runpath"
  : "${pkgbase:=${pkgname[0]}}"
  pkgdir=/build/pkg/$pkgbase
  mkdir -p "$pkgdir"
  drv_run prepare
  drv_run build
  drv_run check

  # As in makepkg, the PKGBUILD is read again for packaging, and exported variables stay. One package's function may
  # set files aside for a later one, so the functions of the earlier packages run too.
  cd "$startdir" || exit
  source "$pkgbuild" || exit
  drv_ignore_owners
  drv_packages=("${pkgname[@]}")
  drv_options=("${options[@]}")
  for drv_name in "${drv_packages[@]}"; do
    pkgname=("$drv_name") pkgdir=/build/pkg/$drv_name options=("${drv_options[@]}")
    mkdir -p "$pkgdir"
    if declare -F "package_$drv_name" >/dev/null; then drv_run "package_$drv_name"; else drv_run package; fi
    if [[ $drv_name = "$drv_package" ]]; then
      drv_tidy
      exit 0
    fi
  done
  drv_fail "the PKGBUILD no longer has the package '$drv_package'; run 'drv import pkgbuild' again"
)
