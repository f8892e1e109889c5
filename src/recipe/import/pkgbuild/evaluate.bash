# shellcheck shell=bash disable=SC1090,SC2030,SC2031,SC2154
# This part evaluates the PKGBUILD, and writes each item of its variables to `variables` as NAME, NUL, VALUE, NUL.
readonly drv_report=$out/variables
unset out prefix destdir
source "$pkgbuild" || exit

# Reports the variables that follow the first argument, which is put before each name.
drv_report_variables() {
  local drv_name drv_items drv_item
  for drv_name in "${@:2}"; do
    drv_items="${drv_name}[@]"
    for drv_item in "${!drv_items}"; do printf '%s\0%s\0' "$1$drv_name" "$drv_item"; done
  done
}

# Reports a package's variables as `PACKAGE/NAME`. Like makepkg, it finds the assignments in the text of the
# package's function, because the function cannot run before the build.
drv_report_package() (
  pkgname=$1
  drv_assignment="^ +(pkgdesc|url|license|depends|depends_$CARCH|options|install)\+?="
  while IFS= read -r drv_line; do
    if [[ $drv_line =~ $drv_assignment ]]; then eval "$drv_line"; fi
  done < <(declare -f "package_$1" || declare -f package)
  drv_report_variables "$pkgname/" pkgdesc url license depends "depends_$CARCH" options install
)

{
  drv_report_variables '' pkgbase pkgname pkgver arch noextract \
    {source,sha256sums,sha512sums,depends,makedepends,checkdepends}{,"_$CARCH"}
  printf 'pins\0%s\0' "$(drv_pins)"
  for drv_package in "${pkgname[@]}"; do drv_report_package "$drv_package"; done
  for drv_function in $(compgen -A function); do
    [[ $drv_function = drv_* ]] || printf 'function %s\0%s\0' "$drv_function" "$(declare -f "$drv_function")"
  done
} >"$drv_report"
