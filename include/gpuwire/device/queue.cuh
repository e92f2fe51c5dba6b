#pragma once

// The queue under the proxy path, for kernels that fill and ring it themselves. Any number of
// threads may each have a run of their own. The proxy takes runs in the order of reserve(), so ring
// each soon.

#include <cstring>

#include "gpuwire/device/primitives.cuh"

namespace gpuwire::device {

/// Ok, cancelled or failed. It reads host memory, which takes about a microsecond.
GPUWIRE_DEVICE Result status(const Channel& channel) {
  return static_cast<Result>(detail::load_relaxed(channel.result));
}

struct Write {
  std::uint64_t remote_offset = 0;
  const void* source = nullptr;  ///< See kInlineBytes.
  std::uint64_t bytes = 0;
  bool signals = false;
  std::uint64_t signal_offset = 0;  ///< Of a remote word, at an address that is a multiple of 8.
  std::uint64_t signal_value = 0;
};

/// Entries that one thread has reserved.
struct Run {
  std::uint64_t first = 0;
  std::uint32_t count = 0;
  bool reads_memory = false;
};

namespace detail {

GPUWIRE_DEVICE bool fits(std::uint64_t offset, std::uint64_t bytes, std::uint64_t size) {
  return offset <= size && bytes <= size - offset;
}

GPUWIRE_DEVICE std::uint64_t address_of(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

GPUWIRE_DEVICE bool is_valid(const Channel& channel, const Write& write) {
  return fits(write.remote_offset, write.bytes, channel.remote_bytes) &&
         (write.bytes <= kInlineBytes || fits(address_of(write.source) - address_of(channel.local),
                                              write.bytes, channel.local_bytes)) &&
         (!write.signals || (fits(write.signal_offset, 8, channel.remote_bytes) &&
                             (channel.remote_alignment + write.signal_offset) % 8 == 0));
}

GPUWIRE_DEVICE std::uint64_t inline_data(const Write& write) {
  std::uint64_t data = 0;
  if (write.bytes == kInlineBytes) {
    memcpy(&data, write.source, kInlineBytes);  // A variable then stays in its register.
    return data;
  }
#pragma unroll
  for (unsigned i = 0; i < kInlineBytes; ++i) {
    if (i < write.bytes)
      data |= std::uint64_t{static_cast<const unsigned char*>(write.source)[i]} << 8 * i;
  }
  return data;
}

/// The only loop in the API that waits.
template <class Ready>
GPUWIRE_DEVICE Result spin(const Channel& channel, std::uint64_t timeout_ns, Ready ready) {
  // The clock and the status are both slow to read, so a short wait reads neither.
  constexpr unsigned kPolls = 8;
  constexpr std::uint64_t kStatusEveryNs = 50'000;
  std::uint64_t start = 0;
  std::uint64_t asked = 0;
  for (;;) {
    for (unsigned i = 0; i < kPolls; ++i) {
      if (ready()) return Result::ok;
    }
    const std::uint64_t now = now_ns();
    if (start == 0) start = asked = now;
    if (now - start >= timeout_ns) return Result::timeout;
    if (now - asked < kStatusEveryNs) continue;
    asked = now;
    if (const Result result = status(channel); result != Result::ok)
      return ready() ? Result::ok : result;
  }
}

GPUWIRE_DEVICE Result await_done(const Channel& channel, std::uint64_t count,
                                 std::uint64_t timeout_ns) {
  std::uint64_t done = 0;
  // Pairs with the proxy's store, after which it reads neither those entries nor their sources.
  const Result result =
      spin(channel, timeout_ns, [&] { return (done = load_acquire(channel.done)) >= count; });
  store_relaxed(channel.known_done, done);  // A race only makes it older.
  return result;
}

GPUWIRE_DEVICE std::uint64_t* entry_at(const Channel& channel, std::uint64_t ticket) {
  return channel.entries + (ticket & ((std::uint64_t{1} << channel.size_bits) - 1)) * kEntryWords;
}

}  // namespace detail

/// Waits for room for `count` entries. Invalid on the direct path, which has no queue. After a
/// timeout the queue has a hole, and carries nothing more.
GPUWIRE_DEVICE Result reserve(const Channel& channel, std::uint32_t count, Run& run) {
  const std::uint64_t size = std::uint64_t{1} << channel.size_bits;
  if (channel.remote != nullptr || count == 0 || count > size) return Result::invalid;
  const std::uint64_t known = detail::load_relaxed(channel.known_done);
  run = {detail::fetch_add(channel.reserved, count), count, false};
  if (run.first + count <= known + size) return Result::ok;
  return detail::await_done(channel, run.first + count - size, channel.timeout_ns);
}

/// Call it once for each index of the run. An invalid write leaves an entry that does nothing.
GPUWIRE_DEVICE Result fill(const Channel& channel, Run& run, std::uint32_t index,
                           const Write& write) {
  using detail::kLapShift;
  using detail::kValueBits;
  if (index >= run.count) return Result::invalid;
  const bool valid = detail::is_valid(channel, write);
  const bool reads_memory = write.bytes > kInlineBytes;
  run.reads_memory |= reads_memory;
  const std::uint64_t source =
      reads_memory ? detail::address_of(write.source) - detail::address_of(channel.local)
                   : detail::inline_data(write);
  const std::uint64_t rest = source >> kLapShift | write.signal_value >> kLapShift << 8 |
                             (valid && write.signals ? detail::kHasSignal : 0);

  const std::uint64_t ticket = run.first + index;
  const std::uint64_t lap = ((ticket >> channel.size_bits) + 1) << kLapShift;
  std::uint64_t* const entry = detail::entry_at(channel, ticket);
  detail::store_pair(entry + detail::kRemoteOffset, lap | (valid ? write.remote_offset : 0),
                     lap | (valid ? write.bytes : 0));
  detail::store_pair(entry + detail::kSource, lap | (source & kValueBits),
                     lap | (write.signal_offset & kValueBits));
  detail::store_pair(entry + detail::kSignalValue, lap | (write.signal_value & kValueBits),
                     lap | rest);
  return valid ? Result::ok : Result::invalid;
}

/// Hands a filled run to the proxy.
GPUWIRE_DEVICE void ring(const Channel& channel, const Run& run) {
  // Pairs with the proxy's acquiring load of the doorbell, and publishes the sources.
  if (run.reads_memory) detail::fence(false);
  detail::store_relaxed(detail::entry_at(channel, run.first) + detail::kDoorbell,
                        (run.first + 1) << detail::kRunBits | run.count);
}

/// Ok once the run, and every earlier one, is in the peer's memory.
GPUWIRE_DEVICE Result poll(const Channel& channel, const Run& run, std::uint64_t timeout_ns) {
  if (channel.remote != nullptr) return Result::invalid;
  return detail::await_done(channel, run.first + run.count, timeout_ns);
}

}  // namespace gpuwire::device
