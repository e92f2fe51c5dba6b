#pragma once

// The host's side of writes that a kernel issues. Kernels include gpuwire/device/put.cuh.

#include <chrono>
#include <memory>
#include <span>
#include <string>

#include "gpuwire/device/channel.h"
#include "gpuwire/transfer.h"

namespace gpuwire {

/// How a DeviceChannel's writes reach the peer. docs/device.md describes the paths.
struct DeviceChannelOptions {
  int gpu = 0;  ///< Where the kernels run.
  /// "direct" stores into the peer's mapped memory. "proxy" has a thread drain a queue into the
  /// engine's transport. "auto" is direct where that is possible and the transport is not forced.
  /// "mlx5", which is experimental, has kernels drive such a NIC themselves.
  std::string path = "auto";
  std::size_t queue_size = 1024;  ///< A power of two, up to 32768, or on the mlx5 path 4096.
  /// For a kernel's waits on the queue: for room in it, and in flush().
  std::chrono::nanoseconds timeout = std::chrono::seconds(10);
  /// How long an idle proxy polls before it begins to nap for 20 µs at a time.
  std::chrono::nanoseconds spin = std::chrono::milliseconds(10);
};

/// Lets kernels write to one remote registration, and wait for signals in a local one.
/// Kernels must have ended before it is destroyed. On the direct path, the peer's deregister()
/// waits for that, since only this side can know that its kernels have stopped.
class GPUWIRE_API DeviceChannel {
 public:
  /// Connects `local`, which is device or pinned memory and must outlive the channel, to the
  /// registration that `descriptor` names. Throws Error.
  DeviceChannel(const Registration& local, std::span<const std::byte> descriptor,
                const DeviceChannelOptions& options = {});
  DeviceChannel(DeviceChannel&&) noexcept;
  DeviceChannel& operator=(DeviceChannel&&) noexcept;
  ~DeviceChannel();

  /// What kernels take, by value. It is valid for as long as the channel lives.
  const device::Channel& handle() const noexcept;
  /// The path that was chosen: "direct", "proxy" or "mlx5".
  const std::string& path() const noexcept;
  /// The transport that maps the peer's memory, or carries the proxy's writes.
  const std::string& transport() const noexcept;
  /// As Session::reason().
  const std::string& reason() const noexcept;

  /// Returns `done` until something fails. Kernels then get Result::failed. For any thread.
  TransferStatus status() const noexcept;
  /// Makes every wait in its kernels, now and later, return Result::cancelled. From any thread.
  void cancel() noexcept;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace gpuwire
