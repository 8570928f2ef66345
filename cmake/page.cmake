# The dashboard's files and the system's Chart.js, compiled into the command.
if(NOT ROUNDEL_CHART_JS AND DEFINED ENV{ROUNDEL_CHART_JS})
  set(ROUNDEL_CHART_JS $ENV{ROUNDEL_CHART_JS} CACHE FILEPATH "" FORCE)
endif()
find_file(ROUNDEL_CHART_JS chart.min.js
          PATHS /usr/share/javascript/chart.js /usr/local/share/javascript/chart.js NO_DEFAULT_PATH
          DOC "The minified bundle of Chart.js 3.9")
if(NOT EXISTS "${ROUNDEL_CHART_JS}")
  message(FATAL_ERROR "Roundel needs Chart.js for its dashboard. On Debian or Ubuntu:\n"
                      "  apt-get install libjs-chart.js\n"
                      "Elsewhere, set ROUNDEL_CHART_JS to the full path of its chart.min.js.\n")
endif()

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
