#pragma once

// The initiator's end of the sockets on which it asks the target's workers to move data.

#include "transfer/channels/message.h"
#include "transfer/connection.h"
#include "transfer/transport.h"

namespace gpuwire::detail {

class Channel;

/// A stretch of a request, which one channel sends as one or more messages.
struct ChannelChunk final : EventLoop::Job {
  class Owner {
   public:
    virtual void complete(TransferStatus status) = 0;
    virtual bool is_cancelled() const = 0;

   protected:
    ~Owner() = default;
  };

  /// Its signal is sent last.
  void assign(Owner& sender, const RequestData& work, const Cursor& stretch);
  void run() override;

  Owner* owner = nullptr;
  MessageHeader header;
  Cursor unsent;
  // For its channel.
  Channel* channel = nullptr;
  Cursor unanswered;  ///< It includes what is unsent.
  std::size_t messages_in_flight = 0;
  ChannelChunk* behind = nullptr;
};

/// A connection's channels between one GPU, or the host, on each side.
class Channels final : public Connection::Attachment {
 public:
  /// Connects them, unless the connection has them. Throws Error.
  static std::shared_ptr<Channels> open(Resources& resources,
                                        const std::shared_ptr<Connection>& connection,
                                        std::optional<int> local_gpu,
                                        std::optional<int> remote_gpu);

  unsigned size() const { return static_cast<unsigned>(all_.size()); }
  /// From any thread. Chunks that are sent together go to different channels.
  void send(std::span<ChannelChunk> chunks);
  void abort() override;

  const std::uint64_t id = random_word();

 private:
  std::vector<std::shared_ptr<Channel>> all_;
  std::atomic<unsigned> turn_{0};
};

inline unsigned count_channels(const Resources& resources) {
  return resources.channels(std::max(4U, resources.workers.size()));
}

}  // namespace gpuwire::detail
