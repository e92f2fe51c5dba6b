gpuwire_add_layer(OBJECT USES memory SOURCES
  completions.cpp
  device.cpp
  library.cpp
  ports.cpp
  queue_pair.cpp)

# Only their headers are used here. The libraries are loaded on first use.
pkg_check_modules(verbs REQUIRED libibverbs>=1.12 librdmacm libmlx5)
target_include_directories(gpuwire_verbs SYSTEM PUBLIC ${verbs_INCLUDE_DIRS})
