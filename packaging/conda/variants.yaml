# The compilers, and the oldest glibc that oneDNN's package allows.
c_compiler: [gcc]
c_compiler_version: ["15"]
cxx_compiler: [gxx]
cxx_compiler_version: ["15"]
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]
