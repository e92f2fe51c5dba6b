gpuwire_add_layer(OBJECT USES headers SOURCES
  diagnostics.cpp
  event_loop.cpp
  limits.cpp
  notifier.cpp
  posix.cpp
  text.cpp
  thread.cpp)

# Apart, since the tools have their own copy of the rest, and must share the library's Error and
# its record of descriptors.
add_library(gpuwire_error OBJECT error.cpp fork.cpp)
target_link_libraries(gpuwire_error PRIVATE gpuwire_base)
target_compile_definitions(gpuwire_error PRIVATE GPUWIRE_VERSION_TEXT="${PROJECT_VERSION}")
