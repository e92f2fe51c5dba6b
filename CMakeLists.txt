cmake_minimum_required(VERSION 3.22)
file(STRINGS include/gpuwire/version.h gpuwire_version REGEX "^#define GPUWIRE_VERSION_")
list(TRANSFORM gpuwire_version REPLACE "^.* " "")
list(JOIN gpuwire_version . gpuwire_version)
project(gpuwire VERSION ${gpuwire_version} LANGUAGES C CXX
        DESCRIPTION "Moves data between the network and GPU memory")

set(GPUWIRE_CUDA AUTO CACHE STRING "Build with CUDA: AUTO, ON or OFF")
option(GPUWIRE_TOOLS "Build the command and its plug-ins, besides the library" ON)
option(GPUWIRE_TESTS "Build the tests" OFF)
option(GPUWIRE_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(GPUWIRE_PYTHON "Build the Python package" OFF)
option(GPUWIRE_UNITY "Compile each folder as one file: quicker, except after a small edit" ON)
option(GPUWIRE_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/toolchain.cmake)
include(cmake/cuda.cmake)
include(cmake/layers.cmake)
include(cmake/plugin.cmake)

if((GPUWIRE_TESTS OR GPUWIRE_PYTHON) AND NOT GPUWIRE_TOOLS)
  message(FATAL_ERROR "GPUWIRE_TESTS and GPUWIRE_PYTHON need GPUWIRE_TOOLS")
endif()
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)

# The command finds its plug-ins by its own place, so an installation can be moved.
file(RELATIVE_PATH gpuwire_plugins_from_bin
     ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/gpuwire/plugins)

find_package(yaml-cpp REQUIRED)
if(NOT TARGET yaml-cpp::yaml-cpp) # Before version 0.8.
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()
add_subdirectory(src)
if(GPUWIRE_TOOLS)
  add_subdirectory(tools)
  add_subdirectory(plugins)
endif()
add_subdirectory(integrations/nixl)
include(cmake/install.cmake)
if(GPUWIRE_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
               ${SKBUILD_SABI_COMPONENT})
  add_subdirectory(python)
endif()
if(GPUWIRE_EXAMPLES)
  add_subdirectory(examples)
endif()
if(GPUWIRE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
