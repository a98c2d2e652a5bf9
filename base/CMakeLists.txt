shoal_library(base Threads::Threads)
