# Reports what the File API does not tell, as lines of NAME=VALUE. The last line for a name counts.
function(doit_cross_report name value)
  file(APPEND "${CMAKE_BINARY_DIR}/CMakeFiles/doit-cross-report.txt" "${name}=${value}\n")
endfunction()
