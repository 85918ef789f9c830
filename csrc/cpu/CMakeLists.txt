find_package(Threads REQUIRED)

# Compiled once, for any processor.
file(GLOB common_sources CONFIGURE_DEPENDS *.cpp chains/*.cpp map/*.cpp recurrence/projections.cpp)
list(FILTER common_sources EXCLUDE REGEX "/kernels.cpp$")
add_library(fuselet_cpu STATIC ${common_sources})
target_compile_options(fuselet_cpu PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>)
target_link_libraries(fuselet_cpu PUBLIC fuselet_plan Threads::Threads)
target_precompile_headers(fuselet_cpu PRIVATE ${heavy_headers})

# Compiled once for each instruction set.
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels.cpp conv/*.cpp gibbs/*.cpp map/routines/*.cpp matmul/*.cpp
     recurrence/recurrence.cpp steps/*.cpp)

# GCC interleaves the independent vectors of a long formula only when asked.
set_source_files_properties(map/routines/machine.cpp map/routines/memory_operations.cpp gibbs/unit_rows.cpp
  recurrence/recurrence.cpp PROPERTIES
  COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")

# Linking `fuselet_isa_NAME` compiles a target for that instruction set.
function(add_instruction_set isa)
  if(FUSELET_ISAS AND NOT isa IN_LIST FUSELET_ISAS)
    return()
  endif()
  add_library(fuselet_isa_${isa} INTERFACE)
  target_compile_definitions(fuselet_isa_${isa} INTERFACE FUSELET_ISA=${isa})
  target_compile_options(fuselet_isa_${isa} INTERFACE
    ${ARGN} -ffp-contract=fast -fno-math-errno -fno-trapping-math -Wno-psabi
    $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique -fvect-cost-model=dynamic>)

  add_library(fuselet_kernels_${isa} OBJECT ${kernel_sources})
  target_link_libraries(fuselet_kernels_${isa} PRIVATE fuselet_isa_${isa})
  target_precompile_headers(fuselet_kernels_${isa} PRIVATE ${heavy_headers} vector.h)
  if(FUSELET_SANITIZE MATCHES address)
    # Watching the scope of each vector in an unrolled loop would make the kernels far slower to compile and run.
    target_compile_options(fuselet_kernels_${isa} PRIVATE -fno-sanitize-address-use-after-scope)
  endif()
  set(objects $<FILTER:$<TARGET_OBJECTS:fuselet_kernels_${isa}>,EXCLUDE,cmake_pch>)
  # A sanitizer gives every file an initializer, which sealing forbids.
  if(ARGN AND NOT FUSELET_SANITIZE)
    set(sealed ${CMAKE_CURRENT_BINARY_DIR}/kernels_${isa}.o)
    add_custom_command(OUTPUT ${sealed}
      COMMAND ${CMAKE_COMMAND} -DISA=${isa} "-DOBJECTS=${objects}" -DOUTPUT=${sealed} -DLINKER=${CMAKE_LINKER}
              -DOBJCOPY=${CMAKE_OBJCOPY} -DNM=${CMAKE_NM} -P ${CMAKE_CURRENT_SOURCE_DIR}/seal.cmake
      DEPENDS fuselet_kernels_${isa} ${objects} seal.cmake
      VERBATIM)
    set(objects ${sealed})
  endif()
  target_sources(fuselet_cpu PRIVATE ${objects})
  string(TOUPPER ${isa} name)
  set_property(SOURCE dispatch.cpp APPEND PROPERTY COMPILE_DEFINITIONS FUSELET_HAS_${name})
  set_property(GLOBAL APPEND PROPERTY FUSELET_INSTRUCTION_SETS ${isa})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon)
else()
  add_instruction_set(baseline)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|amd64" AND CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  # Generic tuning would split each unaligned 256-bit access, and vectorize loops with half a register.
  add_instruction_set(avx2 -mavx2 -mfma -mbmi2 -mtune=skylake)
  add_instruction_set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mbmi2 -mtune=skylake-avx512
                      -mprefer-vector-width=512)
endif()
