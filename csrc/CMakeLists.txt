# What a back end links against. It holds no global state, so a separately loaded module can have its own copy.
add_library(fuselet_plan STATIC graph/steps.cpp)

add_subdirectory(cpu)

option(FUSELET_CUDA "Build the CUDA back end" OFF)
if(FUSELET_CUDA)
  add_subdirectory(cuda)
endif()
