#pragma once

// What the host and kernels share. It needs no CUDA.

#include <cstddef>
#include <cstdint>

namespace gpuwire::device {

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

  // The queue. Its counts are of entries since the start.
  std::uint32_t size_bits;
  std::uint64_t* entries;     ///< In pinned memory.
  const std::uint64_t* done;  ///< In pinned memory.
  std::uint64_t* reserved;    ///< In device memory.
  std::uint64_t* known_done;  ///< In device memory, to save reading `done` over PCIe.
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

}  // namespace detail
}  // namespace gpuwire::device
