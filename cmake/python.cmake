# The package's extension module. A test build compiles it too, where Python's headers are, so that
# warnings and the static analyser reach it.
if(NOT Python_FOUND)
  return()
endif()

# The stable ABI is asked for by hand, because USE_SABI needs a newer CMake than Debian 12's.
Python_add_library(roundel_python MODULE python/roundel/_native.c python/roundel/_native_track.c)
target_compile_definitions(roundel_python PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(roundel_python PRIVATE roundel_api)
set_target_properties(roundel_python PROPERTIES OUTPUT_NAME _native SUFFIX .abi3.so)
roundel_export_only(roundel_python PyInit__native)

if(SKBUILD)
  install(TARGETS roundel_python LIBRARY DESTINATION roundel)
  # Inside the package, where auditwheel can point it at the libraries that it bundles.
  install(TARGETS roundel_command RUNTIME DESTINATION roundel/bin)
endif()
