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

# The command prints its own man page and completions. A wheel's land in the environment's share/.
function(roundel_install_help share)
  set(forms man bash zsh fish)
  set(paths man/man1/roundel.1 bash-completion/completions/roundel zsh/site-functions/_roundel
            fish/vendor_completions.d/roundel.fish)
  foreach(form path IN ZIP_LISTS forms paths)
    cmake_path(GET path PARENT_PATH folder)
    file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/${folder})
    add_custom_command(TARGET roundel_command POST_BUILD
                       COMMAND roundel_command generate ${form} > share/${path})
    install(FILES ${PROJECT_BINARY_DIR}/share/${path} DESTINATION ${share}/${folder})
  endforeach()
endfunction()

if(NOT SKBUILD)
  include(GNUInstallDirs)
  file(RELATIVE_PATH include_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
       ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(${CMAKE_CURRENT_LIST_DIR}/roundel.pc.in roundel.pc @ONLY)
  install(TARGETS roundel roundel_command)
  install(FILES include/roundel.h TYPE INCLUDE)
  install(FILES ${PROJECT_BINARY_DIR}/roundel.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()

# Neither such build can count on running what it makes.
if(NOT CMAKE_CROSSCOMPILING AND NOT ROUNDEL_SANITIZE)
  if(SKBUILD)
    roundel_install_help(${SKBUILD_DATA_DIR}/share)
  else()
    roundel_install_help(${CMAKE_INSTALL_DATADIR})
  endif()
endif()
