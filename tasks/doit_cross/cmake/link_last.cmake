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
