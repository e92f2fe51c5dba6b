#pragma once

// What `write-lat` and `write-bw` share: the client and server, and each one's means of writing.

#include "bench/write/write.h"
#include "gpuwire/device_channel.h"
#include "peer/wire.h"

namespace gpuwire::detail {

/// One side of a run.
struct Side {
  const WriteOptions& options;
  Pair& pair;
  Report& report;
  bool is_client;
  int gpu;
  std::vector<std::string> surfaces;
  std::vector<std::uint64_t> sizes;
  /// Whether two processes would run kernels on one GPU.
  bool shares_gpu;
  /// What is put here lasts until both sides have ended. With --local, a side may be writing
  /// straight into the memory of one that has been interrupted.
  std::shared_ptr<void>& lasting;

  /// The server's surface in a row where the client's is `surface`.
  std::string answering(const std::string& surface) const {
    if (options.peer == "same" || (options.peer == "gpu" && surface != "cpu")) return surface;
    return options.peer;
  }
};

/// Runs `body` as the client or the server, or with --local as both at once.
void run_sides(const WriteOptions& options, Report& report, const std::function<void(Side&)>& body);

/// A side's memory and its way to the peer's, for one surface. Both sides make one, together.
class Writer {
 public:
  /// Unless it `writes`, it only provides the memory that the peer writes to.
  Writer(const Side& side, const std::string& own_surface, bool writes, MemoryKind kind,
         std::size_t bytes);
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;

  /// The cells that name a row.
  Record name(std::uint64_t bytes, std::uint64_t writes) const;

  const std::string surface;
  TransferEngine engine;
  Registration memory;
  std::optional<Session> session;        ///< For the cpu surface.
  std::optional<DeviceChannel> channel;  ///< For the others.
  std::string path;                      ///< "direct", "proxy" or "host".
  std::string transport;                 ///< The client's.
  MemoryKind peer_kind;
  std::byte* peer_memory = nullptr;  ///< With --local.

 private:
  void connect(const Side& side, bool writes, MemoryKind kind);
};

/// Throws the error for a side whose writes or waits have failed.
[[noreturn]] void fail_with(device::Result result, TransferStatus status, std::uint64_t timeouts);

}  // namespace gpuwire::detail
