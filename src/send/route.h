#pragma once

#include <vector>

#include "gpuwire/sender.h"
#include "net/address.h"
#include "packet/bit_field.h"
#include "packet/frame_builder.h"

namespace gpuwire::detail {

/// Writes the Ethernet header of a destination's frames, and unless they are eCPRI, IPv4 and UDP's.
class FrameHeader {
 public:
  FrameHeader(const UdpFrame& frame, bool is_ecpri, const SendConfig& send)
      : frame_(frame), is_ecpri_(is_ecpri), ttl_(send.ttl), dscp_(send.dscp) {
    frame_.size = 0;
  }

  /// `size` is that of the whole frame.
  void write(std::uint32_t size, std::byte* to) {
    if (size != frame_.size) prepare(size);
    if (is_ecpri_) {
      std::memcpy(to, bytes_.data(), kEthernetBytes);
    } else {
      std::memcpy(to, bytes_.data(), kPlainHeaderBytes);
    }
  }

 private:
  void prepare(std::uint32_t size);

  UdpFrame frame_;
  bool is_ecpri_;
  std::optional<std::uint8_t> ttl_;
  std::uint8_t dscp_;
  std::array<std::byte, kPlainHeaderBytes> bytes_{};
};

struct Destination {
  Endpoint address;
  std::optional<FrameHeader> frame{};  ///< Empty on a socket, which adds its own headers.
  std::size_t queue = 0;               ///< Its place among the route's queues.
};

/// Where a stage's stream goes, and what its packets need to reach that stage.
struct SendRoute {
  /// `stage` is one of the given config's. Throws Error.
  SendRoute(const Config& given, const ReorderConfig& stage, const SenderOptions& options);

  /// Header bits that the stage's flow or `send.fields` ask for.
  struct Constant {
    Bits bits;  ///< From the start of the UDP payload or eCPRI message.
    std::uint64_t value = 0;
  };

  std::vector<Destination> destinations;
  /// For a Stream that has an interface for each of the route's queues, but no queues yet.
  Config config;
  std::uint32_t frame_bytes = 0;  ///< What FrameHeader writes.
  bool is_ecpri = false;
  /// The flow matches eCPRI's common header, which the method's own writer leaves out.
  bool needs_ecpri_length = false;
  std::uint32_t longest_payload = 0;  ///< That fits the path and the receiver's buffers.
  /// Over TCP, the size of every packet, since nothing else tells where one ends.
  std::optional<std::uint32_t> message_size;
  std::vector<Constant> constants;
  bool reaches_gpu_memory = false;  ///< The config's NIC does, so packets may stay there.
};

}  // namespace gpuwire::detail
