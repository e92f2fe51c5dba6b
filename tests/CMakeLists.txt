# Each folder's tests have its name as their CTest label.

find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
include(GoogleTest)

add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Og>) # Building the tests takes longer than running them.

# The files of one folder, as gpuwire_test_NAME.
function(gpuwire_add_test_objects name)
  add_library(gpuwire_test_${name} OBJECT ${ARGN})
  target_include_directories(gpuwire_test_${name} PUBLIC
    ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/tools)
  target_link_libraries(gpuwire_test_${name} PUBLIC gpuwire_private_headers GTest::gmock)
  gpuwire_unite(gpuwire_test_${name})
endfunction()

# gpuwire_add_test_program(NAME [ON_GPU_MODEL] LABELS labels... LINK targets...)
#
# The program has the library's objects, so that it reaches what is private. ON_GPU_MODEL links the
# model of a GPU in place of CUDA.
function(gpuwire_add_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 program ON_GPU_MODEL "" "LABELS;LINK")
  set(gpu ${gpuwire_gpu} ${gpuwire_scenarios} gpuwire_test_cuda)
  if(program_ON_GPU_MODEL)
    set(gpu gpuwire_test_gpu_model gpuwire_test_model_scenarios)
    # Those paths use no GPU, so the model would only repeat them.
    set(prefix TEST_PREFIX model: TEST_FILTER "-Each/Transport.*/Shm*:Each/Transport.*/Tcp:Each/Transport.*/Ucx:Paths/*/Cpu*")
    list(APPEND program_LABELS model)
  endif()
  add_executable(${name})
  target_link_libraries(${name} PRIVATE ${program_LINK} gpuwire_test_support ${gpuwire_objects} ${gpu})
  # CMake passes no list through here, and CTest matches labels as regular expressions anyway.
  list(JOIN program_LABELS , labels)
  gtest_discover_tests(${name} ${prefix} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    PROPERTIES TIMEOUT 300 LABELS ${labels})
endfunction()

# The device API's scenarios, on a GPU or else on host threads.
set(gpuwire_scenarios gpuwire_test_model_scenarios)
if(GPUWIRE_HAS_CUDA)
  set(gpuwire_scenarios gpuwire_test_gpu_scenarios)
endif()

foreach(folder support conformance models unit fuzz command manual vm)
  add_subdirectory(${folder})
endforeach()
if(GPUWIRE_PYTHON)
  add_subdirectory(python)
endif()
