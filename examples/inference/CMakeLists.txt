# Built where ONNX Runtime is: give its prefix as -DONNXRUNTIME_ROOT.
find_path(ONNXRUNTIME_INCLUDE onnxruntime_cxx_api.h HINTS ${ONNXRUNTIME_ROOT}/include
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME_LIBRARY onnxruntime HINTS ${ONNXRUNTIME_ROOT}/lib)
if(NOT ONNXRUNTIME_INCLUDE OR NOT ONNXRUNTIME_LIBRARY)
  message(STATUS "No ONNX Runtime, so no inference example")
  return()
endif()

find_package(CLI11 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(stb REQUIRED IMPORTED_TARGET stb)

add_executable(inference main.cpp model.cpp pictures.cpp sender.cpp sink.cpp)
target_include_directories(inference SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
target_link_libraries(inference PRIVATE gpuwire::gpuwire ${ONNXRUNTIME_LIBRARY} CLI11::CLI11
                                        Eigen3::Eigen PkgConfig::stb Threads::Threads)
# conda-forge's build needs the newer libstdc++ that lies beside it, and finds it at run time.
target_link_options(inference PRIVATE LINKER:--allow-shlib-undefined)
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O1) # Builds far sooner.
set_target_properties(inference PROPERTIES UNITY_BUILD "${GPUWIRE_UNITY}")
