# `/drv/cached-cmake` has CMake include this file before the first `project()`. Global properties cover every language,
# and leave nothing in CMake's cache that a project could copy into what it installs.
set_property(GLOBAL PROPERTY RULE_LAUNCH_COMPILE /drv/cached)
set_property(GLOBAL PROPERTY RULE_LAUNCH_LINK /drv/cached)
set_property(GLOBAL PROPERTY RULE_LAUNCH_CUSTOM /drv/cached)
# The rules are sound only once `/drv/cached-cmake` has edited them. If CMake runs again by itself, it adds no launcher.
unset(CMAKE_PROJECT_INCLUDE_BEFORE CACHE)
