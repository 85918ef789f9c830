# The build needs NVIDIA's headers alone: kernels are compiled at run time, and libraries are opened then.
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import nvidia; print(*nvidia.__path__, sep=';', end='')"
  OUTPUT_VARIABLE nvidia_wheels ERROR_QUIET)
foreach(header cuda.h nvrtc.h cublasLt.h cudnn.h crt/host_defines.h)
  string(MAKE_C_IDENTIFIER "FUSELET_INCLUDE_${header}" directory)
  find_path(${directory} ${header} REQUIRED HINTS ${nvidia_wheels} PATHS /usr/local/cuda
            PATH_SUFFIXES cu13/include cudnn/include include)
  list(APPEND nvidia_includes ${${directory}})
endforeach()

file(GLOB device_headers CONFIGURE_DEPENDS kernels/* ../formulas/*.h)
add_custom_command(
  OUTPUT embedded_headers.cpp
  COMMAND ${CMAKE_COMMAND} "-DHEADERS=${device_headers}" -DROOT=${PROJECT_SOURCE_DIR}/csrc
          -DOUTPUT=embedded_headers.cpp -P ${CMAKE_CURRENT_SOURCE_DIR}/embed_headers.cmake
  DEPENDS ${device_headers} embed_headers.cmake
  VERBATIM)

file(GLOB sources CONFIGURE_DEPENDS runtime/*.cpp steps/*.cpp)
add_library(fuselet_cuda OBJECT backend.cpp ${sources} embedded_headers.cpp)
target_include_directories(fuselet_cuda SYSTEM PUBLIC ${nvidia_includes})
target_link_libraries(fuselet_cuda PUBLIC fuselet_plan ${CMAKE_DL_LIBS})
target_precompile_headers(fuselet_cuda PRIVATE ${heavy_headers})

add_library(fuselet_cuda_module MODULE)
target_link_libraries(fuselet_cuda_module PRIVATE fuselet_cuda)
set_target_properties(fuselet_cuda_module PROPERTIES OUTPUT_NAME fuselet_cuda)
if(SKBUILD)
  install(TARGETS fuselet_cuda_module LIBRARY DESTINATION fuselet)
else()
  set_target_properties(fuselet_cuda_module PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${FUSELET_PACKAGE_DIR})
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/cuda/stand_in stand_in EXCLUDE_FROM_ALL)
  add_subdirectory(${PROJECT_SOURCE_DIR}/bench/cuda_layers cuda_layers EXCLUDE_FROM_ALL)
endif()
