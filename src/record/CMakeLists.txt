gpuwire_add_layer(OBJECT USES stream SOURCES
  array_file.cpp
  block_sink.cpp
  block_writer.cpp
  gap_list.cpp
  old_files.cpp
  output_file.cpp
  pcap_writer.cpp
  pipe.cpp
  record_file.cpp
  recorder.cpp
  sample_file.cpp
  sample_files.cpp
  sample_metadata.cpp
  trigger.cpp)
target_link_libraries(gpuwire_record PRIVATE nlohmann_json::nlohmann_json)

# Only libhdf5's headers are used here. The library, which needs thirty others, is loaded on first use.
pkg_check_modules(hdf5 hdf5>=1.10.3)
if(hdf5_FOUND)
  execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${pkgcfg_lib_hdf5_hdf5} OUTPUT_VARIABLE hdf5_headers)
  string(REGEX MATCH "SONAME +([^\n]+)" hdf5_soname "${hdf5_headers}")
  target_sources(gpuwire_record PRIVATE hdf5.cpp hdf5_file.cpp)
  target_include_directories(gpuwire_record SYSTEM PRIVATE ${hdf5_INCLUDE_DIRS})
  target_compile_definitions(gpuwire_record PRIVATE GPUWIRE_HDF5_LIBRARY="${CMAKE_MATCH_1}")
else()
  message(STATUS "Building without HDF5 output, which needs libhdf5-dev 1.10.3 or later")
  target_sources(gpuwire_record PRIVATE hdf5_absent.cpp)
endif()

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
