add_library(sweep_faults MODULE sweep_faults.c)
target_link_libraries(sweep_faults PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(sweep_faults PROPERTIES C_VISIBILITY_PRESET default)

# Built against NVIDIA's headers, so the probe's own names and numbers are checked against those.
find_path(RW_SWEEP_NCCL_INCLUDE nccl.h HINTS ${RW_CUDA_INCLUDE})
if(RW_CUDA_INCLUDE AND RW_SWEEP_NCCL_INCLUDE AND EXISTS ${RW_CUDA_INCLUDE}/cublas_v2.h)
  add_library(sweep_standin MODULE sweep_standin.c)
  target_include_directories(sweep_standin SYSTEM PRIVATE ${RW_CUDA_INCLUDE} ${RW_SWEEP_NCCL_INCLUDE})
  set_target_properties(sweep_standin PROPERTIES C_VISIBILITY_PRESET default)
endif()
