#pragma once

// What a transport provides. A new one is a folder under transports/ and a line in transports.cpp.

#include <functional>

#include "peer/handshake.h"
#include "transfer/gpu_copy.h"
#include "transfer/initiator.h"
#include "transfer/region.h"
#include "transfer/resources.h"

namespace gpuwire::detail {

class Connection;

/// One checked request, as a transport sees it.
class RequestData {
 public:
  /// The data has arrived, or nothing will touch it any more. From any thread. After this the
  /// TransportRequest may be reused or destroyed, and its route too.
  virtual void complete(TransferStatus status) = 0;
  /// Instead of complete(): the data has arrived once the flag has its present turn.
  virtual void complete_with(const CompletionFlag& completion) = 0;
  /// If so, a transport leaves out what it has not started, and completes with `cancelled`.
  virtual bool is_cancelled() const = 0;
  /// Whether this is a part of a larger request, whose other parts are about to start.
  virtual bool are_parts_starting() const { return false; }

  /// Appends pieces, merging neighbours. False if one lies outside the two sizes or makes `bytes`
  /// overflow, after which the request is unusable.
  bool add(std::span<const Piece> more, std::uint64_t local_size, std::uint64_t remote_size) {
    // The loop's state is in locals. In members, each turn would wait for the last one's stores.
    const std::size_t had = pieces.size();
    const Piece last = had == 0 ? Piece{} : pieces.back();
    std::uint64_t local_end = last.local_offset + last.bytes;
    std::uint64_t remote_end = last.remote_offset + last.bytes;
    pieces.resize(had + more.size());
    Piece* const first = pieces.data();
    Piece* next = first + had;
    std::uint64_t total = bytes;
    for (const auto [local, remote, length] : more) {
      if (!fits(local, length, local_size) || !fits(remote, length, remote_size) ||
          __builtin_add_overflow(total, length, &total)) {
        return false;
      }
      if (local == local_end && remote == remote_end && next != first) {
        next[-1].bytes += length;
      } else if (length != 0) {
        *next++ = {local, remote, length};
      } else {
        continue;
      }
      local_end = local + length;
      remote_end = remote + length;
    }
    pieces.resize(next - first);
    bytes = total;
    return true;
  }

  bool is_write = false;
  std::vector<Piece> pieces;  ///< In range and not empty, with neighbours merged.
  std::uint64_t bytes = 0;
  std::optional<Signal> signal;
  std::optional<CudaStream> stream;
  bool may_block = true;  ///< Whether start() may copy on the calling thread.
  double share = 1;       ///< Of the channels or workers, where it is a part of a larger request.

 protected:
  ~RequestData() = default;
};

/// Where a signal goes, in a region that is mapped at `base`.
inline SignalStore signal_in(std::byte* base, const std::optional<Signal>& signal) {
  if (!signal) return {};
  return {reinterpret_cast<std::uint64_t*>(base + signal->remote_offset), signal->value};
}

/// Pairs with the target's acquiring load of the word.
inline void store(const SignalStore& signal) {
  if (signal.word == nullptr) return;
  std::atomic_ref(*signal.word).store(signal.value, std::memory_order_release);
}

/// A transport's state for one request. Its destructor must not use its route.
class TransportRequest {
 public:
  virtual ~TransportRequest() = default;
  /// Does not allocate. It may throw only if it has handed nothing to another thread.
  virtual void start() = 0;
};

/// A transport's state for one session. It is destroyed with nothing in flight, off the workers.
class Route {
 public:
  virtual ~Route() = default;
  virtual std::unique_ptr<TransportRequest> make_request(RequestData& work,
                                                         std::size_t max_pieces) = 0;

  std::string method;  ///< How it moves data, for people.
  /// Set if it runs on this GPU's streams, and so follows RequestData::stream by itself.
  std::optional<int> gpu;
  std::byte* mapped = nullptr;    ///< The remote region, if that GPU can store into it.
  OtherMemory other_memory{};     ///< What that GPU copies to or from.
  bool is_on_own_gpu = false;     ///< Whether that is the GPU's own memory.
  bool kernels_see_order = true;  ///< A kernel on the target sees data before its signal.
};

/// A session that is being opened.
struct SessionSetup {
  using Ask = std::function<Message(std::span<const std::byte> details)>;

  std::shared_ptr<const Region> local;
  RegionIdentity remote;
  bool is_remote_read_only;
  WorkerPool& workers;
  std::shared_ptr<Connection> connection;
  std::uint64_t lease;
  bool automatic;  ///< Whether a transport should decline where it would be a poor choice.
  /// Returns what the target's grant() does, or given details its serve(). Throws what they throw.
  Ask ask;
};

/// A message from an initiator to a transport, about a region whose key it has shown.
struct SetupMessage {
  std::shared_ptr<const Region> region;
  std::shared_ptr<Initiator> initiator;
  std::uint64_t lease;
  Message details;
};

class Transport {
 public:
  virtual ~Transport() = default;

  /// Throws Error to decline.
  virtual std::unique_ptr<Route> open(const SessionSetup& opening) = 0;

  // These run on the blocking loop.
  /// For the first message of a lease, which has no details.
  virtual Message grant(const SetupMessage& setup_message) = 0;
  virtual Message serve(const SetupMessage& /*setup_message*/) { Reader::refuse(); }
  /// Takes a further connection of an initiator, which has yet to be answered.
  virtual void adopt(FileDescriptor /*socket*/, const SetupMessage& /*setup_message*/) {}
  /// After this returns, the transport does not touch the region.
  virtual void revoke(const Region& /*region*/) {}
  virtual void release(std::uint64_t /*initiator*/, std::uint64_t /*lease*/) {}
  /// After this returns, the transport touches no memory for that initiator.
  virtual void forget(std::uint64_t /*initiator*/) {}
};

/// Declines, in open() or grant().
[[noreturn]] inline void decline(const std::string& why) {
  throw Error(Layer::connection, why, "Choose another transport, or auto.");
}

struct NamedTransport {
  std::string name;
  std::unique_ptr<Transport> transport;
  bool is_direct;   ///< The initiator copies by itself, so the target cannot stop it.
  bool is_allowed;  ///< Whether the engine's options let peers use it, and let `auto` choose it.
};

/// Best first.
std::vector<std::string> transport_names();
std::vector<NamedTransport> make_transports(Resources& resources);

}  // namespace gpuwire::detail
