# What a back end links against. It holds no global state, so a separately loaded module can have its own copy.
add_library(fuselet_plan STATIC graph/describe.cpp graph/profile.cpp graph/steps.cpp)

add_subdirectory(cpu)

# The whole engine, without Python.
file(GLOB engine_sources CONFIGURE_DEPENDS core/*.cpp graph/*.cpp graph/planner/*.cpp autograd/*.cpp ops/*.cpp)
list(FILTER engine_sources EXCLUDE REGEX "graph/(describe|profile|steps).cpp$")
add_library(fuselet_engine STATIC ${engine_sources})
target_link_libraries(fuselet_engine PUBLIC fuselet_cpu)
# Its files are small and share heavy headers, so several compile as one, in a third of the time.
set_target_properties(fuselet_engine PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(source ${engine_sources})
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME folder)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
endforeach()

if(FUSELET_PYTHON)
  add_subdirectory(bindings)
endif()

option(FUSELET_CUDA "Build the CUDA back end" OFF)
if(FUSELET_CUDA)
  add_subdirectory(cuda)
endif()
