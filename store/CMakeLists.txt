shoal_library(store shoal_disk shoal_dlm)
