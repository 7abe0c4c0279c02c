# A miniature with the names, the layout and the traps of OpenVINO's tree.
cmake_minimum_required(VERSION 3.13)
project(OpenVINO C)

# Trap: binaries land in the source tree, by processor alone.
if(NOT OUTPUT_ROOT)
  set(OUTPUT_ROOT ${CMAKE_SOURCE_DIR})
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${OUTPUT_ROOT}/bin/${CMAKE_SYSTEM_PROCESSOR}/${CMAKE_BUILD_TYPE})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/lib)

# Trap: to name the distribution, it follows every link in /etc, and /etc/mtab leads into /proc.
execute_process(COMMAND find -L /etc/ -maxdepth 1 -type f -name *-release OUTPUT_QUIET ERROR_QUIET)

# Trap: configuring downloads into the source tree.
set(temp ${CMAKE_SOURCE_DIR}/temp)
if(DEFINED ENV{DL_SDK_TEMP})
  set(temp $ENV{DL_SDK_TEMP})
endif()
if(NOT EXISTS ${temp}/protoc)
  file(WRITE ${temp}/protoc "")
endif()

# Trap: sources are globbed, in the other repository too.
function(ie_library name kind)
  file(GLOB_RECURSE sources src/*.c)
  add_library(${name} ${kind} ${sources})
  install(TARGETS ${name} DESTINATION runtime/lib)
endfunction()

include_directories(thirdparty/xbyak)
ie_library(openvino SHARED)
add_subdirectory(samples)

file(GLOB modules ${IE_EXTRA_MODULES}/*)
foreach(module ${modules})
  get_filename_component(name ${module} NAME)
  option(BUILD_${name} "" ON)
  if(BUILD_${name})
    add_subdirectory(${module} modules/${name})
  endif()
endforeach()

if(ENABLE_TESTS)
  enable_testing()
  add_executable(ov_core_unit_tests tests/core.c)
  target_link_libraries(ov_core_unit_tests openvino)
  add_test(NAME ov_core_unit_tests COMMAND ov_core_unit_tests)
endif()
