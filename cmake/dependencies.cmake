# Finds all that the build needs, and names in one message the Debian packages that are missing.
find_package(Threads REQUIRED)
find_package(PkgConfig)
if(NOT PKG_CONFIG_FOUND)
  message(FATAL_ERROR "Roundel needs pkg-config. On Debian or Ubuntu: apt-get install pkg-config")
endif()

set(libraries jansson libxxhash libcrypto zlib libzip yaml-0.1 libmicrohttpd libcurl sqlite3
              libmosquitto)
set(packages libjansson-dev libxxhash-dev libssl-dev zlib1g-dev libzip-dev libyaml-dev
             libmicrohttpd-dev libcurl4-openssl-dev libsqlite3-dev libmosquitto-dev)
if(ROUNDEL_TESTS)
  list(APPEND libraries cmocka libssl)
  list(APPEND packages libcmocka-dev libssl-dev)
endif()

set(missing "")
foreach(library package IN ZIP_LISTS libraries packages)
  pkg_check_modules(${library} QUIET IMPORTED_TARGET ${library})
  if(NOT ${library}_FOUND)
    string(APPEND missing " ${package}")
  endif()
endforeach()

if(NOT ROUNDEL_CHART_JS AND DEFINED ENV{ROUNDEL_CHART_JS})
  set(ROUNDEL_CHART_JS $ENV{ROUNDEL_CHART_JS} CACHE FILEPATH "" FORCE)
endif()
find_file(ROUNDEL_CHART_JS chart.min.js
          PATHS /usr/share/javascript/chart.js /usr/local/share/javascript/chart.js NO_DEFAULT_PATH
          DOC "The minified bundle of Chart.js 3.9")
if(NOT EXISTS "${ROUNDEL_CHART_JS}")
  string(APPEND missing " libjs-chart.js")
  set(elsewhere "Elsewhere, set ROUNDEL_CHART_JS to the full path of Chart.js's chart.min.js.\n")
endif()

if(SKBUILD OR ROUNDEL_TESTS)
  find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
endif()
if(SKBUILD AND NOT Python_FOUND)
  string(APPEND missing " python3-dev")
endif()

if(missing)
  message(FATAL_ERROR "Roundel needs what is not installed. On Debian or Ubuntu:\n"
                      "  apt-get install${missing}\n" ${elsewhere})
endif()
