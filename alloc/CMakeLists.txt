shoal_library(alloc shoal_disk)
