# tests/fuzz/targets/NAME.c is the program fuzz_NAME. In the build that scripts/fuzz makes, libFuzzer
# drives it. In any other it is a test that replays tests/fuzz/corpus/NAME.
if(ROUNDEL_SANITIZE MATCHES fuzzer)
  set(driver libfuzzer)
  # No target reaches the trainer's kernels, which take minutes to instrument.
  file(GLOB kernels src/nn/kernels_*.c)
  set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS "-fno-sanitize=all;-O0")
else()
  set(driver replay)
endif()

add_library(fuzz_support STATIC tests/fuzz/fuzz.c tests/fuzz/datasets.c tests/fuzz/imports.c)
target_include_directories(fuzz_support PUBLIC tests/fuzz)
target_link_libraries(fuzz_support PUBLIC roundel_core roundel_track roundel_job roundel_net roundel_ui
                      roundel_exchange)
add_library(fuzz_driver OBJECT tests/fuzz/${driver}.c)
target_link_libraries(fuzz_driver PUBLIC fuzz_support)

file(GLOB fuzz_targets CONFIGURE_DEPENDS tests/fuzz/targets/*.c)
foreach(source IN LISTS fuzz_targets)
  cmake_path(GET source STEM name)
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE fuzz_driver)
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY fuzz)
  if(driver STREQUAL libfuzzer)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_test(NAME fuzz_${name} COMMAND fuzz_${name} ${PROJECT_SOURCE_DIR}/tests/fuzz/corpus/${name})
  endif()
endforeach()
