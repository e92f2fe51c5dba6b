gpuwire_add_test_objects(gpu_model gpu/kernels.cpp gpu/memory.cpp gpu/streams.cpp)
gpuwire_add_test_objects(model_scenarios gpu/scenarios_model.cpp)
target_include_directories(gpuwire_test_model_scenarios BEFORE PRIVATE gpu/include)
target_compile_options(gpuwire_test_model_scenarios PRIVATE -Wno-unknown-pragmas -fno-strict-aliasing)

# Tests on the doubles of libibverbs and libmlx5.
add_subdirectory(nic)
gpuwire_add_test_objects(on_nic ibverbs_test.cpp mlx5_test.cpp rdma_model_test.cpp
  several_nics_test.cpp)
set(parts LABELS nic LINK gpuwire_test_on_nic gpuwire_test_suites gpuwire_mlx5_double)
gpuwire_add_test_program(nic_tests ${parts})
gpuwire_add_test_program(nic_tests_on_gpu_model ON_GPU_MODEL ${parts})

gpuwire_add_test_objects(plain_doorbell nic/plain_doorbell.cpp)
if(GPUWIRE_HAS_CUDA)
  target_link_libraries(nic_tests PRIVATE gpuwire_test_plain_doorbell)
  target_link_options(nic_tests PRIVATE LINKER:--wrap=cudaHostRegister)
endif()
