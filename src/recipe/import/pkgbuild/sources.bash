# shellcheck shell=bash disable=SC2154
# This part defines the functions that put sources into `$srcdir`.
set -e
mkdir "$srcdir"

drv_fail() {
  echo "error: $*" >&2
  exit 1
}

# drv_copy TREE NAME: copies a checkout or an unpacked archive.
drv_copy() {
  cp -RP --preserve=timestamps "$1/." "$srcdir/$2"
  chmod -R u+w "$srcdir/$2"
}

# drv_link FILE NAME: makepkg keeps each source file in `$startdir`, and links to it from `$srcdir`.
drv_link() {
  ln -sfn "$1" "$srcdir/$2"
  [[ $2 = @(src|pkg) ]] || ln -s "$1" "$startdir/$2"
}

# drv_bytes FILE OFFSET COUNT
drv_bytes() { tail -c "+$(($2 + 1))" "$1" | head -c "$3"; }

# drv_unpack_ar FILE NAME: writes out the members of an `ar` archive, such as the `data.tar.xz` of a deb.
drv_unpack_ar() {
  local offset=8 header member size
  while header=$(drv_bytes "$1" "$offset" 59); [[ $header ]]; do
    member=${header:0:16} size=${header:48:10}
    member=${member%%?(/)*( )} size=${size%% *}
    [[ $header = *'`' && $member = +([!/]) && $size = +([0-9]) ]] ||
      drv_fail "drv cannot unpack the source '$2'; if it should stay packed, add it to 'noextract'"
    drv_bytes "$1" $((offset + 60)) "$size" >"$srcdir/$member"
    (($(wc -c <"$srcdir/$member") == size)) || drv_fail "the source '$2' is truncated"
    offset=$((offset + 60 + size + size % 2))
  done
}

# drv_unpack_by_content FILE NAME: makepkg recognises an archive by its content, whatever its name is.
drv_unpack_by_content() {
  local LC_ALL=C start
  start=$(drv_bytes "$1" 0 7 | tr -d '\0')
  case $start in
    '!<arch>') drv_unpack_ar "$@"; return ;;
    $'\x1f\x8b'* | BZh[1-9]* | $'\xfd7zXZ'* | $'\x28\xb5\x2f\xfd'* | LZIP* | $'\x04\x22\x4d\x18'*) ;;
    $'PK\x03\x04'* | $'7z\xbc\xaf'* | $'\xed\xab\xee\xdb'* | $'Rar!\x1a'* | 07070[127]*) ;;
    *) [[ $(drv_bytes "$1" 257 5 | tr -d '\0') = ustar ]] || return 0 ;;
  esac
  command -v bsdtar >/dev/null || drv_fail "the source '$2' is an archive that drv does not know by that name;" \
    "rename it with 'NAME.tar.gz::URL', add it to 'noextract', or add 'libarchive-tools' to the toolchain"
  if bsdtar -tf "$1" >/dev/null 2>&1; then bsdtar -xf "$1" -C "$srcdir"; fi
}
