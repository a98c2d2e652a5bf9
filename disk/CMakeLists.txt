pkg_check_modules(ISAL REQUIRED IMPORTED_TARGET libisal)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
shoal_library(disk shoal_base PkgConfig::ISAL PkgConfig::XXHASH)
