# Joins one instruction set's OBJECTS into OUTPUT, in which only the symbols of its own namespace stay global.
#
# The linker keeps one copy of each inline function and template, such as std::vector's members, and could
# pick one that was compiled for AVX-512 for callers on any processor. A sealed object has private copies.

# How the namespace fl::cpu::${ISA} is spelled in a mangled name, after `fl::`.
string(LENGTH ${ISA} length)
set(namespace 3cpu${length}${ISA})

execute_process(COMMAND ${LINKER} -r --force-group-allocation -o ${OUTPUT}.joined ${OBJECTS}
                COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${OBJCOPY} --wildcard --keep-global-symbol=*${namespace}* ${OUTPUT}.joined ${OUTPUT}
                COMMAND_ERROR_IS_FATAL ANY)
file(REMOVE ${OUTPUT}.joined)

# Nothing else may be left global, and no initializer may run when the library loads.
execute_process(COMMAND ${NM} --defined-only ${OUTPUT} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [A-Zu] [^\n]*" leaks "${symbols}")
list(FILTER leaks EXCLUDE REGEX ${namespace})
string(REGEX MATCHALL "_GLOBAL__sub_I[^\n]*" initializers "${symbols}")
if(leaks OR initializers)
  file(REMOVE ${OUTPUT})
  message(FATAL_ERROR "Code for ${ISA} could run on a processor without it: ${leaks} ${initializers}")
endif()
