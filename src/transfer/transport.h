#pragma once

// What a transport provides. A new one is a folder under transports/ and a line in transports.cpp.

#include <functional>

#include "transfer/copy_kernels.h"
#include "transfer/group_list.h"
#include "transfer/initiator.h"
#include "transfer/region.h"
#include "transfer/resources.h"

namespace gpuwire::detail {

class Connection;

/// What one carrier has to move of a request that has been checked.
class RequestData {
 public:
  /// The data has arrived, or nothing will touch it any more. From any thread. After this the
  /// TransportRequest may be reused or destroyed, and its route too.
  virtual void complete(TransferStatus status) = 0;
  /// Instead of complete(): the data has arrived once the flag has its present turn.
  virtual void complete_with(const CompletionFlag& completion) = 0;
  /// If so, a transport leaves out what it has not started, and completes with `cancelled`.
  virtual bool is_cancelled() const = 0;

  Cursor cursor() const { return {groups.data(), bytes}; }

  bool is_write = false;
  std::span<const Group> groups;
  std::uint64_t bytes = 0;  ///< It is 0 only with a signal.
  std::optional<Signal> signal;
  const RegistrationPair* signal_pair = nullptr;
  std::optional<CudaStream> stream;
  bool may_block = false;    ///< Whether start() may copy on the calling thread.
  bool stays_whole = false;  ///< It is not worth sharing among channels.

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
  /// Whether start() has all the memory that it needs for the present work.
  virtual bool has_room() const { return true; }
  // These may block, and throw Error.
  virtual void make_room() {}
  /// For any one group of up to that many pieces.
  virtual void reserve(std::size_t /*pieces*/) {}
  /// Does not allocate. It may throw only if it has handed nothing to another thread.
  virtual void start() = 0;
};

/// How a route's pieces can go through a Relay instead.
struct Packing {
  bool is_required = false;  ///< The route cannot move anything by itself.
  /// The target's buffer can be mapped here, so this side needs none.
  bool maps_buffer = false;
  /// For GPU memory, whether each side's buffer is on the GPU too, or else is pinned.
  bool is_local_on_gpu = false;
  bool is_remote_on_gpu = false;
  unsigned gathers = 1;  ///< Pieces in one message of the route's own, if remotely they adjoin.
};

/// A transport's state for one session. It is destroyed with nothing in flight, off the workers.
class Route {
 public:
  virtual ~Route() = default;
  /// The request serves every route that has this one's `carrier`, and may outlive this one.
  virtual std::unique_ptr<TransportRequest> make_request(RequestData& work) = 0;

  /// Routes of one connection may share it. Each group then leads to its own, by its pair.
  std::uint64_t carrier = random_word();
  std::string method;  ///< How it moves data, for people.
  std::optional<Packing> packing;
  /// Set if it runs on this GPU's streams, and so follows RequestData::stream by itself.
  std::optional<int> gpu;
  bool keeps_signal_last = true;         ///< If not, a request has either data or a signal.
  bool copies_indices_at_start = false;  ///< It does not read the groups after start().
  std::byte* mapped = nullptr;           ///< The remote region, if it is mapped here.
  bool is_on_own_gpu = false;            ///< Whether that is the memory of `gpu`.
  bool kernels_see_order = true;         ///< A kernel on the target sees data before its signal.
};

/// A Route::carrier for all the routes that give the same description.
inline std::uint64_t carrier_named(std::string_view description) {
  return std::hash<std::string_view>()(description);
}

/// The route of a group or a signal, in the request of a transport whose routes are of that type.
template <class Own>
const Own& route_of(const RegistrationPair* pair) {
  return static_cast<const Own&>(*pair->route);
}

/// A route whose pieces all go through a Relay.
class PackedRoute final : public Route {
 public:
  PackedRoute(Packing way, std::string description) {
    way.is_required = true;
    packing = way;
    method = std::move(description);
  }
  std::unique_ptr<TransportRequest> make_request(RequestData& /*work*/) override { return nullptr; }
};

/// A session that is being opened.
struct SessionSetup {
  using Ask = std::function<Message(std::span<const std::byte> details)>;

  std::shared_ptr<const Region> local;
  RegionIdentity remote;
  bool is_remote_read_only;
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
  virtual Message serve(const SetupMessage& /*setup_message*/) { MessageReader::refuse(); }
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
