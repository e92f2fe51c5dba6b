#pragma once

#include <array>
#include <cstdint>

namespace gpuwire::test::nic {

/// The address of the port that dpdk_model.cpp turns into a model of a NIC, if it is preloaded.
constexpr const char* kDpdkModel = "net_ring9";
/// Its clock counts the steady clock's time in these.
constexpr double kTicksPerNs = 0.15625;

/// Since the port was last configured.
struct DpdkCounts {
  std::array<std::uint64_t, 4> received;  ///< By each queue.
  std::uint64_t left_to_kernel;
  std::uint64_t scheduled;
  std::uint64_t marked;
  std::uint64_t external_bytes;  ///< Moved to or from memory that is not DPDK's.
};

}  // namespace gpuwire::test::nic

extern "C" gpuwire::test::nic::DpdkCounts gpuwire_dpdk_model_counts();
