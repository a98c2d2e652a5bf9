shoal_library(fs shoal_alloc)
