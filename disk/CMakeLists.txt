pkg_check_modules(ISAL REQUIRED IMPORTED_TARGET libisal)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
find_library(AIO_LIBRARY aio REQUIRED)
pkg_check_modules(ISCSI REQUIRED IMPORTED_TARGET libiscsi)
pkg_check_modules(BLKID REQUIRED IMPORTED_TARGET blkid)
shoal_library(disk shoal_base PkgConfig::ISAL PkgConfig::XXHASH PkgConfig::ISCSI ${AIO_LIBRARY}
              PkgConfig::BLKID)
