gpuwire_add_test_objects(support
  captures.cpp
  command.cpp
  dice.cpp
  files.cpp
  frames.cpp
  instruments.cpp
  main.cpp
  reference.cpp
  sent_scenario.cpp
  sockets.cpp
  stage_paths.cpp
  streams.cpp
  targets.cpp)
target_link_libraries(gpuwire_test_support PRIVATE nlohmann_json::nlohmann_json)
if(CMAKE_CROSSCOMPILING)
  target_compile_definitions(gpuwire_test_support PRIVATE
    GPUWIRE_EMULATOR="${CMAKE_CROSSCOMPILING_EMULATOR}")
endif()

# It replaces operator new, so only the programs that need it link it.
gpuwire_add_test_objects(allocations allocations.cpp)

if(GPUWIRE_HAS_CUDA)
  gpuwire_add_test_objects(gpu_scenarios scenarios.cu)
  gpuwire_add_test_objects(cuda failing_stream.cpp gpu_allocators.cpp)
  target_include_directories(gpuwire_test_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
else()
  gpuwire_add_test_objects(cuda cuda_absent.cpp)
endif()
