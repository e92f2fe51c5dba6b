# Decides whether to build with CUDA, and sets GPUWIRE_HAS_CUDA.

set(GPUWIRE_HAS_CUDA OFF)
string(TOUPPER "${GPUWIRE_CUDA}" gpuwire_cuda_choice)
if(NOT gpuwire_cuda_choice STREQUAL "AUTO" AND NOT GPUWIRE_CUDA)
  return()
endif()

# nvcc has C++20 from version 12 on.
find_package(CUDAToolkit 12 QUIET)
if(CUDAToolkit_FOUND)
  if(NOT DEFINED ENV{CUDACXX} AND NOT CMAKE_CUDA_COMPILER)
    set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(NOT CUDAToolkit_FOUND OR NOT CMAKE_CUDA_COMPILER)
  if(NOT gpuwire_cuda_choice STREQUAL "AUTO")
    message(FATAL_ERROR "GPUWIRE_CUDA is on, which needs a working CUDA 12 or later")
  endif()
  message(STATUS "Building without CUDA, which needs version 12 or later")
  return()
endif()

if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # This machine's GPU, or else Hopper; any other from Turing on compiles the PTX at first use.
  execute_process(COMMAND nvidia-smi --list-gpus RESULT_VARIABLE gpuwire_no_gpu
                  OUTPUT_QUIET ERROR_QUIET)
  if(gpuwire_no_gpu OR CMAKE_VERSION VERSION_LESS 3.24)
    set(CMAKE_CUDA_ARCHITECTURES 75-virtual 90-real CACHE STRING "")
  else()
    set(CMAKE_CUDA_ARCHITECTURES native CACHE STRING "")
  endif()
endif()
enable_language(CUDA)
if(CMAKE_VERSION VERSION_LESS 3.25.2) # These do not know nvcc's flag for it.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(GPUWIRE_HAS_CUDA ON)
