# Loaded only under mpirun, so that no other program needs MPI or waits for it to load.
if(EINLOOM_HAS_MPI)
  add_library(einloom-mpi MODULE communicator.cpp)
  target_link_libraries(einloom-mpi PRIVATE einloom-internal MPI::MPI_C)
  target_compile_definitions(einloom-mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
endif()
