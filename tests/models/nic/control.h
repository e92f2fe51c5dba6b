#pragma once

// A test double of libibverbs and libmlx5, with a model of two NICs behind it. mlx5_0 and mlx5_1
// are wired to each other, in one process. It refuses or records what the manual pages forbid. It
// says nothing about a real NIC's speed, or about what they leave out.

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace gpuwire::test::nic {

constexpr std::size_t kMtu = 9000;
/// Its clock is this far behind the system's.
constexpr std::int64_t kClockLagNs = 1'000'000'000'000'000'000;

struct Settings {
  enum class GpuReach { dma_buf, peermem, none } gpu_reach = GpuReach::dma_buf;
  std::function<bool(const void*)> is_on_gpu = [](const void*) { return false; };
  std::function<void(void*, const void*, std::size_t)> copy_with_gpu;
  bool has_clock = true;
  bool has_rss = true;
  bool allows_raw_packets = true;
  /// Whether a frame's checksums are right. Without it, the NIC does not check them.
  std::function<bool(const std::vector<std::uint8_t>&)> checks_frame;
  std::uint32_t completion_bytes = 64;
  std::array<int, 2> numa_nodes{-1, -1};
  /// Each port's P_Keys. Two queue pairs talk only if one is a full member of their partition.
  std::vector<std::uint16_t> partitions{0xffff};
  /// Runs in ibv_reg_mr. While it blocks, the NICs go on working.
  std::function<void()> before_registering = [] {};
};

struct Counts {
  std::uint64_t objects = 0;  ///< That exist now.
  std::uint64_t rules = 0;    ///< Of those, flow rules.
  std::uint64_t posts = 0;    ///< Calls of ibv_post_send.
  std::uint64_t requests = 0;
  std::uint64_t signalled = 0;
  std::uint64_t inlined = 0;
  std::uint64_t most_parts = 0;       ///< In one request.
  std::uint64_t gpu_bytes = 0;        ///< That the NIC has moved to or from a GPU.
  std::uint64_t left_to_kernel = 0;   ///< Frames that no rule took.
  std::uint64_t receiving_pairs = 0;  ///< Raw queue pairs that have had a frame.
  std::uint64_t rate_limit_kbps = 0;  ///< The last that was set.
  std::uint64_t marked = 0;           ///< Frames that a rule has marked.
  std::uint64_t relaxed_bytes = 0;    ///< Written to a peer by a key with relaxed ordering.
  std::uint64_t strict_bytes = 0;     ///< By any other key.
  std::array<std::uint64_t, 2> target_bytes{};  ///< That peers have read or written by each NIC.
  std::vector<std::string> violations;
};

/// Forgets all but the objects that exist.
void reset(const Settings& settings);
Counts counts();
/// After this many more work requests, one fails.
void fail_after(std::uint64_t requests, ibv_wc_status status);
/// Nothing more gets through this NIC.
void unplug(int port);
/// Moves the port's GID to that index, as a network interface that goes down and up does.
void move_gid(int port, int index);
/// While so, what is posted does not leave.
void stall(bool stalls);

}  // namespace gpuwire::test::nic
