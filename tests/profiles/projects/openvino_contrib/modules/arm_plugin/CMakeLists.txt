include_directories(thirdparty/ComputeLibrary)
# Trap: a plugin is a MODULE library, which has no SONAME.
ie_library(openvino_arm_cpu_plugin MODULE)

# Trap: the Compute Library is archived with a program that NDKs from r23 lack.
get_filename_component(programs ${CMAKE_C_COMPILER} DIRECTORY)
add_custom_command(OUTPUT libarm_compute.a COMMAND ${programs}/aarch64-linux-android-ar rc libarm_compute.a)
add_custom_target(arm_compute ALL DEPENDS libarm_compute.a)
