#include "support/failing_stream.h"

#include <cuda_runtime_api.h>

namespace gpuwire::test {

std::shared_ptr<void> fail_launches_on(CudaStream stream) {
  // A query spoils a graph capture, and the stream then refuses work until the capture ends.
  cudaStreamBeginCapture(static_cast<cudaStream_t>(stream), cudaStreamCaptureModeRelaxed);
  cudaStreamQuery(static_cast<cudaStream_t>(stream));
  cudaGetLastError();
  return {stream, [](void* spoiled) {
            cudaGraph_t graph = nullptr;
            cudaStreamEndCapture(static_cast<cudaStream_t>(spoiled), &graph);
            cudaGetLastError();
          }};
}

}  // namespace gpuwire::test
