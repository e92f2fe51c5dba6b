gpuwire_add_layer(OBJECT USES stream SOURCES
  block_writer.cpp
  old_files.cpp
  pcap_writer.cpp
  pipe.cpp
  record_file.cpp
  recorder.cpp)

# Only cuFile's headers are used here. The library is loaded on first use.
if(GPUWIRE_HAS_CUDA)
  find_path(GPUWIRE_CUFILE_HEADERS cufile.h
    HINTS ${CUDAToolkit_INCLUDE_DIRS} ${PROJECT_SOURCE_DIR}/build/cufile/nvidia/cu13/include)
endif()
if(GPUWIRE_HAS_CUDA AND GPUWIRE_CUFILE_HEADERS)
  target_sources(gpuwire_record PRIVATE cufile.cpp)
  set(gpuwire_cufile_includes ${GPUWIRE_CUFILE_HEADERS} ${CUDAToolkit_INCLUDE_DIRS})
  list(TRANSFORM gpuwire_cufile_includes PREPEND -isystem)
  set_source_files_properties(cufile.cpp PROPERTIES COMPILE_OPTIONS "${gpuwire_cufile_includes}")
else()
  message(STATUS "Building without GPUDirect Storage, which needs CUDA and cufile.h")
  target_sources(gpuwire_record PRIVATE cufile_absent.cpp)
endif()
