#pragma once

#include <span>
#include <vector>

#include "base/clock.h"
#include "gpuwire/batch.h"
#include "reorder/cpu_kernels.h"
#include "traffic/traffic.h"

namespace gpuwire::detail {

/// Fills `slot` with what `samples` become, one sample at a time and with no vector code.
void convert_plainly(const Conversion& conversion, std::span<const std::byte> samples,
                     std::span<std::byte> slot);

/// Checks batches against the traffic that was generated for them: every byte, and the mask.
class Verifier {
 public:
  /// It checks the first `at_least` batches, and after that as many as it can in `share` of the
  /// time, so that it does not cause overruns itself. `traffic` must be predictable.
  Verifier(const Traffic& traffic, std::uint64_t at_least, double share);

  /// Throws an Error of layer measurement at the first wrong byte.
  void offer(const Batch& batch);
  std::uint64_t verified() const { return verified_; }

 private:
  void check(const Batch& batch);
  void predict(const Batch& batch, std::size_t slot, std::span<const std::byte> actual);

  const Traffic& traffic_;
  Conversion conversion_;
  CpuConverter converter_;
  std::uint64_t at_least_;
  double share_;
  TimePoint start_;
  Duration spent_{};
  bool lost_track_ = false;
  std::uint64_t verified_ = 0;
  std::size_t checked_plainly_ = 0;
  std::vector<std::uint8_t> present_;
  std::vector<std::byte> packet_;
  std::vector<std::byte> expected_;
  std::vector<std::byte> piece_;
};

}  // namespace gpuwire::detail
