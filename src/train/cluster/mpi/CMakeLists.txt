# Loaded only under mpirun, so that no other program needs MPI or waits for it to load.
if(EINLOOM_HAS_MPI)
  add_library(einloom-mpi MODULE communicator.cpp)
  target_include_directories(einloom-mpi PRIVATE
    ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(einloom-mpi PRIVATE MPI::MPI_C)
  einloom_exports(einloom-mpi exports.map)
  target_compile_definitions(einloom-mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
endif()
