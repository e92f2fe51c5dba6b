#include "transfer/channels/channel.h"

#include <fmt/core.h>

#include "transfer/channels/payload.h"

namespace gpuwire::detail {

/// One socket. It sends messages while it takes the answers to earlier ones.
class Channel : public EventLoop::Source {
 public:
  Channel(Resources& resources, const std::shared_ptr<Connection>& connection,
          std::optional<int> gpu)
      : worker(resources.workers.next()),
        connection_(connection),
        gpu_(gpu),
        socket_(connection->dial_channel()),
        outgoing_(resources, StagingPool::Use::sending, *socket_),
        incoming_(resources, StagingPool::Use::receiving, *socket_) {
    list_.reserve(MessageHeader::kMostListWords);
    await_answer();
  }

  int socket() const { return socket_->get(); }

  void enqueue(ChannelChunk& chunk) {
    if (!socket_) return chunk.owner->complete(TransferStatus::peer_lost);
    waiting_.push(chunk);
    worker.wake(*this);
  }

  void close(TransferStatus status) {
    if (!socket_) return;
    worker.remove(*this);
    // A reset, or the kernel would go on sending the requests that are about to fail.
    set_option(socket(), SOL_SOCKET, SO_LINGER, linger{1, 0});
    socket_.reset();
    // First, so that whoever sees a request fail also finds that it has to reconnect.
    if (const auto connection = connection_.lock()) connection->fail(status);
    outgoing_.abandon();
    incoming_.abandon();
    for (Fifo<ChannelChunk>* queue : {&started_, &waiting_}) {
      while (!queue->empty()) queue->pop().owner->complete(status);
    }
  }

  EventLoop& worker;

 private:
  using State = SocketIo::State;

  TimePoint service() override {
    try {
      const State sending = send();
      const State receiving = receive();
      if (sending != State::broken && receiving != State::broken)
        return sending == State::busy || receiving == State::busy ? kAtOnce : kNever;
      close(TransferStatus::peer_lost);
    } catch (const std::exception&) {
      close(TransferStatus::failed);
    }
    return kNever;
  }

  State send() {
    while (sending_ != nullptr || !waiting_.empty()) {
      if (sending_ == nullptr && waiting_.front().owner->is_cancelled()) {
        waiting_.pop().owner->complete(TransferStatus::cancelled);
        continue;
      }
      if (sending_ == nullptr) started_.push(*(sending_ = &waiting_.pop()));
      if (!is_message_begun_ && !try_to_begin_message(*sending_)) return State::busy;
      if (const State state = out_.run(*socket_); state != State::done) return state;
      is_message_begun_ = false;
      if (sending_->unsent.empty() || sending_->owner->is_cancelled()) sending_ = nullptr;
    }
    return State::done;
  }

  bool try_to_begin_message(ChannelChunk& chunk) {
    Cursor rest = chunk.unsent;
    const std::uint64_t bytes = write_list(rest, list_);
    const bool has_data = chunk.header.is_write != 0 && !chunk.header.has_buffer() && bytes != 0;
    if (has_data && !outgoing_.try_to_begin(gpu_, {Direction::out, chunk.unsent.front(bytes)}))
      return false;
    header_ = chunk.header;
    header_.list_words = static_cast<std::uint32_t>(list_.size());
    if (!rest.empty()) header_.signal_region = {};
    out_.begin(Direction::out, {&header_, sizeof header_},
               {list_.data(), std::span(list_).size_bytes()}, has_data ? &outgoing_ : nullptr);
    chunk.unsent = rest;
    chunk.header.buffer_offset += bytes;
    ++chunk.messages_in_flight;
    return is_message_begun_ = true;
  }

  State receive() {
    for (;;) {
      if (const State state = in_.run(*socket_); state != State::done) return state;
      if (answer_.status != TransferStatus::done || started_.empty()) return State::broken;
      ChannelChunk& chunk = started_.front();
      const std::uint64_t awaited = chunk.unanswered.bytes() - chunk.unsent.bytes();
      if (chunk.messages_in_flight == 0 || answer_.bytes > awaited ||
          (chunk.messages_in_flight == 1 && answer_.bytes != awaited))
        return State::broken;
      if (chunk.header.is_write == 0 && !chunk.header.has_buffer() && !is_reading_) {
        if (!incoming_.try_to_begin(gpu_, {Direction::in, chunk.unanswered.front(answer_.bytes)}))
          return State::busy;
        in_.begin(Direction::in, {}, {}, &incoming_);
        is_reading_ = true;
        continue;
      }
      // An honest target answers only a message that it has all of.
      if (&chunk == sending_ && is_message_begun_ && chunk.messages_in_flight == 1)
        return State::broken;
      chunk.unanswered.split(answer_.bytes);
      await_answer();
      if (--chunk.messages_in_flight != 0 || &chunk == sending_) continue;
      started_.pop().owner->complete(chunk.unsent.empty() ? TransferStatus::done
                                                          : TransferStatus::cancelled);
    }
  }

  void await_answer() {
    is_reading_ = false;
    in_.begin(Direction::in, {&answer_, sizeof answer_});
  }

  const std::weak_ptr<Connection> connection_;
  const std::optional<int> gpu_;
  std::shared_ptr<Socket> socket_;  ///< Null once closed.
  Payload outgoing_;
  Payload incoming_;
  Fifo<ChannelChunk> waiting_;
  Fifo<ChannelChunk> started_;
  ChannelChunk* sending_ = nullptr;  ///< The last of started_, while it has more to send.
  MessageHeader header_;
  MessageList list_;
  MessageAnswer answer_;
  SocketIo out_;
  SocketIo in_;
  bool is_message_begun_ = false;
  bool is_reading_ = false;
};

void ChannelChunk::assign(Owner& sender, const RequestData& work, const Cursor& stretch) {
  owner = &sender;
  header = {.is_write = work.is_write ? 1U : 0U};
  if (work.signal) {
    header.signal_region = work.signal_pair->remote;
    header.signal_offset = work.signal->remote_offset;
    header.signal_value = work.signal->value;
  }
  unsent = unanswered = stretch;
  messages_in_flight = 0;
}

void ChannelChunk::run() {
  channel->enqueue(*this);
}

std::shared_ptr<Channels> Channels::open(Resources& resources,
                                         const std::shared_ptr<Connection>& connection,
                                         std::optional<int> local_gpu,
                                         std::optional<int> remote_gpu) {
  const std::string key =
      fmt::format("channels {} {}", local_gpu.value_or(-1), remote_gpu.value_or(-1));
  return std::static_pointer_cast<Channels>(connection->attach(key, [&] {
    const unsigned count = count_channels(resources);
    for (const auto use : {StagingPool::Use::sending, StagingPool::Use::receiving}) {
      if (local_gpu) resources.staging->reserve(use, *local_gpu, count);
    }
    const auto made = std::make_shared<Channels>();
    while (made->size() < count)
      made->all_.push_back(std::make_shared<Channel>(resources, connection, local_gpu));
    for (const auto& channel : made->all_)
      channel->worker.call([&] {
        WorkerPool::scratch();  // Now, so that no request allocates it.
        channel->worker.add(channel, channel->socket());
      });
    return made;
  }));
}

void Channels::send(std::span<ChannelChunk> chunks) {
  unsigned turn = turn_.fetch_add(chunks.size(), std::memory_order_relaxed);
  for (ChannelChunk& chunk : chunks) {
    chunk.channel = all_[turn++ % size()].get();
    chunk.channel->worker.post(chunk);
  }
}

void Channels::abort() {
  for (const auto& channel : all_)
    channel->worker.defer([channel] { channel->close(TransferStatus::peer_lost); });
}

}  // namespace gpuwire::detail
