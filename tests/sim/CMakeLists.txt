file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(simulate ${sources})
target_link_libraries(simulate test_support)
set_target_properties(simulate PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)

# So that faults.c can make an allocation fail.
foreach(allocator xalloc xalloc_raw xalloc_io xresize xgrow)
    target_link_options(simulate PRIVATE LINKER:--wrap=${allocator})
endforeach()

if(SHOAL_SANITIZE)
    add_test(NAME sim/quick COMMAND simulate --seed 1000 --crashes 600)
else()
    add_test(NAME sim/quick COMMAND simulate --crashes 3000)
    add_test(NAME sim/commit-seeds
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/commit-seeds $<TARGET_FILE:simulate> 1000)
endif()
add_test(NAME sim/replay COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-replay $<TARGET_FILE:simulate>)
add_test(NAME sim/sabotage-applies COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/sabotage --check)
set_tests_properties(sim/quick PROPERTIES LABELS sanitized TIMEOUT 600)

add_subdirectory(front)
add_subdirectory(reservations)
