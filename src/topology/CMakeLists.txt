gpuwire_add_layer(OBJECT USES memory net SOURCES
  locality.cpp
  topology.cpp)

pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET GLOBAL hwloc>=2)
target_link_libraries(gpuwire_topology PRIVATE PkgConfig::hwloc)
