execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3.1 CONFIG REQUIRED)

nanobind_add_module(gpuwire_python STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE
  native/arguments.cpp
  native/array.cpp
  native/background.cpp
  native/batches.cpp
  native/bench.cpp
  native/blocks.cpp
  native/configs.cpp
  native/current_streams.cpp
  native/errors.cpp
  native/loan.cpp
  native/module.cpp
  native/receiving.cpp
  native/recorder.cpp
  native/requests.cpp
  native/selections.cpp
  native/sender.cpp
  native/sending.cpp
  native/stream.cpp
  native/transfer.cpp)
target_link_libraries(gpuwire_python PRIVATE gpuwire_cli ${gpuwire_for_tools})
gpuwire_unite(gpuwire_python)
# PyTorch and CuPy bring CUDA runtimes of their own.
target_link_options(gpuwire_python PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-gc-sections
                                           LINKER:--as-needed)
# A RUNPATH would hide the interpreter's own RPATH. Under conda the system's older libstdc++ would
# then be loaded, and PyTorch could not be imported after gpuwire.
target_link_options(gpuwire_python PRIVATE LINKER:--disable-new-dtags)
foreach(library nanobind-static nanobind-static-abi3)
  if(TARGET ${library})
    target_compile_options(${library} PRIVATE -w)
  endif()
endforeach()

set(gpuwire_python_dir ${PROJECT_BINARY_DIR}/python/gpuwire)
set_target_properties(gpuwire_python PROPERTIES
  OUTPUT_NAME _native INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR}
  LIBRARY_OUTPUT_DIRECTORY ${gpuwire_python_dir})
if(SKBUILD)
  install(TARGETS gpuwire_python DESTINATION . COMPONENT python)
  return()
endif()

# With PYTHONPATH=build/python, the package works from the build folder as it does from a wheel.
file(MAKE_DIRECTORY ${gpuwire_python_dir})
file(GLOB gpuwire_python_parts CONFIGURE_DEPENDS gpuwire/*)
foreach(part ${gpuwire_python_parts} ${PROJECT_BINARY_DIR}/bin ${PROJECT_BINARY_DIR}/lib)
  cmake_path(GET part FILENAME name)
  file(CREATE_LINK ${part} ${gpuwire_python_dir}/${name} SYMBOLIC)
endforeach()

add_custom_target(gpuwire_stubs
  COMMAND ${Python_EXECUTABLE} -m nanobind.stubgen --quiet --include-private
          -i ${PROJECT_BINARY_DIR}/python -m gpuwire._native
          -p ${CMAKE_CURRENT_SOURCE_DIR}/stubs.pattern
          -o ${CMAKE_CURRENT_SOURCE_DIR}/gpuwire/_native.pyi
  DEPENDS gpuwire_python)
