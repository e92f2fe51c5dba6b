# The library's dependencies are all private, so there is nothing else to find.
include(${CMAKE_CURRENT_LIST_DIR}/gpuwireTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/plugin.cmake)
