# shellcheck shell=bash disable=SC1090,SC2154
# Writes each item of a PKGBUILD's variables to `variables` as NAME, NUL, VALUE, NUL.
readonly drv_report=$out/variables
unset out prefix destdir
export startdir=/build srcdir=/build/src pkgdir=/build/pkg
source "$pkgbuild" || exit
for drv_name in pkgbase pkgname pkgver pkgdesc url license noextract \
  {source,sha256sums,sha512sums,depends,makedepends,checkdepends}{,"_$CARCH"}; do
  drv_items="${drv_name}[@]"
  for drv_item in "${!drv_items}"; do printf '%s\0%s\0' "$drv_name" "$drv_item"; done
done >"$drv_report"
