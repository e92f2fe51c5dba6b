#pragma once

// Writes to a peer's memory from a kernel. Any number of blocks may share a channel. At warp or
// block scope every member makes the call and gets its result, and the call sees what any member
// stored before it. docs/device.md gives the memory ordering.

#include "gpuwire/device/queue.cuh"

namespace gpuwire::device {
namespace detail {

struct alignas(16) Vector {
  std::uint64_t words[2];
};

/// `to` and `from` are alike modulo the unit.
template <class Unit, class Members>
GPUWIRE_DEVICE void copy_by(std::byte* to, const std::byte* from, std::uint64_t bytes) {
  constexpr unsigned kUnroll = 4;
  const std::uint64_t rank = Members::rank();
  const std::uint64_t size = Members::size();
  const std::uint64_t lead = -address_of(to) % sizeof(Unit);
  const std::uint64_t head = lead < bytes ? lead : bytes;
  const std::uint64_t units = (bytes - head) / sizeof(Unit);
  auto* const to_units = reinterpret_cast<Unit*>(to + head);
  const auto* const from_units = reinterpret_cast<const Unit*>(from + head);
  for (std::uint64_t first = rank; first < units; first += kUnroll * size) {
    Unit values[kUnroll] = {};
#pragma unroll
    for (unsigned i = 0; i < kUnroll; ++i) {
      if (first + i * size < units) values[i] = from_units[first + i * size];
    }
#pragma unroll
    for (unsigned i = 0; i < kUnroll; ++i) {
      if (first + i * size < units) to_units[first + i * size] = values[i];
    }
  }
  for (std::uint64_t at = rank; at < head; at += size) to[at] = from[at];
  for (std::uint64_t at = head + units * sizeof(Unit) + rank; at < bytes; at += size)
    to[at] = from[at];
}

template <class Members>
GPUWIRE_DEVICE void copy(std::byte* to, const std::byte* from, std::uint64_t bytes) {
  const std::uint64_t apart = address_of(to) - address_of(from);
  if (apart % sizeof(Vector) == 0) return copy_by<Vector, Members>(to, from, bytes);
  if (apart % sizeof(std::uint32_t) == 0) return copy_by<std::uint32_t, Members>(to, from, bytes);
  copy_by<std::byte, Members>(to, from, bytes);
}

template <Scope kScope>
GPUWIRE_DEVICE void store_directly(const Channel& channel, const Write& write) {
  using Members = Group<kScope>;
  std::byte* const to = channel.remote + write.remote_offset;
  if (write.bytes > kInlineBytes) {
    copy<Members>(to, static_cast<const std::byte*>(write.source), write.bytes);
    if (write.signals) Members::sync();
  } else if (Members::rank() == 0) {
    const std::uint64_t data = inline_data(write);
    const bool is_word = write.bytes == 8 && address_of(to) % 8 == 0;
    if (is_word) store_relaxed(reinterpret_cast<std::uint64_t*>(to), data);
    for (unsigned i = 0; !is_word && i < write.bytes; ++i)
      to[i] = static_cast<std::byte>(data >> 8 * i);
  }
  if (!write.signals || Members::rank() != 0) return;
  // Pairs with the acquiring load in wait_signal(). The barrier extends it to every member's data.
  if (write.bytes != 0) fence(channel.same_gpu);
  store_relaxed(reinterpret_cast<std::uint64_t*>(channel.remote + write.signal_offset),
                write.signal_value);
}

template <Scope kScope>
GPUWIRE_DEVICE Result post(const Channel& channel, const Write& write) {
  using Members = Group<kScope>;
  Members::sync();
  // A word and its signal that fit one store arrive together, so they need no fence. Each branch
  // slows a single thread, so all the conditions are one test.
  const bool is_pair =
      write.bytes == 8 && write.signals && write.signal_offset == write.remote_offset + 8;
  const std::uint64_t astray = (address_of(channel.remote) + write.remote_offset) % 16 |
                               (channel.remote == nullptr ? 1 : 0) |
                               (fits(write.remote_offset, 16, channel.remote_bytes) ? 0 : 1);
  if (is_pair && astray == 0) {
    if (Members::rank() == 0) {
      store_pair(reinterpret_cast<std::uint64_t*>(channel.remote + write.remote_offset),
                 inline_data(write), write.signal_value);
    }
    return Result::ok;
  }
  if (!is_valid(channel, write)) return Result::invalid;
  if (channel.remote != nullptr) {
    store_directly<kScope>(channel, write);
    return Result::ok;
  }
  Result result = Result::ok;
  if (mlx5::is_nic(channel)) {
    if (Members::rank() == 0) result = mlx5::post(channel, write);
  } else if (Run run; Members::rank() == 0 && (result = reserve(channel, 1, run)) == Result::ok) {
    fill(channel, run, 0, write);
    ring(channel, run);
  }
  return Members::share(result);
}

}  // namespace detail

/// Starts a write. See kInlineBytes for `source`.
template <Scope kScope = Scope::thread>
GPUWIRE_DEVICE Result put(const Channel& channel, std::uint64_t remote_offset, const void* source,
                          std::uint64_t bytes) {
  return detail::post<kScope>(channel, {remote_offset, source, bytes});
}

/// Starts a write, and after its data stores `value` in the remote word at `signal_offset`.
/// Quickest is 8 bytes at a multiple of 16, with the signal right behind them.
template <Scope kScope = Scope::thread>
GPUWIRE_DEVICE Result put_signal(const Channel& channel, std::uint64_t remote_offset,
                                 const void* source, std::uint64_t bytes,
                                 std::uint64_t signal_offset, std::uint64_t value) {
  return detail::post<kScope>(channel, {remote_offset, source, bytes, true, signal_offset, value});
}

/// Makes the callers' later signals follow their earlier writes too. Unlike flush(), it does not
/// wait for the peer.
template <Scope kScope = Scope::thread>
GPUWIRE_DEVICE void fence(const Channel& channel) {
  if (channel.remote == nullptr) return;  // A queue keeps that order anyway.
  detail::Group<kScope>::sync();
  // Pairs with the acquiring load in wait_signal(), through this member's next signal.
  if (detail::Group<kScope>::rank() == 0) detail::fence(channel.same_gpu);
}

/// Waits until the callers' earlier writes are in the peer's memory, and their sources are free.
template <Scope kScope = Scope::thread>
GPUWIRE_DEVICE Result flush(const Channel& channel) {
  fence<kScope>(channel);
  Result result = Result::ok;
  if (channel.remote == nullptr && detail::Group<kScope>::rank() == 0) {
    result =
        detail::await_done(channel, detail::load_relaxed(channel.reserved), channel.timeout_ns);
  }
  return detail::Group<kScope>::share(result);
}

/// Waits until the local word at `signal_offset` is at least `value`. The data that it signals can
/// then be read with ordinary loads.
template <Scope kScope = Scope::thread>
GPUWIRE_DEVICE Result wait_signal(const Channel& channel, std::uint64_t signal_offset,
                                  std::uint64_t value, std::uint64_t timeout_ns) {
  const auto* const word = reinterpret_cast<const std::uint64_t*>(channel.local + signal_offset);
  if (!detail::fits(signal_offset, 8, channel.local_bytes) || detail::address_of(word) % 8 != 0)
    return Result::invalid;
  Result result = Result::ok;
  if (detail::Group<kScope>::rank() == 0)
    result = detail::spin(channel, timeout_ns, [&] { return detail::load_acquire(word) >= value; });
  return detail::Group<kScope>::share(result);
}

}  // namespace gpuwire::device
