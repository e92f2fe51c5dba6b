# The NIXL back end. Its logic is always built with the tests, and the plug-in where NIXL's source is.

add_library(gpuwire_nixl_backend OBJECT backend.cpp)
target_include_directories(gpuwire_nixl_backend PUBLIC .. ${PROJECT_SOURCE_DIR}/include)
if(NOT GPUWIRE_NIXL_SOURCE)
  return()
endif()

set(nixl ${GPUWIRE_NIXL_SOURCE})
if(NOT EXISTS ${nixl}/src/api/cpp/backend/backend_plugin.h)
  message(FATAL_ERROR "GPUWIRE_NIXL_SOURCE is ${nixl}, which is no checkout of NIXL")
endif()
file(STRINGS ${nixl}/meson.build nixl_project REGEX "^project\\(")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" nixl_version "${nixl_project}")

add_library(plugin_GPUWIRE MODULE plugin.cpp)
add_dependencies(gpuwire_integrations plugin_GPUWIRE)
target_compile_definitions(plugin_GPUWIRE PRIVATE GPUWIRE_NIXL_VERSION="${nixl_version}")
target_include_directories(plugin_GPUWIRE SYSTEM PRIVATE
  include ${nixl}/src/api/cpp ${nixl}/src/utils ${nixl}/src/core/telemetry)
target_link_libraries(plugin_GPUWIRE PRIVATE gpuwire_nixl_backend gpuwire ${CMAKE_DL_LIBS})
# An absolute path, since NIXL loads it through a link in its own folder.
set_target_properties(plugin_GPUWIRE PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/gpuwire/nixl
  INSTALL_RPATH ${CMAKE_INSTALL_FULL_LIBDIR})
install(TARGETS plugin_GPUWIRE DESTINATION ${CMAKE_INSTALL_LIBDIR}/gpuwire/nixl COMPONENT runtime)
