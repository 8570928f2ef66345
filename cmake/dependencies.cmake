# Finds every library, and names the Debian package of each one that is missing.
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
if(missing)
  message(FATAL_ERROR "Roundel needs libraries that are not installed. On Debian or Ubuntu:\n"
                      "  apt-get install${missing}\n")
endif()
