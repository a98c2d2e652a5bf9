pkg_check_modules(VOTEQUORUM REQUIRED IMPORTED_TARGET libvotequorum)
pkg_check_modules(ARCHIVE REQUIRED IMPORTED_TARGET libarchive)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS shoalctl/*.c)
add_executable(shoalctl ${sources})
target_link_libraries(shoalctl shoal_control shoal_volume PkgConfig::ARCHIVE PkgConfig::VOTEQUORUM)
install(TARGETS shoalctl DESTINATION ${CMAKE_INSTALL_BINDIR})

pkg_check_modules(IDENTIFY REQUIRED IMPORTED_TARGET blkid uuid)
add_executable(shoal_id shoal_id.c)
target_link_libraries(shoal_id shoal_format PkgConfig::IDENTIFY)
target_link_options(shoal_id PRIVATE LINKER:--as-needed)
install(TARGETS shoal_id DESTINATION lib/udev)

file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
foreach(verb mount umount)
    add_executable(${verb}.shoal ${verb}.c)
    target_link_libraries(${verb}.shoal shoal_control)
    target_link_options(${verb}.shoal PRIVATE LINKER:--as-needed)
    install(TARGETS ${verb}.shoal DESTINATION ${CMAKE_INSTALL_SBINDIR})

    # mount(8) and umount(8) name their helpers after the type in the mount table.
    foreach(type fuse.shoal fuseblk.shoal)
        file(CREATE_LINK ${verb}.shoal ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${verb}.${type} SYMBOLIC)
        install(FILES ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${verb}.${type}
                DESTINATION ${CMAKE_INSTALL_SBINDIR})
    endforeach()
endforeach()
