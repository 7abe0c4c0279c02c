# A miniature with the names, the layout and the traps of ONNX Runtime's tree.
# Trap: CMake's source folder is this one, and its build folder the one above, among the sources.
cmake_minimum_required(VERSION 3.14)
# CMake's own Android support sets such a variable, which hides the cache entry.
set(CMAKE_C_STANDARD_LIBRARIES "-lm")
project(onnxruntime C)
set(sources ${CMAKE_SOURCE_DIR}/../onnxruntime)

# Trap: configuring downloads the dependencies, into the source tree.
include(FetchContent)
file(STRINGS deps.txt url)
FetchContent_Declare(date URL ${url})
FetchContent_MakeAvailable(date)

# Trap: it lists folders of the prefix that the wheel is installed into.
file(GLOB programs ${Python_INCLUDE_DIR}/../../bin/* ${Python_NumPy_INCLUDE_DIR}/../../../*)

find_library(RE2 re2 REQUIRED)
find_library(ABSL absl_flags REQUIRED)  # Trap: one of many that the module does not use.
add_custom_command(OUTPUT onnx.pb.h COMMAND ${ONNX_CUSTOM_PROTOC_EXECUTABLE} > onnx.pb.h)

add_library(onnxruntime_pybind11_state MODULE ${sources}/python/state.c onnx.pb.h)
set_target_properties(onnxruntime_pybind11_state PROPERTIES PREFIX "")
target_include_directories(onnxruntime_pybind11_state PRIVATE
                           ${CMAKE_BINARY_DIR} external/onnx ${date_SOURCE_DIR}
                           ${Python_INCLUDE_DIR} ${Python_NumPy_INCLUDE_DIR})
target_link_libraries(onnxruntime_pybind11_state ${RE2} ${ABSL})
string(APPEND CMAKE_C_FLAGS " -Wall -Werror")

# Trap: linking the module stages the package, so an edit to its Python alone is not copied, and a copy is never
# deleted.
file(GLOB python_files CONFIGURE_DEPENDS ${sources}/python/*.py)
set(package ${CMAKE_BINARY_DIR}/onnxruntime/capi)
add_custom_command(TARGET onnxruntime_pybind11_state POST_BUILD
                   COMMAND ${CMAKE_COMMAND} -E make_directory ${package}
                   COMMAND ${CMAKE_COMMAND} -E copy ${python_files} ${package}
                   COMMAND ${CMAKE_COMMAND} -E copy ${sources}/__init__.py ${package}/..
                   COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:onnxruntime_pybind11_state> ${package})
