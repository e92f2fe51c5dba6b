#pragma once

// The path between the two sides of a benchmark: what it is, and what it can do at best.

#include "bench/common/checked_memory.h"
#include "bench/common/pair.h"
#include "memory/buffer.h"

namespace gpuwire::detail {

/// Whether the initiator's own CPU or GPU does the copying.
inline bool is_local_copy(const std::string& transport) {
  return transport == "shm" || transport == "cuda-ipc";
}

/// Throws at once if this side has no such device or GID, rather than after meeting the peer.
void require_rdma(const RdmaOptions& rdma);

/// Both sides call this. It checks and records the hardware that each uses.
void describe_path(Pair& pair, const std::string& transport, const RdmaOptions& rdma,
                   std::optional<int> gpu, Report& report);

/// What the same bytes reach with nothing of gpuwire in the way, in GB/s.
class PathLimit {
 public:
  struct Spec {
    std::string transport;
    bool initiates;
    bool sends;
    const Registration* memory;  ///< The initiator's is overwritten unless it sends.
    int gpu;
    std::optional<int> peer_gpu;  ///< Set if the peer's memory is a GPU's.
    unsigned connections = 4;
    unsigned threads = 1;
    RdmaOptions rdma{};
  };

  /// Both sides make one, together.
  PathLimit(Pair& pair, const Spec& spec);

  /// With one copy for each slot. Over a network, the slots make no difference.
  std::optional<double> rate(const Slots& slots, std::uint32_t iters) const;

 private:
  Spec spec_;
  Buffer stand_in_;  ///< Of the peer's kind.
  std::optional<double> network_rate_;
};

}  // namespace gpuwire::detail
