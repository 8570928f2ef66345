# The dashboard's files and the system's Chart.js, compiled into the command.
file(GLOB page_files CONFIGURE_DEPENDS src/ui/page/*.html src/ui/page/*.css src/ui/page/*.js
     src/ui/page/*.svg)
list(APPEND page_files ${ROUNDEL_CHART_JS})
add_custom_command(
  OUTPUT assets.c
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=assets.c "-DFILES=${page_files}" -DCHART_JS=${ROUNDEL_CHART_JS}
          -P ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
  DEPENDS ${page_files} ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
  VERBATIM)
target_sources(roundel_ui PRIVATE ${PROJECT_BINARY_DIR}/assets.c)
