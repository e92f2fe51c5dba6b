gpuwire_add_layer(STATIC USES private_headers SOURCES
  child.cpp
  environment.cpp
  host_checks.cpp
  nvml.cpp
  pci_checks.cpp)
gpuwire_optimise_lightly(gpuwire_system)
