file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(simulate ${sources})
target_link_libraries(simulate test_support)
set_target_properties(simulate PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)

# So that faults.c can make an allocation fail.
foreach(allocator xalloc xalloc_raw xalloc_io xresize xgrow)
    target_link_options(simulate PRIVATE LINKER:--wrap=${allocator})
endforeach()
