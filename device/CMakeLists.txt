find_library(AIO_LIBRARY aio REQUIRED)
pkg_check_modules(ISCSI REQUIRED IMPORTED_TARGET blkid libiscsi libxxhash)
shoal_library(device shoal_base PkgConfig::ISCSI ${AIO_LIBRARY})
