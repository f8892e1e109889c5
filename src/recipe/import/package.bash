# shellcheck shell=bash disable=SC1090,SC2154,SC2015
set -e
export startdir=/build srcdir=/build/src pkgdir=/build/pkg MAKEFLAGS=${MAKEFLAGS:--j$jobs}
(
  readonly drv_package=$package
  unset out prefix destdir package
  set +e
  source "$pkgbuild" || exit
  set -e
  : "${pkgbase:=${pkgname[0]}}"
  for drv_step in prepare build check package "package_$drv_package"; do
    [[ $drv_step != package* ]] || pkgname=("$drv_package")
    if declare -F "$drv_step" >/dev/null; then cd "$srcdir"; "$drv_step"; fi
  done
)
cd "$pkgdir"
shopt -s dotglob globstar nullglob
for path in **; do
  case $path in
    opt | opt/rocm | opt/rocm/* | usr) continue ;;
    usr/*)
      twin=opt/rocm/${path#usr/}
      [[ -e $twin || -L $twin ]] && ! [[ -d $path && -d $twin && ! -L $path ]] || continue
      # A link that only puts a ROCm file on the host's path has done its job.
      if [[ -L $path ]]; then rm "$path"; continue; fi
      echo "error: the package has both /$path and /$twin" ;;
    *)
      below=("$path"/*)
      [[ -L $path || ${#below[@]} = 0 ]] || continue
      echo "error: the package has /$path, which is outside /opt/rocm and /usr" ;;
  esac >&2
  refused=1
done
[[ -z $refused ]]
for dir in opt/rocm usr; do
  if [[ -d $dir ]]; then chmod -R u+w "$dir"; cp -RP "$dir/." "$out"; fi
done
