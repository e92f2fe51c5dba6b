# The NIXL back end: its logic, the plug-in that translates NIXL's calls, and what NIXL loads.

add_library(gpuwire_nixl_backend OBJECT backend.cpp counters_file.cpp options.cpp peer.cpp)
target_include_directories(gpuwire_nixl_backend PUBLIC .. ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(gpuwire_nixl_backend PUBLIC yaml-cpp::yaml-cpp)

add_library(gpuwire_nixl MODULE plugin.cpp)
target_link_libraries(gpuwire_nixl PRIVATE gpuwire_nixl_backend gpuwire)
add_library(plugin_GPUWIRE MODULE loader.cpp)
target_link_libraries(plugin_GPUWIRE PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(plugin_GPUWIRE gpuwire_nixl)
if(GPUWIRE_TOOLS)
  add_dependencies(gpuwire_command plugin_GPUWIRE)
endif()

set_target_properties(gpuwire_nixl plugin_GPUWIRE PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/gpuwire/nixl INSTALL_RPATH $ORIGIN/../..)
install(TARGETS gpuwire_nixl plugin_GPUWIRE DESTINATION ${CMAKE_INSTALL_LIBDIR}/gpuwire/nixl
  COMPONENT runtime)
