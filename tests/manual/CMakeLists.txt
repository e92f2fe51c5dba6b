# The manual's C++ listings, as they are printed. test_manual.py runs its commands and its Python.

# Writes the page's listings to PAGE_1.inc and so on, with the reader's address made a local one.
function(extract_listings page)
  set(path ${PROJECT_SOURCE_DIR}/${page})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  cmake_path(GET page STEM name)
  file(READ ${path} text)
  string(REPLACE 10.0.0.1 127.0.0.1 text "${text}")
  set(number 0)
  while(text MATCHES "```cpp\n([^`]*(`[^`]+)*)```(.*)")
    math(EXPR number "${number} + 1")
    set(listing "${CMAKE_MATCH_1}")
    set(text "${CMAKE_MATCH_3}")
    file(CONFIGURE OUTPUT ${name}_${number}.inc CONTENT "@listing@" @ONLY)
  endwhile()
endfunction()

foreach(page device engines library plugins transfer)
  extract_listings(docs/${page}.md)
endforeach()
extract_listings(README.md)

gpuwire_add_test_objects(manual listings_test.cpp)
if(GPUWIRE_HAS_CUDA)
  target_sources(gpuwire_test_manual PRIVATE kernel_listings.cu)
endif()
target_include_directories(gpuwire_test_manual SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
gpuwire_add_test_program(manual_tests LABELS manual LINK gpuwire_test_manual)
