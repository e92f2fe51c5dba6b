// A build without CUDA. Set-up refuses a GPU stage long before any of these could run.

#include "memory/cuda.h"
#include "reorder/gpu_kernels.h"

namespace gpuwire::detail {

void load_kernels(const Conversion&) {
  cuda::check_launch();
}

void launch_moves(const GpuOutput&, const Conversion&, const Move*, std::uint32_t, std::uint32_t,
                  CudaStream) {
  cuda::check_launch();
}

void launch_conversion(const GpuOutput&, const Conversion&, const RawBatches&, CudaStream) {
  cuda::check_launch();
}

void launch_probe(CudaStream) {
  cuda::check_launch();
}

void launch_copies(std::byte*, const Move*, std::uint32_t, std::uint32_t, CudaStream) {
  cuda::check_launch();
}

void launch_row_copies(std::byte*, std::span<const Rows>, CudaStream) {
  cuda::check_launch();
}

void launch_gaps(const BatchGaps&, CudaStream) {
  cuda::check_launch();
}

void launch_side_jobs(const Conversion&, const SideJob*, std::uint32_t, std::uint32_t*,
                      CudaStream) {
  cuda::check_launch();
}

void launch_speculation(const GpuOutput&, const Conversion&, const Speculation&, std::uint32_t,
                        CudaStream) {
  cuda::check_launch();
}

void launch_examine(const GpuOutput&, const Conversion&, const Speculation&, Unplaced*,
                    CudaStream) {
  cuda::check_launch();
}

void launch_summary(SpeculationSummary*, std::uint32_t, SpeculationSummary*, CudaStream) {
  cuda::check_launch();
}

void launch_finalize(const GpuOutput&, const Finalization&, CudaStream) {
  cuda::check_launch();
}

void launch_locate(const Layout&, const Packet*, std::uint32_t, Located*, CudaStream) {
  cuda::check_launch();
}

void launch_gather(bool, const Packet*, std::uint32_t, Datagram*, std::byte*, std::uint32_t,
                   std::uint32_t, CudaStream) {
  cuda::check_launch();
}

}  // namespace gpuwire::detail
