# The seeded fault test; see docs/fault-test.md. Of the transport it uses only the intake.
file(GLOB fault_sources CONFIGURE_DEPENDS tests/fault/*.c)
add_executable(fault_test ${fault_sources})
target_link_libraries(fault_test PRIVATE roundel_core roundel_net)
set_target_properties(fault_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
add_test(NAME fault_seeds COMMAND fault_test 1 5000)
add_test(NAME fault_bugs_apply COMMAND ${PROJECT_SOURCE_DIR}/tests/fault/bugs/run --check)
