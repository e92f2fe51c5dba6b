# Builds inside the project, or by itself against the installed package.
if(NOT TARGET gpuwire::gpuwire)
  cmake_minimum_required(VERSION 3.22)
  project(gpuwire_examples CXX)
  find_package(gpuwire REQUIRED)
endif()

foreach(example custom_decoder live_changes push_blocks read_capture)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE gpuwire::gpuwire)
  # Users have this with -Wextra, and leaving an option out must not set it off.
  target_compile_options(${example} PRIVATE -Wmissing-field-initializers)
endforeach()

add_subdirectory(inference)

# By itself, this one needs -DCMAKE_CUDA_COMPILER=nvcc -DCMAKE_CUDA_STANDARD=20.
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  add_executable(batch_power batch_power.cu)
  target_link_libraries(batch_power PRIVATE gpuwire::gpuwire)
endif()
