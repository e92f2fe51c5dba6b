#include "current_streams.h"

#include "memory/gpu.h"

namespace gpuwire::python {
namespace {

/// Null unless the program has imported it.
nb::handle find_module(const char* name) {
  return PyDict_GetItemString(PyImport_GetModuleDict(), name);
}

/// Leaves out the default stream, and lists no stream twice.
std::vector<UserStream> current_streams(int gpu) {
  std::vector<UserStream> streams;
  const auto add = [&](nb::handle stream, const char* attribute) {
    const auto handle = nb::cast<std::uintptr_t>(stream.attr(attribute));
    if (is_default_stream(handle)) return;
    const auto pointer = std::bit_cast<CudaStream>(handle);
    if (streams.empty() || streams[0].handle != pointer)
      streams.push_back({pointer, nb::borrow(stream)});
  };
  // Asking a PyTorch that has not used CUDA would start it, or fail in a build for the CPU.
  if (const nb::handle torch = find_module("torch.cuda");
      torch && nb::cast<bool>(torch.attr("is_initialized")()))
    add(torch.attr("current_stream")(gpu), "cuda_stream");
  if (const nb::handle cupy = find_module("cupy.cuda"))
    add(cupy.attr("get_current_stream")(gpu), "ptr");
  return streams;
}

}  // namespace

std::optional<UserStream> follow_current_streams(std::span<const int> gpus, bool can_name_stream) {
  for (const int gpu : gpus) {
    std::vector<UserStream> streams = current_streams(gpu);
    if (streams.empty()) continue;
    if (can_name_stream && streams.size() == 1) return std::move(streams[0]);
    // A request names one stream, so the default stream waits for the others on its behalf.
    const detail::GpuScope scope(gpu);
    detail::GpuEvent reached;
    for (const UserStream& stream : streams) {
      reached.record(stream.handle);
      reached.block(detail::cuda::kDefaultStream);
    }
  }
  return std::nullopt;
}

}  // namespace gpuwire::python
