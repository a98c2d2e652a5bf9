pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(COROSYNC REQUIRED IMPORTED_TARGET libcpg libquorum libcmap libcorosync_common)
shoal_library(dlm shoal_base PkgConfig::XXHASH PkgConfig::COROSYNC)
