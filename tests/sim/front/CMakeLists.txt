file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(simulate_front ${sources})
target_link_libraries(simulate_front test_support)
set_target_properties(simulate_front PROPERTIES RUNTIME_OUTPUT_DIRECTORY ..)

add_test(NAME sim/front COMMAND simulate_front)
set_tests_properties(sim/front PROPERTIES LABELS sanitized TIMEOUT 600)
