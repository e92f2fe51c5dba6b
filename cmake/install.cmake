include(CMakePackageConfigHelpers)

set(gpuwire_package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gpuwire)
install(TARGETS gpuwire EXPORT gpuwire LIBRARY COMPONENT runtime)
install(DIRECTORY include/gpuwire TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(FILES cmake/gpuwireConfig.cmake cmake/plugin.cmake DESTINATION ${gpuwire_package_dir})
install(EXPORT gpuwire NAMESPACE gpuwire:: FILE gpuwireTargets.cmake
        DESTINATION ${gpuwire_package_dir})
write_basic_package_version_file(gpuwireConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/gpuwireConfigVersion.cmake DESTINATION ${gpuwire_package_dir})

if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The gpuwire developers")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION net)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  # These are loaded on first use.
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "ibverbs-providers, librdmacm1, libucx0, libxdp1")
  include(CPack)
endif()
