#pragma once

#include "memory/gpu.h"
#include "models/nic/control.h"
#include "support/testing.h"

namespace gpuwire::test {

/// A test's use of the model of a NIC. At its end, no rule of the manuals may have been broken, and
/// nothing may be left, so declare it before what uses the NIC.
class NicModel {
 public:
  explicit NicModel(nic::Settings settings = {}) {
    if (gpu_count() > 0) {
      settings.is_on_gpu = [](const void* memory) {
        const auto known = detail::cuda::find_allocation(memory);
        return known && known->kind == MemoryKind::device;
      };
    }
    if (gpu_count() > 0 && detail::cuda::device_info(0).name != "model") {
      stream_.emplace();
      settings.copy_with_gpu = [this](void* to, const void* from, std::size_t bytes) {
        detail::cuda::copy(to, from, bytes, stream_->get());
        stream_->synchronize();
      };
    }
    nic::reset(settings);
  }
  NicModel(const NicModel&) = delete;
  NicModel& operator=(const NicModel&) = delete;
  ~NicModel() {
    EXPECT_THAT(nic::counts().violations, IsEmpty());
    EXPECT_EQ(nic::counts().objects, 0);
    nic::reset({});
  }

 private:
  std::optional<detail::GpuStream> stream_;
};

}  // namespace gpuwire::test
