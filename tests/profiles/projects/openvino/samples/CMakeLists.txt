# Trap: the samples ignore OUTPUT_ROOT.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${OpenVINO_SOURCE_DIR}/bin/${CMAKE_SYSTEM_PROCESSOR}/${CMAKE_BUILD_TYPE}/lib)
add_library(format_reader SHARED reader.c)
target_link_libraries(format_reader openvino)
