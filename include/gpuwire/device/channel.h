#pragma once

// What the host and kernels share. It needs no CUDA.

#include <cstddef>
#include <cstdint>

namespace gpuwire::device {

/// How a call in a kernel has ended.
enum class Result : std::uint32_t {
  ok,
  timeout,
  cancelled,  ///< By DeviceChannel::cancel().
  failed,     ///< DeviceChannel::status() says why.
  invalid,    ///< Out of range or misaligned. Nothing was written.
};

/// Who makes a call: one thread, or all of a warp or block, with the same arguments.
enum class Scope { thread, warp, block };

/// A write of up to this many bytes takes its source from any memory, even a variable, and is done
/// with it on return. A longer one reads the local registration, at any time until flush().
constexpr std::uint64_t kInlineBytes = 8;

/// The send queue of an mlx5 NIC. Its members are not for applications.
struct NicQueue {
  std::uint64_t* doorbell;           ///< The NIC's register. Null on the other paths.
  std::uint64_t* record;             ///< Where the NIC reads how many requests there are.
  std::uint64_t* rung;               ///< The same count, in device memory.
  const std::uint64_t* completions;  ///< The last word of the first.
  std::uint64_t remote_address;
  std::uint32_t ring_bits;
  std::uint32_t completion_bits;
  std::uint32_t completion_words;
  std::uint32_t number;
  std::uint32_t lkey;
  std::uint32_t rkey;
  std::uint32_t most_bytes;
};

/// From DeviceChannel::handle(). Its members are not for applications.
struct Channel {
  std::byte* local;
  std::uint64_t local_bytes;
  std::byte* remote;  ///< Null unless the path is direct.
  std::uint64_t remote_bytes;
  std::uint64_t remote_alignment;
  std::uint64_t timeout_ns;
  const std::uint64_t* result;  ///< In pinned memory.
  bool same_gpu;

  // The queue. Its counts are of entries, or a NIC's work requests, since the start.
  std::uint32_t size_bits;
  std::uint64_t* entries;     ///< In pinned memory.
  const std::uint64_t* done;  ///< In pinned memory.
  std::uint64_t* reserved;    ///< In device memory.
  std::uint64_t* known_done;  ///< In device memory, to save reading `done` over PCIe.
  NicQueue nic;
};

namespace detail {

/// A queue entry is a cache line of words. Each carries the number of its lap in its top byte, so
/// the proxy can tell that all have arrived, in any order, without a fence.
enum Word : unsigned {
  kRemoteOffset,
  kBytes,
  kSource,  ///< The low 56 bits of the local offset, or of the inline data.
  kSignalOffset,
  kSignalValue,  ///< Its low 56 bits.
  kRest,         ///< The top bytes of those two, then kHasSignal.
  kDoorbell,     ///< In a run's first entry: its ticket + 1, above kRunBits of its length.
  kEntryWords = 8,
};
constexpr unsigned kLapShift = 56;
constexpr std::uint64_t kValueBits = (std::uint64_t{1} << kLapShift) - 1;
constexpr std::uint64_t kHasSignal = 1 << 16;
constexpr unsigned kRunBits = 16;

/// An mlx5 NIC's layouts, in little-endian words whose fields are big-endian. The library checks
/// them against <infiniband/mlx5dv.h> when it is built.
namespace mlx5 {

/// A work request is one entry, of up to three segments of two words.
enum Segment : unsigned { kControl = 0, kRemote = 2, kData = 4 };
constexpr unsigned kSegments = 3;
constexpr std::uint32_t kNop = 0x00;
constexpr std::uint32_t kWrite = 0x08;
constexpr std::uint32_t kInline = 0x80000000;
constexpr std::uint64_t kWantsCompletion = 8;
constexpr unsigned kFlagsShift = 24;  ///< In the control segment's second word.
constexpr unsigned kSendRecordShift = 32;

// In the last word of a completion.
constexpr unsigned kCounterShift = 32;
constexpr unsigned kOwnerShift = 56;
constexpr unsigned kKindShift = 60;
constexpr std::uint64_t kSuccess = 0;
constexpr std::uint64_t kUnwritten = 15;

}  // namespace mlx5

}  // namespace detail
}  // namespace gpuwire::device
