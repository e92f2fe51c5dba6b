# gpuwire_add_plugin(NAME SOURCE...) builds NAME.so from C, C++ or CUDA, for `gpuwire bench plugin`.
function(gpuwire_add_plugin name)
  add_library(${name} MODULE ${ARGN})
  target_include_directories(${name} PRIVATE
    $<TARGET_PROPERTY:gpuwire::gpuwire,INTERFACE_INCLUDE_DIRECTORIES>)
  set_target_properties(${name} PROPERTIES
    PREFIX ""
    C_VISIBILITY_PRESET hidden
    CXX_VISIBILITY_PRESET hidden
    CUDA_VISIBILITY_PRESET hidden)
  # A missing symbol then shows when the plug-in is built, not when it is loaded.
  target_link_options(${name} PRIVATE LINKER:--no-undefined)
endfunction()
