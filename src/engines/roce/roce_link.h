#pragma once

#include <thread>

#include "base/index_queue.h"
#include "base/posix.h"
#include "engines/common/connection_list.h"
#include "engines/roce/connection.h"
#include "gpuwire/stream.h"
#include "net/socket_address.h"

namespace gpuwire::detail {

/// The receive slots of all of a link's connections. The receiver posts them. Others take a few:
/// the connection thread for a new connection, and senders for what they read.
struct RoceInbox {
  /// What a sender has read into a slot.
  struct Fetch {
    std::uint32_t connection = 0;
    std::uint32_t bytes = 0;
  };

  /// Throws Error.
  RoceInbox(const RdmaDevice& device, const NetworkLink::Source& source, std::uint32_t wanted_depth,
            Diagnostics& diagnostics);
  /// Has the receiver look at `fetched` and at the connections. From any thread.
  void notify() const;

  ReceiveSlots slots;
  const std::uint32_t depth;  ///< Posted for a lone connection.
  IndexQueue free;
  std::vector<Fetch> fetches;  ///< By slot.
  IndexQueue fetched;
  FileDescriptor notifier;
};

/// The connections of a roce:// interface. A thread of its own accepts, calls and closes them.
class RoceLink final : public NetworkLink {
 public:
  static constexpr std::size_t kMostConnections = 16;

  /// Throws Error.
  RoceLink(const InterfaceConfig& interface, Diagnostics& diagnostics);

  std::unique_ptr<RxEngine> add_source(const Source& source) override;
  std::unique_ptr<TxEngine> add_sink(const Sink& sink) override;
  /// Starts connecting, since only now are there buffers to receive into.
  void steer(const FlowTable& flows, const Steering& steering) override;
  void close(Diagnostics& diagnostics) override;
  /// The same memory each time. Throws Error.
  ExposedMemory expose(const MemoryRegionConfig& region);

  const std::string name;
  const RoceConfig config;
  const RdmaDevice& device() const { return *device_; }
  CompletionQueue& arrivals() { return *arrivals_; }
  /// Null until there is a receive queue.
  RoceInbox* inbox() const { return published_inbox_; }
  ConnectionList<RoceConnection>& connections() { return connections_; }
  /// Ends a connection for a completion that failed.
  void on_failure(RoceConnection& connection, ibv_wc_status status);

 private:
  struct Exposure {
    Buffer memory;
    MemoryKey key;
  };

  CmPtr<rdma_cm_id> make_id() const;
  void find_device(const SocketAddress& address);
  void keep(const std::stop_token& stop);
  std::optional<rdma_cm_event> next_event(TimePoint deadline) const;
  void on_event(const rdma_cm_event& event);
  void on_caller(CmPtr<rdma_cm_id> route, const rdma_conn_param& caller);
  std::shared_ptr<RoceConnection> make_connection(CmPtr<rdma_cm_id> route);
  void start_call();
  void review(bool is_final);

  Diagnostics& diagnostics_;
  std::optional<SocketAddress> local_;
  std::optional<SocketAddress> remote_;  ///< Set for a client.
  CmPtr<rdma_event_channel> events_;
  std::optional<BorrowedDescriptor> events_file_;  ///< Whoever has it open holds the port.
  CmPtr<rdma_cm_id> anchor_;  ///< The listener, or what keeps a client's device open.
  std::optional<RdmaDevice> device_;
  std::optional<CompletionQueue> arrivals_;
  std::uint32_t most_expected_ = 0;
  std::unique_ptr<RoceInbox> inbox_;
  std::atomic<RoceInbox*> published_inbox_{nullptr};
  std::map<std::string, Exposure> exposed_;
  ConnectionList<RoceConnection> connections_;
  std::atomic<ibv_wc_status> failure_{IBV_WC_SUCCESS};

  // For the connection thread.
  CmPtr<rdma_cm_id> resolving_;
  TimePoint next_call_;
  std::uint32_t made_ = 0;
  std::uint64_t established_ = 0;
  std::uint64_t turned_away_ = 0;
  std::string call_failure_ = "no answer";
  std::jthread connection_thread_;
};

std::unique_ptr<RxEngine> make_roce_receiver(RoceLink& link);
std::unique_ptr<TxEngine> make_roce_sender(RoceLink& link, const NetworkLink::Sink& sink);

}  // namespace gpuwire::detail
