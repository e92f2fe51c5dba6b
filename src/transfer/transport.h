#pragma once

// What a transport provides. A new one is a folder under transports/ and a line in transports.cpp.

#include <functional>

#include "peer/handshake.h"
#include "transfer/copy_kernels.h"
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

  bool is_write = false;
  std::vector<Piece> pieces;  ///< In range and not empty, with neighbours merged.
  std::uint64_t bytes = 0;
  std::optional<Signal> signal;
  std::optional<CudaStream> stream;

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
  bool is_on_own_gpu = false;     ///< Whether that is the GPU's own memory.
  bool kernels_see_order = true;  ///< A kernel on the target sees data before its signal.
};

/// A session that is being opened.
struct SessionSetup {
  using Ask = std::function<Message(std::span<const std::byte> details)>;

  std::shared_ptr<const Region> local;
  RegionIdentity remote;
  std::shared_ptr<Connection> connection;
  std::uint64_t lease;
  bool automatic;  ///< Whether a transport should decline where it would be a poor choice.
  /// Returns what the target's grant() does, or given details its serve(). Throws what they throw.
  Ask ask;
};

/// A further message from an initiator to a transport, about a region that the initiator was
/// granted.
struct SetupMessage {
  std::shared_ptr<const Region> region;
  std::uint64_t initiator;
  std::uint64_t lease;
  Message details;
};

class Transport {
 public:
  virtual ~Transport() = default;

  /// Throws Error to decline.
  virtual std::unique_ptr<Route> open(const SessionSetup& opening) = 0;

  // These run on the blocking loop. `initiator` identifies a peer that has shown the region's key.
  virtual Message grant(const std::shared_ptr<const Region>& region, std::uint64_t initiator) = 0;
  virtual Message serve(const SetupMessage& /*plea*/) { Reader::refuse(); }
  /// Takes a further connection of an initiator, which has yet to be answered.
  virtual void adopt(FileDescriptor /*socket*/, const Region& /*region*/, std::uint64_t /*guest*/) {
  }
  /// After this returns, the transport does not touch the region.
  virtual void revoke(const Region& /*region*/) {}
  virtual void release(std::uint64_t /*guest*/, std::uint64_t /*lease*/) {}
  virtual void forget(std::uint64_t /*guest*/) {}
};

/// Declines, in open() or grant().
[[noreturn]] inline void decline(const std::string& why) {
  throw Error(Layer::connection, why, "Choose another transport, or auto.");
}

struct NamedTransport {
  std::string name;
  std::unique_ptr<Transport> transport;
};

/// Best first.
std::vector<std::string> transport_names();
std::vector<NamedTransport> make_transports(Resources& resources);

}  // namespace gpuwire::detail
