#pragma once

#include <shared_mutex>
#include <unordered_map>

#include "transfer/transport.h"

namespace gpuwire::detail {

/// The target's end of all its peers' channels. It trusts nothing that a channel says. A channel
/// holds memory only while it serves a message.
class ChannelServer {
 public:
  explicit ChannelServer(Resources& resources);
  ChannelServer(const ChannelServer&) = delete;
  ChannelServer& operator=(const ChannelServer&) = delete;
  ~ChannelServer();

  /// From any thread. The region must live until remove() has returned.
  void add(const Region& region);
  /// From the control thread. It answers the handshake.
  void adopt(std::shared_ptr<Socket> socket, std::shared_ptr<Initiator> initiator);
  // These wait for the workers, and close the channels that are concerned.
  void remove(const Region& region);
  void forget(const Initiator& initiator);

 private:
  class Responder;
  struct WorkerState;

  const Region* find(const RegionIdentity& identity);
  void close_where(const std::function<bool(const Responder&)>& closes);

  Resources& resources_;
  std::vector<std::unique_ptr<WorkerState>> worker_states_;  ///< One for each worker.
  std::size_t turn_ = 0;
  std::shared_mutex mutex_;
  std::unordered_map<std::uint64_t, const Region*> regions_;
};

}  // namespace gpuwire::detail
