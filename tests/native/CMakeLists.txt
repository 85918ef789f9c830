set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})

add_executable(fit_a_line fit_a_line.cpp)
target_link_libraries(fit_a_line PRIVATE fuselet_engine)

# It has the pool's source and no kernels, so it builds in seconds.
add_executable(thread_pool thread_pool.cpp ${PROJECT_SOURCE_DIR}/csrc/cpu/threads.cpp)
find_package(Threads REQUIRED)
target_link_libraries(thread_pool PRIVATE Threads::Threads)
