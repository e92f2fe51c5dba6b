# Each folder of src/ and tools/ is a target, named gpuwire_FOLDER.

# gpuwire_add_layer(OBJECT|STATIC USES folders... SOURCES files...)
#
# The target's include path holds only links to its own folder and to the folders that it USES,
# directly or not. So including a header of any other layer fails to compile.
function(gpuwire_add_layer type)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;SOURCES")
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME name)
  set(links ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${links})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${links}/${name} SYMBOLIC)
  add_library(gpuwire_${name} ${type} ${layer_SOURCES})
  target_include_directories(gpuwire_${name} PUBLIC ${links})
  list(TRANSFORM layer_USES PREPEND gpuwire_)
  target_link_libraries(gpuwire_${name} PUBLIC ${layer_USES})
  # At the end of the folder, when its optional sources have been added.
  cmake_language(EVAL CODE "cmake_language(DEFER CALL gpuwire_unite gpuwire_${name})")
endfunction()
