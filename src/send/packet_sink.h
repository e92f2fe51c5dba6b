#pragma once

#include <algorithm>
#include <functional>
#include <memory>

#include "gpuwire/sender.h"
#include "send/encoding.h"

namespace gpuwire::detail {

class PcapWriter;

/// The array whose packets are being made.
struct ArraySource {
  const std::byte* values = nullptr;
  Encoding encoding;
  std::optional<int> gpu;  ///< Set if a kernel is to read the values.
  CudaStream stream = nullptr;
  std::uint32_t trailer_bytes = 0;  ///< Zeros that follow each packet's samples.
};

struct OutgoingPacket {
  std::uint32_t header_bytes = 0;  ///< With those of the frame, if it has one.
  std::uint32_t sample_bytes = 0;  ///< 0 for a control packet.
  std::uint64_t first_value = 0;   ///< In the array.
  std::int64_t time_ns = 0;        ///< When it should leave, by the system's clock. 0 for at once.
};

/// Makes packets for one queue or file. Failures throw Error.
class PacketSink {
 public:
  explicit PacketSink(const ArraySource& source) : source_(source) {}
  PacketSink(const PacketSink&) = delete;
  PacketSink& operator=(const PacketSink&) = delete;
  virtual ~PacketSink() = default;

  /// Returns where the caller must write the packet's header, before its next call. If the CPU
  /// reads the array, the samples are already behind that.
  virtual std::byte* add(const OutgoingPacket& packet) = 0;
  /// The same for 1 to `most` packets whose values are `value_step` apart, and whose headers all
  /// begin with `frame`. Returns how many, and where the rest of their headers go, end to end.
  virtual std::pair<std::uint32_t, std::byte*> add_several(const OutgoingPacket& first,
                                                           std::uint64_t /*most*/,
                                                           std::uint64_t /*value_step*/,
                                                           std::span<const std::byte> frame) {
    return {1, std::ranges::copy(frame, add(first)).out};
  }
  /// Queues what was added. The source may change afterwards.
  virtual void submit() = 0;
  /// The values that have clipped. Without `waits`, a GPU's latest may be missing.
  virtual std::uint64_t clipped(bool waits) = 0;

 protected:
  std::uint32_t size_of(const OutgoingPacket& packet) const {
    return packet.header_bytes + packet.sample_bytes +
           (packet.sample_bytes != 0 ? source_.trailer_bytes : 0);
  }

  const ArraySource& source_;
};

/// What a sink throws if its queue takes no more bursts.
inline Error queue_has_stopped() {
  return {Layer::lifecycle, "the sender's queue has stopped", "Keep its stream running."};
}

// The source must outlive each of these. They call `on_wait` at least once for each burst.

std::unique_ptr<PacketSink> make_cpu_sink(const ArraySource& source, const StreamQueue& queue,
                                          const std::function<void()>& on_wait);
std::unique_ptr<PacketSink> make_gpu_sink(const ArraySource& source, const StreamQueue& queue,
                                          const std::function<void()>& on_wait);
std::unique_ptr<PacketSink> make_capture_sink(const ArraySource& source, PcapWriter& file,
                                              const std::function<void()>& on_wait);

}  // namespace gpuwire::detail
