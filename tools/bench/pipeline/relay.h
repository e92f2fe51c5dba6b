#pragma once

#include <unistd.h>

#include <fstream>

#include "gpuwire/sender.h"
#include "reorder/batch_pool.h"

namespace gpuwire::detail {

/// Converts each batch back, and makes its packets for a NIC that is not there.
class Relay {
 public:
  Relay(const Config& config, std::uint32_t sample_bytes, bool uses_gpu)
      : sender_(with_packet_size(config, sample_bytes), {.rate_gbps = 0}) {
    if (uses_gpu) stream_.emplace();
  }

  void send(Batch& batch) {
    const auto stream = stream_ ? std::optional(stream_->get()) : std::nullopt;
    sender_.send(batch, stream);
    BatchAccess::set_stream(batch, stream);
    if (++batches_ <= kBatchesToSettle) settled_mib_ = resident_mib();
  }
  /// Returns by how many MiB the process has grown since its first batches. Throws Error.
  double close() {
    const double growth = resident_mib() - settled_mib_;
    sender_.close();
    return growth;
  }

 private:
  static constexpr std::uint64_t kBatchesToSettle = 64;

  static Config with_packet_size(Config config, std::uint32_t bytes) {
    config.interfaces[0].rx.reorder_configs[0].send.packet_size = bytes;
    return config;
  }
  static double resident_mib() {
    double pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return pages * getpagesize() / 0x1p20;
  }

  std::optional<GpuStream> stream_;
  Sender sender_;
  std::uint64_t batches_ = 0;
  double settled_mib_ = 0;
};

}  // namespace gpuwire::detail
