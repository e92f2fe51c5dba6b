// A build without CUDA. Nothing reaches this, since no array can be on a GPU.

#include "memory/cuda.h"
#include "send/pack_kernel.h"

namespace gpuwire::detail {

void launch_pack(const Encoding&, const PackWork&, CudaStream) {
  cuda::check_launch();
}

}  // namespace gpuwire::detail
