add_executable(cuda_layers main.cpp)
target_link_libraries(cuda_layers PRIVATE fuselet_cuda)
set_target_properties(cuda_layers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
