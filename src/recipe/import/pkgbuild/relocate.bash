# shellcheck shell=bash disable=SC2154
# This part merges the package's /opt/rocm and /usr into `$out`, with /etc as `etc`, so that the result can be moved.
cd "/build/pkg/$drv_package" || exit
chmod -R u+rwX .
shopt -s dotglob globstar nullglob extglob

# Sets REPLY to where an absolute path lies in the object, which is empty for its root. Fails if there is no such place.
drv_place() {
  case $1 in
    /opt/rocm | /opt/rocm/*) REPLY=${1#/opt/rocm} ;;
    /usr | /usr/*) REPLY=${1#/usr} ;;
    /etc | /etc/*) REPLY=$1 ;;
    *) return 1 ;;
  esac
}

# Sets REPLY to an absolute path without its `.` and `..` parts.
drv_normalise() {
  local part parts
  IFS=/ read -ra parts <<<"$1"
  REPLY=
  for part in "${parts[@]}"; do
    case $part in '' | .) ;; ..) REPLY=${REPLY%/*} ;; *) REPLY+=/$part ;; esac
  done
}

# drv_relative DIRECTORY TARGET: sets REPLY to the relative path from one place in the object to another.
drv_relative() {
  local directory=$1 up=
  until [[ $2/ = "$directory"/* ]]; do
    directory=${directory%/*}
    up+=/..
  done
  REPLY=$up${2#"$directory"}
  REPLY=${REPLY#/}
  REPLY=${REPLY:-.}
}

# Whether an absolute path belongs to the package or its dependencies, rather than to the host.
drv_is_ours() {
  drv_place "$1" && [[ $1/ = /opt/rocm/* || -e .$1 || -L .$1 || ($1 = /usr/* && -e $prefix$REPLY) ]]
}

# drv_relink PATH PLACE: makes a link work from its place in the object.
drv_relink() {
  local target absolute place
  target=$(readlink "./$1")
  absolute=$target
  [[ $target = /* ]] || absolute=/${1%/*}/$target
  drv_normalise "$absolute"
  absolute=$REPLY
  drv_is_ours "$absolute" || return 0
  place=$REPLY
  if [[ $place = "$2" ]]; then
    # The link only put a file on the host's search path, such as /usr/bin/hipcc, and would now point to itself.
    rm "./$1"
    return
  fi
  # A relative link that leads to the same place in the object stays as it is.
  drv_normalise "/object${2%/*}/$target"
  [[ $target = /* || $REPLY != "/object$place" ]] || return 0
  drv_relative "${2%/*}" "$place"
  ln -sfn -- "$REPLY" "./$1"
}

# drv_relocate_pc PATH PLACE: makes the directories in a pkg-config file's variables relative to the file.
drv_relocate_pc() {
  local line lines name value
  mapfile -t lines <"$1"
  for line in "${lines[@]}"; do
    name=${line%%=*} value=${line#*=}
    if [[ $name = +([[:word:]]) && $value = /* ]] && drv_is_ours "$value"; then
      drv_relative "${2%/*}" "$REPLY"
      line="$name=\${pcfiledir}/$REPLY"
    fi
    printf '%s\n' "$line"
  done >"$1"
}

drv_refused=
drv_refuse() {
  echo "error: the package has $*" >&2
  drv_refused=1
}

for path in **; do
  if ! drv_place "/$path"; then
    below=("$path"/*)
    if [[ -L $path || ! -d $path || (${#below[@]} = 0 && $path != opt) ]]; then
      drv_refuse "/$path, which is outside /opt/rocm, /usr and /etc"
    fi
  elif [[ $path = @(opt/rocm|usr|etc) ]]; then
    [[ -d $path && ! -L $path ]] || drv_refuse "/$path, which is not a directory"
  elif [[ -L $path ]]; then
    drv_relink "$path" "$REPLY"
  elif [[ $path = */pkgconfig/*.pc && -f $path ]]; then
    drv_relocate_pc "$path" "$REPLY"
  fi
done

declare -A drv_first
for path in **; do
  drv_place "/$path" || continue
  other=${drv_first[.$REPLY]:=$path}
  if [[ $other = "$path" ]]; then
    continue
  elif [[ -L $path && $path = usr/* ]]; then
    warning 'the link /%s is left out, because /%s takes its place' "$path" "$other"
    rm "./$path"
  elif [[ ! -d $path || ! -d $other || -L $path || -L $other ]]; then
    drv_refuse "both /$path and /$other"
  fi
done
[[ -z $drv_refused ]] || exit 1

for path in opt/rocm/. usr/. etc; do
  if [[ -d $path ]]; then cp -RPf "$path" "$out"; fi
done
