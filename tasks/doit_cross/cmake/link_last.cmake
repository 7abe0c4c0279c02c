# Adds text to the end of every link line, which is where GNU ld needs a library. The toolchain's own libraries are
# in the same cache entries, so this runs last, when every language has been enabled.
function(doit_cross_link_last text)
  foreach(name CMAKE_C_STANDARD_LIBRARIES CMAKE_CXX_STANDARD_LIBRARIES)
    string(FIND "$CACHE{${name}}" "${text}" place)
    if(place EQUAL -1)
      set(${name} "$CACHE{${name}} ${text}" CACHE STRING "" FORCE)
    endif()
  endforeach()
endfunction()

# CMake's own Android support hides those entries behind variables. They must change before a subfolder copies them.
function(doit_cross_link_last_in_variables text)
  foreach(name CMAKE_C_STANDARD_LIBRARIES CMAKE_CXX_STANDARD_LIBRARIES)
    string(COMPARE NOTEQUAL "${${name}}" "$CACHE{${name}}" is_hidden)
    string(FIND "${${name}}" "${text}" place)
    if(is_hidden AND place EQUAL -1)
      set(${name} "${${name}} ${text}" PARENT_SCOPE)
    endif()
  endforeach()
endfunction()
