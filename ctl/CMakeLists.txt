pkg_check_modules(QB REQUIRED IMPORTED_TARGET libqb)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
add_library(shoal_ctl STATIC client.c mounts.c registry.c)
target_link_libraries(shoal_ctl PUBLIC shoal_base PkgConfig::QB PkgConfig::JANSSON)

file(GLOB commands CONFIGURE_DEPENDS commands/*.c layout/*.c)
add_executable(shoalctl main.c command.c ${commands})
target_link_libraries(shoalctl shoal_ctl shoal_disk)
install(TARGETS shoalctl DESTINATION ${CMAKE_INSTALL_BINDIR})
