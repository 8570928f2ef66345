# tests/unit/LAYER/NAME.c is a cmocka program, test_LAYER_NAME, that links that layer.
file(GLOB unit_tests CONFIGURE_DEPENDS tests/unit/*/*.c)
foreach(source IN LISTS unit_tests)
  cmake_path(GET source STEM name)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME layer)
  add_executable(test_${layer}_${name} ${source})
  target_include_directories(test_${layer}_${name} PRIVATE tests/unit)
  target_link_libraries(test_${layer}_${name} PRIVATE roundel_${layer} PkgConfig::cmocka)
  set_target_properties(test_${layer}_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
  add_test(NAME ${layer}_${name} COMMAND test_${layer}_${name})
endforeach()
target_compile_definitions(test_job_docs PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# Programs that the system tests and the benchmarks start.
file(GLOB programs CONFIGURE_DEPENDS tests/programs/*.c bench/*.c)
list(FILTER programs EXCLUDE REGEX "/saboteur\\.c$")
foreach(source IN LISTS programs)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE roundel_api PkgConfig::libssl)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY programs)
endforeach()

# Counting in the trainer's inner loops would make its tests take hours.
if(CMAKE_BUILD_TYPE STREQUAL Coverage)
  file(GLOB kernels src/nn/kernels_*.c)
  set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS
                                                    "-O2;-fno-profile-arcs;-fno-test-coverage")
endif()

# For LD_PRELOAD.
add_library(saboteur MODULE tests/programs/saboteur.c)
set_target_properties(saboteur PROPERTIES LIBRARY_OUTPUT_DIRECTORY programs PREFIX ""
                                          C_VISIBILITY_PRESET default)
target_compile_options(saboteur PRIVATE -fno-profile-arcs -fno-test-coverage -fno-sanitize=all)

include(cmake/fault.cmake OPTIONAL)
include(cmake/fuzz.cmake OPTIONAL)

# What scripts/test builds without sanitizers, since it runs the others only with them.
get_directory_property(targets BUILDSYSTEM_TARGETS)
list(FILTER targets EXCLUDE REGEX "^(test|fuzz)_")
add_custom_target(all_but_unit_tests)
add_dependencies(all_but_unit_tests ${targets})
