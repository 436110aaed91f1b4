# The cpu device tells oneDNN through OpenMP how many threads to plan for, and calls it from its own
# parallel regions. Another runtime would ignore both.
if(NOT DNNL_CPU_RUNTIME STREQUAL "OMP")
  message(FATAL_ERROR
    "einloom: the oneDNN in ${dnnl_DIR} has the threading runtime \"${DNNL_CPU_RUNTIME}\", and the "
    "cpu device needs OpenMP. Use one built with -DONEDNN_CPU_RUNTIME=OMP, as conda-forge's "
    "onednn=*=omp*, or leave the device out with -DEINLOOM_CPU=OFF.")
endif()
