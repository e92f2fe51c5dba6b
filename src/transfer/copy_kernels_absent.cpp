// A build without CUDA. Nothing reaches these, since a GPU is required first.

#include "memory/cuda.h"
#include "transfer/copy_kernels.h"

namespace gpuwire::detail {

void load_copy_kernels() {
  cuda::check_launch();
}

void launch_copy(const CopySpan*, std::uint32_t, std::uint64_t, unsigned, const CopyEnd&,
                 CudaStream) {
  cuda::check_launch();
}

void launch_grid_copy(const CopyGrid*, std::uint32_t, std::uint64_t, unsigned, const CopyEnd&,
                      CudaStream) {
  cuda::check_launch();
}

void launch_hold(const std::uint32_t*, std::uint32_t, std::uint64_t, CudaStream) {
  cuda::check_launch();
}

}  // namespace gpuwire::detail
