# shellcheck shell=bash disable=SC2154,SC2317
# This part gives a PKGBUILD what makepkg defines before it reads one. drv's own names start with `drv_`.
export CARCH=$drv_architecture CHOST=$drv_architecture-linux-gnu
export startdir=/build srcdir=/build/src pkgdir=/build/pkg

# shellcheck disable=SC2059
drv_say() { printf "$1 $2\n" "${@:3}"; }
msg() { drv_say '==>' "$@"; }
msg2() { drv_say '  ->' "$@"; }
plain() { drv_say '   ' "$@"; }
warning() { drv_say '==> WARNING:' "$@" >&2; }
error() { drv_say '==> ERROR:' "$@" >&2; }

# Prints the version and the pins of the remote sources, which an import copies into the recipe.
drv_pins() {
  local suffix index
  printf %s "$pkgver"
  for suffix in '' "_$CARCH"; do
    local -n drv_urls=source$suffix drv_sha256=sha256sums$suffix drv_sha512=sha512sums$suffix
    for index in "${!drv_urls[@]}"; do
      case ${drv_urls[index]} in
        *://*'#'commit=*) printf ' %s' "${drv_urls[index]##*#}" ;;
        *://*) printf ' %s' "${drv_sha256[index]:0:12}${drv_sha512[index]:0:12}" ;;
      esac
    done
  done
}
