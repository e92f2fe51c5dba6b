add_library(gpuwire_fuzz_targets OBJECT files.cpp packets.cpp peers.cpp protocols.cpp)
target_link_libraries(gpuwire_fuzz_targets PRIVATE gpuwire_test_support)
gpuwire_unite(gpuwire_fuzz_targets)
if(NOT CMAKE_CXX_FLAGS MATCHES fuzzer)
  return()
endif()

# Only what the targets reach of the command and of the tests' support.
set(src ${PROJECT_SOURCE_DIR}/src)
file(GLOB readers ${src}/results/*.cpp ${src}/inspect/*.cpp)
add_executable(gpuwire_fuzz main.cpp files.cpp packets.cpp peers.cpp protocols.cpp ${readers}
  ${src}/bench/interrupt.cpp ${src}/measure/report.cpp ${src}/measure/spread.cpp
  ${src}/measure/table.cpp ${src}/record/output_file.cpp ${src}/system/environment.cpp
  ${src}/system/nvml.cpp ../support/captures.cpp ../support/files.cpp ../support/frames.cpp
  ../support/instruments.cpp ../support/reference.cpp)
target_include_directories(gpuwire_fuzz PRIVATE ..)
target_link_libraries(gpuwire_fuzz PRIVATE gpuwire_core gpuwire_no_cuda nlohmann_json::nlohmann_json)
gpuwire_unite(gpuwire_fuzz)
target_compile_options(gpuwire_fuzz PRIVATE -O1)
target_link_options(gpuwire_fuzz PRIVATE -fsanitize=fuzzer)
