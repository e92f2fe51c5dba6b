#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "peer/handshake.h"
#include "peer/link.h"
#include "transfer/descriptor.h"
#include "transfer/notification_sender.h"
#include "transfer/protocol.h"
#include "transfer/resources.h"

namespace gpuwire::detail {

/// An initiator's link to one target engine, shared by all their sessions, or a RemoteEngine's own.
class Connection final : public Link, public std::enable_shared_from_this<Connection> {
 public:
  /// What a transport keeps for the peer, such as its sockets.
  class Attachment {
   public:
    virtual ~Attachment() = default;
    /// Fails whatever is in flight, soon, and closes the sockets. From any thread.
    virtual void abort() = 0;
  };

  /// Runs on the control thread: with the id of a revoked region, or with none on failure.
  using OnChange = std::function<void(const Connection&, std::optional<std::uint64_t>)>;

  /// Throws Error.
  static std::shared_ptr<Connection> open(Resources& resources, const Descriptor& target,
                                          OnChange on_change);

  /// Done while it is usable. From any thread.
  TransferStatus status() const { return status_.load(); }
  /// Ends it and everything attached, unless it has ended. From any thread.
  void fail(TransferStatus status, const std::string& why = "has gone");
  /// If this process was frozen, the target may have given up on it and reused the memory.
  void fail_if_silent(TimePoint now) {
    if (now >= alive_until()) fail(TransferStatus::peer_lost, "has been silent");
  }
  /// Throws if it has ended.
  void check();
  std::string describe_failure();
  /// Whether the target has accepted a key from it.
  bool is_admitted() const { return is_admitted_; }
  /// Throws if the target has fenced this engine since it made the descriptor.
  void require_unrevoked(const Descriptor& descriptor) const;
  NotificationSender& notifications() { return notifications_; }
  PeerAccount& account() const { return *account_; }
  bool is_encrypted() const { return encryption_ == Encryption::on; }

  /// It closes soon after the last of these has gone. Null if it is closing.
  std::shared_ptr<void> use();
  /// While this is held, the target does not see the link close, and so knows that this side may
  /// still be copying.
  std::shared_ptr<const Socket> keep_socket() const { return socket_.lock(); }

  // These wait for the target, and throw Error.
  void greet(const Descriptor& target);
  /// `generation` is that of the descriptor which listed the region.
  Message hold(std::uint64_t lease, const RegionIdentity& region, std::uint64_t generation);
  Message ask(std::uint64_t lease, const std::string& transport,
              std::span<const std::byte> details);
  /// As Control::hold_relay_buffer.
  RegionIdentity hold_relay_buffer(std::uint64_t lease, std::uint64_t like_lease,
                                   std::uint64_t bytes, bool is_on_gpu);
  /// A further socket, to the target's ChannelServer.
  std::shared_ptr<Socket> dial_channel();
  /// What was attached under `key`, or else what `make` returns. One thread attaches at a time.
  std::shared_ptr<Attachment> attach(const std::string& key,
                                     const std::function<std::shared_ptr<Attachment>()>& make);

  // From any thread.
  void release(std::uint64_t lease);

  const std::string peer_name;

 private:
  Connection(Resources& resources, const Descriptor& target, const PeerSocket& peer_socket,
             Duration timeout, OnChange on_change);
  Message await_answer(const std::function<void()>& question);
  /// Reads the start of the answer to an introduction, and returns the rest.
  Message note_admission(const Message& answer);
  TimePoint service() override;
  void on_message(std::uint8_t type, MessageReader& fields) override;
  void on_closed(const CloseReason& reason) override;

  const Resources& resources_;
  const TransferOptions& options_;
  const SocketAddress address_;
  const std::uint64_t initiator_;
  const Encryption encryption_;  ///< On or off.
  const TlsKey tls_key_;
  const std::shared_ptr<PeerAccount> account_;
  const OnChange on_change_;
  const std::weak_ptr<const Socket> socket_ = shared_socket();
  std::atomic<bool> is_admitted_{false};
  std::atomic<TransferStatus> status_{TransferStatus::done};
  std::atomic<std::uint64_t> oldest_generation_{0};
  NotificationSender notifications_{loop_, *this};

  std::recursive_mutex attaching_;
  std::mutex asking_;  ///< One question is open at a time.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string why_;
  std::weak_ptr<void> users_;
  TimePoint last_used_ = Clock::now();
  bool is_retired_ = false;
  std::optional<Message> answer_;
  std::optional<Error> refusal_;
  std::map<std::string, std::shared_ptr<Attachment>> attachments_;
};

/// For a descriptor that the target does not know.
Error stale_descriptor();
/// For a descriptor that is older than a fence of the peer that uses it.
Error revoked_descriptor();

}  // namespace gpuwire::detail
