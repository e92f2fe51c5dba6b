# Each method is a folder. Its files named recogniser* are part of `gpuwire inspect`.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp */*.cpp)
list(FILTER sources EXCLUDE REGEX /recogniser)
gpuwire_add_layer(OBJECT USES packet SOURCES ${sources})

set_source_files_properties(${sources} PROPERTIES UNITY_GROUP readers)
list(FILTER sources INCLUDE REGEX "(description|writer)\\.cpp$")
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP descriptions)
