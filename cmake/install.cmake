# What `pip install` (which sets SKBUILD) and `cmake --install` deliver.

function(roundel_export_only target pattern)
  set(script ${PROJECT_BINARY_DIR}/${target}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "{ global: ${pattern}; local: *; };\n")
  target_link_options(${target} PRIVATE LINKER:--version-script=${script})
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${script})
endfunction()

roundel_export_only(roundel "roundel_*")

if(SKBUILD OR ROUNDEL_TESTS)
  include(${CMAKE_CURRENT_LIST_DIR}/python.cmake)
endif()

if(NOT SKBUILD)
  include(GNUInstallDirs)
  file(RELATIVE_PATH include_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
       ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(${CMAKE_CURRENT_LIST_DIR}/roundel.pc.in roundel.pc @ONLY)
  install(TARGETS roundel roundel_command)
  install(FILES include/roundel.h TYPE INCLUDE)
  install(FILES ${PROJECT_BINARY_DIR}/roundel.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()
