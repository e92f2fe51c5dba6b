# Settings for everything that the project compiles.

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

find_program(GPUWIRE_CCACHE ccache)
if(GPUWIRE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With a base, build folders share the objects of the files that CMake writes into them.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_BINARY_DIR} ${GPUWIRE_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${GPUWIRE_CCACHE})
endif()

# Compiles the C++ files of each folder of these targets as one, so that their headers are read once.
# A file with options of its own, or with SKIP_UNITY_BUILD_INCLUSION, stays apart.
function(gpuwire_unite)
  foreach(target ${ARGN})
    set_target_properties(${target} PROPERTIES UNITY_BUILD ${GPUWIRE_UNITY} UNITY_BUILD_MODE GROUP)
    get_target_property(sources ${target} SOURCES)
    foreach(source ${sources})
      cmake_path(GET source PARENT_PATH folder)
      string(MAKE_C_IDENTIFIER "in/${folder}" group)
      get_source_file_property(chosen ${source} UNITY_GROUP)
      if(NOT chosen)
        set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
      endif()
    endforeach()
  endforeach()
endfunction()

# Compiles these subfolders as one file too. Small ones spend most of their time on the same headers.
function(gpuwire_unite_folders group)
  list(TRANSFORM ARGN APPEND /*.cpp)
  file(GLOB sources ${ARGN})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
endfunction()

# For code that no packet or timed loop passes through, which builds far sooner so.
function(gpuwire_optimise_lightly target)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endfunction()

# Without contraction, a product is rounded alike on every processor.
set(gpuwire_cxx_flags -Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # False alarms inside std::string and std::optional.
  list(APPEND gpuwire_cxx_flags -Wno-restrict -Wno-maybe-uninitialized)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # It takes the files of a unity build for headers.
  list(APPEND gpuwire_cxx_flags $<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
endif()
if(GPUWIRE_WERROR)
  list(APPEND gpuwire_cxx_flags -Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${gpuwire_cxx_flags}>")
