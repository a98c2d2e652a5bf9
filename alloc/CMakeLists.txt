shoal_library(alloc shoal_store)
