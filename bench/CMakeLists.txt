pkg_check_modules(BENCH REQUIRED IMPORTED_TARGET jansson libarchive)

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(shoal_bench STATIC ${sources})
target_link_libraries(shoal_bench PUBLIC shoal_base PkgConfig::BENCH m)

add_executable(shoal-bench main.c)
target_link_libraries(shoal-bench shoal_bench)
install(TARGETS shoal-bench)
