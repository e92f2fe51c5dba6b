# The command, on top of libgpuwire.so.

find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)

foreach(layer system measure report traffic run sending inspect doctor plugin bench cli)
  add_subdirectory(${layer})
endforeach()

# base and net are helpers with no state, so a program has its own copy, and they are not exported.
set(gpuwire_for_tools gpuwire gpuwire_base gpuwire_net)
set(gpuwire_for_tools ${gpuwire_for_tools} PARENT_SCOPE)

add_executable(gpuwire_command cli/main.cpp)
target_link_libraries(gpuwire_command PRIVATE gpuwire_cli ${gpuwire_for_tools})
file(RELATIVE_PATH gpuwire_lib_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(gpuwire_command PROPERTIES
  OUTPUT_NAME gpuwire INSTALL_RPATH $ORIGIN/${gpuwire_lib_from_bin})
# The loader ignores $ORIGIN once setcap has been used on the program. A wheel has no fixed place.
if(NOT SKBUILD)
  set_property(TARGET gpuwire_command APPEND PROPERTY INSTALL_RPATH ${CMAKE_INSTALL_FULL_LIBDIR})
endif()
install(TARGETS gpuwire_command COMPONENT runtime)
