# Stand-ins for NVIDIA's driver and NVRTC, which run the back end's kernels on the host. For tests only.
add_library(stand_in_driver SHARED driver.cpp fibers.cpp host_compiler.cpp)
add_library(stand_in_nvrtc SHARED nvrtc.cpp)
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
set_target_properties(stand_in_nvrtc PROPERTIES OUTPUT_NAME nvrtc SOVERSION 13)
foreach(target stand_in_driver stand_in_nvrtc)
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET default
                                             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand_in)
  target_include_directories(${target} SYSTEM PRIVATE ${nvidia_includes})
endforeach()
# Fortified longjmp refuses to change stacks.
target_compile_options(stand_in_driver PRIVATE -U_FORTIFY_SOURCE)
target_compile_definitions(
  stand_in_driver
  PRIVATE HOST_COMPILER="${CMAKE_CXX_COMPILER}" STAND_IN_SOURCES="${CMAKE_CURRENT_SOURCE_DIR}"
          KERNEL_SOURCES="${PROJECT_SOURCE_DIR}/csrc" STAND_IN_OUTPUT="${PROJECT_BINARY_DIR}/stand_in")
add_custom_target(stand_in DEPENDS stand_in_driver stand_in_nvrtc)
