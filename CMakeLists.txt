cmake_minimum_required(VERSION 3.20)
project(roundel VERSION 0.1.0 LANGUAGES C)

option(ROUNDEL_TESTS "Build the tests and benchmarks" OFF)
option(ROUNDEL_WERROR "Treat warnings as errors" OFF)
set(ROUNDEL_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Assertions stay on in every build type.
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g")
set(CMAKE_C_FLAGS_DEBUG "-O1 -g")
# For sanitizers, whose reports need lines but not variables. It compiles a quarter faster.
set(CMAKE_C_FLAGS_LINES "-O1 -g1")
set(CMAKE_C_FLAGS_COVERAGE "-O0 -fprofile-arcs -ftest-coverage -fprofile-update=atomic")

add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64 ROUNDEL_VERSION="${PROJECT_VERSION}")
# No contraction: a fused multiply-add would make a model's bytes depend on the processor.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wshadow -Wvla -Wformat=2 -Wstrict-prototypes
                    -Wmissing-prototypes $<$<C_COMPILER_ID:GNU>:-Wno-format-truncation>)
if(ROUNDEL_WERROR)
  add_compile_options(-Werror)
endif()
if(ROUNDEL_SANITIZE)
  add_compile_options(-fsanitize=${ROUNDEL_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${ROUNDEL_SANITIZE})
endif()

include(cmake/dependencies.cmake)

# Each folder of src/ is a static library that links only folders below it.
function(roundel_layer name)
  file(GLOB sources CONFIGURE_DEPENDS src/${name}/*.c)
  add_library(roundel_${name} STATIC ${sources})
  target_include_directories(roundel_${name} PUBLIC src include)
  target_link_libraries(roundel_${name} PUBLIC ${ARGN})
endfunction()

roundel_layer(base PkgConfig::jansson PkgConfig::libxxhash PkgConfig::libcrypto Threads::Threads m)
roundel_layer(tensor roundel_base)
roundel_layer(policy roundel_tensor)
roundel_layer(data roundel_tensor PkgConfig::zlib PkgConfig::libzip)
roundel_layer(nn roundel_data)
roundel_layer(job roundel_nn roundel_policy PkgConfig::yaml-0.1)
roundel_layer(net roundel_base PkgConfig::libmicrohttpd PkgConfig::libcurl PkgConfig::libmosquitto)
roundel_layer(store roundel_base PkgConfig::sqlite3)
roundel_layer(track roundel_store PkgConfig::zlib ${CMAKE_DL_LIBS})
roundel_layer(core roundel_policy)
roundel_layer(node roundel_core roundel_track roundel_net roundel_job)
roundel_layer(api roundel_node)
roundel_layer(sim roundel_node)
roundel_layer(exchange roundel_track roundel_net PkgConfig::libzip)
roundel_layer(ui roundel_track roundel_net)
include(cmake/page.cmake)

# The script of the child that runs a job's own code, as the bytes of an array.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/node/own_host.py)
file(READ src/node/own_host.py own_host HEX)
string(REGEX REPLACE "(..)" "0x\\1," own_host "${own_host}")
file(CONFIGURE OUTPUT own_host/own_host.inc CONTENT "${own_host}\n")
set_source_files_properties(src/node/own_child.c PROPERTIES INCLUDE_DIRECTORIES
                                                            ${PROJECT_BINARY_DIR}/own_host)

file(GLOB api_sources CONFIGURE_DEPENDS src/api/*.c)
add_library(roundel SHARED ${api_sources})
target_link_libraries(roundel PRIVATE roundel_node)
target_include_directories(roundel PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set_target_properties(roundel PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.c)
add_executable(roundel_command ${cli_sources})
target_link_libraries(roundel_command PRIVATE roundel_sim roundel_node roundel_ui roundel_exchange)
set_target_properties(roundel_command PROPERTIES OUTPUT_NAME roundel)

add_executable(example-site examples/c-site/site.c)
target_link_libraries(example-site PRIVATE roundel)

include(cmake/install.cmake)

if(ROUNDEL_TESTS)
  enable_testing()
  include(cmake/tests.cmake)
endif()
