# What a back end links against. It holds no global state, so a separately loaded module can have its own copy.
add_library(fuselet_plan STATIC graph/describe.cpp graph/steps.cpp)

add_subdirectory(cpu)

# The whole engine, without Python.
file(GLOB engine_sources CONFIGURE_DEPENDS core/*.cpp graph/*.cpp graph/planner/*.cpp autograd/*.cpp ops/*.cpp)
list(FILTER engine_sources EXCLUDE REGEX "graph/(describe|steps).cpp$")
add_library(fuselet_engine STATIC ${engine_sources})
target_link_libraries(fuselet_engine PUBLIC fuselet_cpu)

if(FUSELET_PYTHON)
  add_subdirectory(bindings)
endif()

option(FUSELET_CUDA "Build the CUDA back end" OFF)
if(FUSELET_CUDA)
  add_subdirectory(cuda)
endif()
