# Writes OUTPUT, a C++ file that holds the text of HEADERS under their paths from ROOT, for NVRTC to include.
set(entries "")
foreach(header IN LISTS HEADERS)
  file(READ ${header} source)
  file(RELATIVE_PATH name ${ROOT} ${header})
  string(APPEND entries "{\"${name}\", R\"embedded(${source})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"cuda/runtime/headers.h\"
std::span<const fl::cuda::Header> fl::cuda::embedded_headers() {
  static constexpr Header headers[] = {\n${entries}};
  return headers;
}
")
