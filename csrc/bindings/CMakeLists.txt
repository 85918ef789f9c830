find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module GLOBAL)
execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir OUTPUT_VARIABLE pybind11_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(pybind11 3.0 CONFIG REQUIRED GLOBAL)

# pip installs the module. A plain CMake build leaves it in the package, ready to import.
function(add_python_module name)
  Python_add_library(${name} MODULE WITH_SOABI ${ARGN})
  target_link_libraries(${name} PRIVATE pybind11::headers)
  if(SKBUILD)
    install(TARGETS ${name} DESTINATION fuselet)
  else()
    set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${FUSELET_PACKAGE_DIR})
  endif()
endfunction()

file(GLOB binding_sources CONFIGURE_DEPENDS *.cpp)
add_python_module(_core ${binding_sources})
target_link_libraries(_core PRIVATE fuselet_engine)
set_target_properties(_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 6)
