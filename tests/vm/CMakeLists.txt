# These skip outside the VM of `make test-vm`. That has no GPU, so they use the model of one.
gpuwire_add_test_objects(vm
  bypass_allocation_test.cpp
  bypass_test.cpp
  public_captures_test.cpp
  rdma_command_test.cpp
  rdma_test.cpp
  roce_test.cpp)
gpuwire_add_test_program(vm_tests ON_GPU_MODEL LABELS vm
  LINK gpuwire_test_vm gpuwire_test_suites gpuwire_test_allocations gpuwire_bench)

# These also need the model of a NIC to be loaded into DPDK.
gpuwire_add_test_objects(dpdk_offloads dpdk_offloads_test.cpp)
gpuwire_add_test_program(vm_dpdk_offload_tests ON_GPU_MODEL LABELS vm
  LINK gpuwire_test_dpdk_offloads gpuwire_test_suites)
