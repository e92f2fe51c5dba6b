# Builds inside the project, or by itself against the installed package.
if(NOT TARGET gpuwire::gpuwire)
  cmake_minimum_required(VERSION 3.22)
  project(gpuwire_examples CXX)
  find_package(gpuwire REQUIRED)
endif()

add_executable(read_capture read_capture.cpp)
target_link_libraries(read_capture PRIVATE gpuwire::gpuwire)

add_executable(push_blocks push_blocks.cpp)
target_link_libraries(push_blocks PRIVATE gpuwire::gpuwire)

# By itself, this one needs -DCMAKE_CUDA_COMPILER=nvcc -DCMAKE_CUDA_STANDARD=20.
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  add_executable(batch_power batch_power.cu)
  target_link_libraries(batch_power PRIVATE gpuwire::gpuwire)
  
endif()
