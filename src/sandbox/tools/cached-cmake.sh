#!/bin/sh
# `/drv/cached-cmake ARG…` configures a project as `cmake ARG…` does. The configure step is cached, and so are the
# compiles, links and custom commands of the build that it generates.
set -eu

build=.
previous=
for argument; do
  case $argument in -B?*) build=${argument#-B} ;; esac
  [ "$previous" != -B ] || build=$argument
  previous=$argument
done

# CMake calls `stat` on every source, but it uses a size only in `file(SIZE)`.
set -- cmake -DCMAKE_PROJECT_INCLUDE_BEFORE=/drv/cached.cmake "$@"
if ! grep -rqsizE --include=CMakeLists.txt --include='*.cmake' --include='*.cmake.in' \
  'file[[:space:]]*\([[:space:]]*"?SIZE' /in "${prefix:-/in}"; then
  set -- --ignore-sizes "$@"
fi
/drv/cached "$@"

# CMake puts the launcher before each custom command, and that may be any piece of shell. The launcher stays only before
# a program. It is also taken from nested builds, which need the jobserver, and from commands that only copy files.
shell_words='if|then|elif|else|fi|for|while|until|do|done|case|esac|\.|alias|break|cd|command|continue|echo|eval|exec'
shell_words="$shell_words|exit|export|false|getopts|hash|kill|local|printf|pwd|read|readonly|return|set|shift|source"
shell_words="$shell_words|test|time|times|trap|true|type|ulimit|umask|unalias|unset|wait"
file_operations='copy[a-z_]*|create_symlink|echo[a-z_]*|make_directory|remove[a-z_]*|rename|rm|touch[a-z_]*'
# shellcheck disable=SC2016 # `$(MAKE)` is make's variable.
build_or_install='\$\(MAKE\)| --build |[ /](g?make|ninja)( |$)|-stamp/|cmake_install\.cmake'
not_a_program="($shell_words)([ ;]|\$)|[^ ]*cmake -E ($file_operations) |[A-Za-z0-9_]*=|[^A-Za-z0-9_./\"]|\$"
grep -rlZF --include=Makefile --include=build.make --include=link.txt --include='*.ninja' '/drv/cached ' "$build" |
  xargs -0r sed -i -E -e "\\#$build_or_install# s#/drv/cached ##g" -e "s#/drv/cached +($not_a_program)#\\1#g"
