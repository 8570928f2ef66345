# The seeded fault tests; see docs/fault-test.md. Of the transport they use only the intake.
file(GLOB fault_sources CONFIGURE_DEPENDS tests/fault/*.c)
add_executable(fault_test ${fault_sources})
target_link_libraries(fault_test PRIVATE roundel_core roundel_net)

file(GLOB swarm_fault_sources CONFIGURE_DEPENDS tests/fault/swarm/*.c)
add_executable(swarm_fault_test tests/fault/seeds.c tests/fault/world.c ${swarm_fault_sources})
target_include_directories(swarm_fault_test PRIVATE tests/fault)
target_link_libraries(swarm_fault_test PRIVATE roundel_core)

set_target_properties(fault_test swarm_fault_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
add_test(NAME fault_seeds COMMAND fault_test 1 2000)
add_test(NAME fault_swarm_seeds COMMAND swarm_fault_test 1 1000)
# With `linger: 0`, a slow peer is still gathering when the run ends.
add_test(NAME fault_swarm_slow_ending COMMAND swarm_fault_test 905334 1)
add_test(NAME fault_bugs_apply COMMAND ${PROJECT_SOURCE_DIR}/tests/fault/bugs/run --check)
