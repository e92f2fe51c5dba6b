#pragma once

// Queue pairs, and reliable connections between them whose addresses travel by other means.

#include <array>

#include "base/export.h"
#include "gpuwire/transfer.h"
#include "verbs/completions.h"

namespace gpuwire::detail {

/// Grants the most inline bytes that it can, up to those asked for, and says so in `wanted`.
/// Throws Error.
VerbsPtr<ibv_qp> make_queue_pair(const RdmaDevice& device, ibv_qp_init_attr& wanted);
/// The most requests that an RC send queue of an mlx5 NIC takes. The device reports its limit in
/// blocks of 64 bytes, and each request has four.
inline std::uint32_t most_mlx5_requests(const RdmaDevice& device) {
  return device.limits.orig_attr.max_qp_wr / 4;
}

/// Sets only the state. In IBV_QPS_ERR, all that is posted completes as flushed. Returns an errno.
int set_state(ibv_qp* pair, ibv_qp_state state);

/// 4.096 µs × 2^16 for an acknowledgement, so that a dead path shows in about 2 s.
constexpr std::uint8_t kAckTimeout = 16;
/// One below the most, which Soft-RoCE takes to mean for ever.
constexpr std::uint8_t kRetries = 6;
/// A sender waits for a receive buffer for as long as it takes.
constexpr std::uint8_t kRnrRetries = 7;
/// How long a sender waits after finding no receive buffer: 0.04 ms.
constexpr std::uint8_t kRnrTimer = 4;

/// What the other side needs to connect to a queue pair.
struct QpAddress {
  std::array<std::uint8_t, 16> gid;
  std::uint32_t number;
  std::uint32_t sequence;
  std::uint16_t lid;
  std::uint16_t reads;  ///< That it answers at once.
  std::uint16_t mtu;
  std::uint16_t link_layer;
};

/// A device, and the GID by which its queue pairs are reached.
class GPUWIRE_TOOLS_API RdmaEndpoint {
 public:
  /// `address` is this side's IP address. Throws Error.
  RdmaEndpoint(const RdmaOptions& given, const std::string& address);
  /// It opens the device, unless it is given one.
  RdmaEndpoint(RdmaOptions given, RdmaChoice chosen,
               std::shared_ptr<const RdmaDevice> opened = nullptr);

  QpAddress address_of(const ibv_qp& pair) const;
  /// Makes a new RC queue pair ready to send. `own` is what the other side was given. Throws Error.
  void connect(ibv_qp& pair, const QpAddress& own, const QpAddress& other) const;
  /// Such as "mlx5_0:1, GID 3 (RoCE v2), MTU 4096".
  std::string describe(const QpAddress& other) const;

  const RdmaOptions options;
  const RdmaChoice choice;
  const std::shared_ptr<const RdmaDevice> shared_device;
  const RdmaDevice& device = *shared_device;

 private:
  ibv_gid gid_{};
  const std::uint16_t partition_ = device.choose_partition();
};

/// An RC queue pair with a completion queue of its own.
struct GPUWIRE_TOOLS_API ReliablePair {
  /// Throws Error.
  ReliablePair(const RdmaEndpoint& endpoint, const ibv_qp_cap& wanted, std::size_t completions);

  /// Sends an empty write and waits for its acknowledgement. Throws Error.
  void probe(const RdmaEndpoint& endpoint);

  CompletionQueue queue;
  VerbsPtr<ibv_qp> pair;
  ibv_qp_cap granted;
  QpAddress address;
};

}  // namespace gpuwire::detail
