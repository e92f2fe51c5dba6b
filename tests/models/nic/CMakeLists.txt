# The doubles have the real libraries' names, so a program that links them never loads those.
set(CMAKE_CXX_VISIBILITY_PRESET default)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/nic-model)

add_library(gpuwire_verbs_double SHARED model.cpp objects.cpp rss.cpp steering.cpp)
set_target_properties(gpuwire_verbs_double PROPERTIES OUTPUT_NAME ibverbs SOVERSION 1)
target_link_libraries(gpuwire_verbs_double PRIVATE Threads::Threads)

gpuwire_unite(gpuwire_verbs_double)

add_library(gpuwire_mlx5_double SHARED direct.cpp)
set_target_properties(gpuwire_mlx5_double PROPERTIES OUTPUT_NAME mlx5 SOVERSION 1)
target_link_libraries(gpuwire_mlx5_double PUBLIC gpuwire_verbs_double)
target_link_options(gpuwire_mlx5_double INTERFACE LINKER:--no-as-needed)

if(TARGET PkgConfig::dpdk)
  add_library(gpuwire_dpdk_model MODULE dpdk_model.cpp)
  # Apart from the doubles, which DPDK's drivers must not load.
  set_target_properties(gpuwire_dpdk_model PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  target_compile_definitions(gpuwire_dpdk_model PRIVATE ALLOW_EXPERIMENTAL_API)
  target_link_libraries(gpuwire_dpdk_model PRIVATE PkgConfig::dpdk ${CMAKE_DL_LIBS})
  target_link_options(gpuwire_dpdk_model PRIVATE LINKER:--as-needed)
endif()
