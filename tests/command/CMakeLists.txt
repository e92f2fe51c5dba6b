gpuwire_add_test_objects(command
  command_test.cpp
  compare_test.cpp
  doctor_test.cpp
  examples_test.cpp
  inspect_test.cpp
  limits_test.cpp
  metrics_test.cpp
  network_test.cpp
  ordinary_files_test.cpp
  overwrite_test.cpp
  plugin_test.cpp
  record_command_test.cpp
  report_test.cpp
  run_test.cpp
  shared_files_test.cpp
  stage_config_test.cpp
  write_command_test.cpp
  xfer_command_test.cpp)
gpuwire_add_test_program(command_tests LABELS command
  LINK gpuwire_test_command gpuwire_test_suites gpuwire_measure)
add_subdirectory(plugins)

# Shows that a build without CUDA links and runs, without compiling everything twice.
add_executable(read_capture_no_cuda ${PROJECT_SOURCE_DIR}/examples/read_capture.cpp)
target_link_libraries(read_capture_no_cuda PRIVATE ${gpuwire_objects} gpuwire_no_cuda)
add_dependencies(command_tests gpuwire_command read_capture_no_cuda)

add_test(NAME Package.InstallsAndBuildsOutsideTheTree
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package_test.sh ${PROJECT_BINARY_DIR}
                 ${CMAKE_CXX_COMPILER} "${CMAKE_CXX_FLAGS}"
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(Package.InstallsAndBuildsOutsideTheTree PROPERTIES LABELS package COST 100)
