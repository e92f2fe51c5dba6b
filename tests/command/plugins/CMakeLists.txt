# Plug-ins for the tests. All are built against the frozen header of ABI version 1.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/test-plugins)
find_package(Threads REQUIRED)

function(add_test_plugin name source)
  add_library(${name} MODULE ${source})
  set_target_properties(${name} PROPERTIES PREFIX "" SKIP_BUILD_RPATH ON)
  target_include_directories(${name} PRIVATE v1)
  target_compile_definitions(${name} PRIVATE ${ARGN})
  add_dependencies(command_tests ${name})
endfunction()

add_test_plugin(cpu_v1 ${PROJECT_SOURCE_DIR}/plugins/cpu.c)
target_link_libraries(cpu_v1 PRIVATE Threads::Threads)
add_test_plugin(faulty faulty.c)
add_test_plugin(no_entry faulty.c gpuwire_plugin_entry=misnamed_entry)
add_test_plugin(lacks_symbol faulty.c CALLS_ELSEWHERE)

# Its library is built, but where the loader does not look.
add_library(gpuwire_elsewhere SHARED faulty.c)
target_include_directories(gpuwire_elsewhere PRIVATE v1)
target_compile_definitions(gpuwire_elsewhere PRIVATE gpuwire_plugin_entry=defined_elsewhere)
set_target_properties(gpuwire_elsewhere PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_test_plugin(lacks_library faulty.c CALLS_ELSEWHERE)
target_link_libraries(lacks_library PRIVATE gpuwire_elsewhere)
