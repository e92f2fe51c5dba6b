# The library. docs/internals.md has a picture of its layers.

find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

add_library(gpuwire_headers INTERFACE)
target_include_directories(gpuwire_headers INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(gpuwire_headers INTERFACE fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})

# The files that call CUDA, and those that refuse to. The tests can link a model in their place.
add_library(gpuwire_no_cuda OBJECT)
set(gpuwire_gpu gpuwire_no_cuda)
if(GPUWIRE_HAS_CUDA)
  add_library(gpuwire_cuda OBJECT)
  # The static runtime looks for the driver only when it is first used.
  target_link_libraries(gpuwire_cuda PRIVATE gpuwire_private_headers CUDA::cudart_static)
  set(gpuwire_gpu gpuwire_cuda)
endif()
target_link_libraries(gpuwire_no_cuda PRIVATE gpuwire_private_headers)
function(gpuwire_add_cuda with without)
  target_sources(gpuwire_no_cuda PRIVATE ${without})
  if(GPUWIRE_HAS_CUDA)
    target_sources(gpuwire_cuda PRIVATE ${with})
  endif()
endfunction()

set(gpuwire_objects gpuwire_error)
foreach(layer base memory net verbs topology config packet protocols reorder publish engines stream record
              send peer transfer device)
  add_subdirectory(${layer})
  list(APPEND gpuwire_objects gpuwire_${layer})
endforeach()
set(gpuwire_objects ${gpuwire_objects} PARENT_SCOPE)
set(gpuwire_gpu ${gpuwire_gpu} PARENT_SCOPE)

# For the tools and the tests.
add_library(gpuwire_private_headers INTERFACE)
target_include_directories(gpuwire_private_headers INTERFACE .)
target_include_directories(gpuwire_private_headers SYSTEM INTERFACE ${verbs_INCLUDE_DIRS})
target_link_libraries(gpuwire_private_headers INTERFACE gpuwire_headers)

add_library(gpuwire SHARED)
add_library(gpuwire::gpuwire ALIAS gpuwire)
target_link_libraries(gpuwire PRIVATE ${gpuwire_objects} ${gpuwire_gpu})
target_link_options(gpuwire PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic-functions)
target_include_directories(gpuwire PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(gpuwire PUBLIC cxx_std_20)
# Programs keep working from release to release when rebuilt; the binary interface may change. A
# wheel cannot hold the links that a version needs.
if(NOT SKBUILD)
  set_target_properties(gpuwire PROPERTIES
    VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()
if(TARGET gpuwire_dpdk)
  add_dependencies(gpuwire gpuwire_dpdk)
endif()
