set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})

add_executable(fit_a_line fit_a_line.cpp)
target_link_libraries(fit_a_line PRIVATE fuselet_engine)

# It has the pool's source and no kernels, so it builds in seconds.
add_executable(thread_pool thread_pool.cpp ${PROJECT_SOURCE_DIR}/csrc/cpu/threads.cpp)
find_package(Threads REQUIRED)
target_link_libraries(thread_pool PRIVATE Threads::Threads)

if(FUSELET_SANITIZE)
  # Watching the reference formulas would take longer than watching the kernels.
  target_compile_options(bench_kernels PRIVATE -O2 -fno-sanitize=all)
endif()
if(FUSELET_SANITIZE STREQUAL "thread")
  set_property(SOURCE ${PROJECT_SOURCE_DIR}/csrc/cpu/threads.cpp TARGET_DIRECTORY fuselet_cpu PROPERTY HEADER_FILE_ONLY ON)
  target_sources(fuselet_cpu PRIVATE dealt_regions.cpp)
endif()

option(FUSELET_EMULATE_AVX512 "For tests: fill the avx2 instruction set with the kernels of avx512" OFF)
if(FUSELET_EMULATE_AVX512)
  target_compile_options(fuselet_isa_avx2 INTERFACE -include${CMAKE_CURRENT_SOURCE_DIR}/emulated_avx512.h)
endif()
