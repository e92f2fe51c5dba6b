#pragma once

// The suite of the device API. A test program gives it paths to run on.

#include <functional>

#include "memory/gpu.h"
#include "support/scenarios.h"
#include "support/targets.h"
#include "support/testing.h"

namespace gpuwire::test {

struct DevicePath {
  const char* name;
  const char* path;
  const char* transport;
  MemoryKind kind;
  std::uint64_t turns;  ///< As many as a real GPU does in a moment.
  /// Makes a model of a NIC, if the path runs on one. No other process can reach that.
  std::function<std::shared_ptr<void>()> make_nic{};
};

class GpuWrites : public testing::TestWithParam<DevicePath> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_GPU();
    if (GetParam().make_nic) {
      nic_ = GetParam().make_nic();
    } else if (GetParam().transport == std::string("rdma")) {
      SKIP_OUTSIDE_VM();
    }
    counts_ = detail::Buffer(sizeof(ScenarioCounts), {MemoryKind::host_pinned});
    for (auto& engine : engines_)
      engine.emplace(TransferOptions{.transport = GetParam().transport});
    for (const int side : {0, 1})
      memories_[side] =
          engines_[side]->allocate(kMostGroups * Exchange::kPerGroup, GetParam().kind);
    reset();
  }

  DeviceChannel open(int side, std::span<const std::byte> descriptor) {
    // A short queue, so that it fills and wraps.
    return {*memories_[side], descriptor, {.path = GetParam().path, .queue_size = 16}};
  }
  DeviceChannel open(int side) { return open(side, memories_[1 - side]->descriptor()); }

  void reset() {
    counts() = {};
    const Bytes zeros(memories_[0]->size());
    for (const auto& memory : memories_)
      detail::copy_now(memory->data(), zeros.data(), zeros.size(), 0);
  }

  ScenarioCounts& counts() const { return counts_.as<ScenarioCounts>().front(); }
  std::uint64_t count_of(device::Result result) const {
    return counts().results[static_cast<unsigned>(result)];
  }
  static bool is_model() { return detail::cuda::device_info(0).name == "model"; }
  static bool is_direct() { return GetParam().path == std::string("direct"); }

  static constexpr unsigned kMostGroups = 32;
  std::shared_ptr<void> nic_;
  detail::Buffer counts_;
  std::array<std::optional<TransferEngine>, 2> engines_;
  std::array<std::optional<Registration>, 2> memories_;
};

inline std::string name_of_path(const testing::TestParamInfo<DevicePath>& path) {
  return path.param.name;
}

}  // namespace gpuwire::test
