include(CMakePackageConfigHelpers)

set(gpuwire_package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gpuwire)
install(TARGETS gpuwire EXPORT gpuwire)
install(TARGETS gpuwire_command)
install(DIRECTORY include/gpuwire TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
# The library's dependencies are all private, so the list of targets is the whole package.
install(EXPORT gpuwire NAMESPACE gpuwire:: FILE gpuwireConfig.cmake
        DESTINATION ${gpuwire_package_dir})
write_basic_package_version_file(gpuwireConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/gpuwireConfigVersion.cmake DESTINATION ${gpuwire_package_dir})
