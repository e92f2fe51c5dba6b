#include "transfer/transports/tcp/initiator.h"

#include <fmt/core.h>

#include "transfer/chunks.h"
#include "transfer/connection.h"

namespace gpuwire::detail {
namespace {

class Channel;

/// A chunk on its way.
struct TcpChunk final : EventLoop::Job {
  void run() override;

  Channel* channel = nullptr;
  Chunks* chunks = nullptr;
  std::byte* memory = nullptr;
  std::span<const Piece> pieces;
  ChunkHeader header{};
  TcpChunk* behind = nullptr;
};

/// One socket. It sends chunks while it takes the answers to earlier ones.
class Channel : public EventLoop::Source {
 public:
  Channel(Resources& resources, const SessionSetup& opening, FileDescriptor socket,
          ChannelPayloads payloads)
      : worker(opening.workers.next()),
        blocking_loop_(resources.blocking_loop),
        connection_(opening.connection),
        outgoing_(std::move(payloads.outgoing)),
        incoming_(std::move(payloads.incoming)),
        socket_(std::move(socket)) {
    await_answer();
  }

  int socket() const { return socket_.get(); }

  void enqueue(TcpChunk& chunk_job) {
    if (!socket_) return chunk_job.chunks->complete(TransferStatus::peer_lost);
    unsent_.push(chunk_job);
    worker.wake(*this);
  }

  void close(TransferStatus status) {
    if (!socket_) return;
    worker.remove(*this);
    // A reset, or the kernel would go on sending the requests that are about to fail.
    set_option(socket(), SOL_SOCKET, SO_LINGER, linger{1, 0});
    socket_ = {};
    // First, so that whoever sees a request fail also finds that it has to reconnect.
    if (const auto connection = connection_.lock()) connection->fail(status);
    outgoing_->abandon();
    incoming_->abandon();
    blocking_loop_.defer([out = std::move(outgoing_), in = std::move(incoming_)] {});
    for (Fifo<TcpChunk>* queue : {&unanswered_, &unsent_}) {
      while (!queue->empty()) queue->pop().chunks->complete(status);
    }
  }

  EventLoop& worker;

 private:
  TimePoint service() override {
    try {
      const SocketIo::State sending = send();
      const SocketIo::State receiving = receive();
      if (sending != SocketIo::State::broken && receiving != SocketIo::State::broken)
        return sending == SocketIo::State::busy || receiving == SocketIo::State::busy ? kAtOnce
                                                                                      : kNever;
      close(TransferStatus::peer_lost);
    } catch (const Error&) {
      close(TransferStatus::failed);
    }
    return kNever;
  }

  SocketIo::State send() {
    while (!unsent_.empty()) {
      TcpChunk& chunk_job = unsent_.front();
      if (!sending_ && chunk_job.chunks->is_cancelled()) {
        unsent_.pop().chunks->complete(TransferStatus::cancelled);
        continue;
      }
      if (!std::exchange(sending_, true)) {
        const bool has_data = chunk_job.header.kind != ChunkHeader::read;
        if (has_data) outgoing_->begin(Direction::out, cursor_of(chunk_job), {});
        out_.begin(Direction::out, {&chunk_job.header, sizeof chunk_job.header},
                   {const_cast<Piece*>(chunk_job.pieces.data()), chunk_job.pieces.size_bytes()},
                   has_data ? outgoing_.get() : nullptr);
      }
      if (const SocketIo::State state = out_.run(socket()); state != SocketIo::State::done)
        return state;
      sending_ = false;
      unanswered_.push(unsent_.pop());
    }
    return SocketIo::State::done;
  }

  SocketIo::State receive() {
    for (;;) {
      if (const SocketIo::State state = in_.run(socket()); state != SocketIo::State::done)
        return state;
      if (answer_ != TransferStatus::done || unanswered_.empty()) return SocketIo::State::broken;
      const TcpChunk& chunk_job = unanswered_.front();
      if (chunk_job.header.kind == ChunkHeader::read && !std::exchange(reading_, true)) {
        incoming_->begin(Direction::in, cursor_of(chunk_job), {});
        in_.begin(Direction::in, {}, {}, incoming_.get());
        continue;
      }
      await_answer();
      unanswered_.pop().chunks->complete(TransferStatus::done);
    }
  }

  void await_answer() {
    reading_ = false;
    in_.begin(Direction::in, {&answer_, sizeof answer_});
  }

  static Cursor cursor_of(const TcpChunk& chunk_job) {
    return {chunk_job.memory, chunk_job.pieces, &Piece::local_offset};
  }

  EventLoop& blocking_loop_;
  std::weak_ptr<Connection> connection_;
  std::shared_ptr<Payload> outgoing_;
  std::shared_ptr<Payload> incoming_;
  FileDescriptor socket_;
  Fifo<TcpChunk> unsent_;
  Fifo<TcpChunk> unanswered_;
  SocketIo out_;
  SocketIo in_;
  TransferStatus answer_{};
  bool sending_ = false;
  bool reading_ = false;
};

void TcpChunk::run() {
  channel->enqueue(*this);
}

struct TcpChannels : Connection::Attachment {
  TcpChannels(Resources& resources, const SessionSetup& opening,
              const MakeChannelPayloads& make_payloads) {
    while (all.size() < resources.options.channels) {
      PeerSocket target = opening.connection->dial_channel(opening.lease);
      all.push_back(std::make_shared<Channel>(resources, opening, std::move(target.socket),
                                              make_payloads(target.handshake.words)));
    }
    for (const auto& channel : all)
      channel->worker.call([&] { channel->worker.add(channel, channel->socket()); });
  }

  void abort() override {
    for (const auto& channel : all)
      channel->worker.defer([channel] { channel->close(TransferStatus::peer_lost); });
  }

  std::vector<std::shared_ptr<Channel>> all;
  std::atomic<unsigned> turn{0};
};

class TcpRoute : public Route {
 public:
  TcpRoute(const TransferOptions& options, const SessionSetup& opening,
           std::shared_ptr<TcpChannels> channels)
      : options_(options),
        memory_(opening.local->data),
        remote_(opening.remote),
        channels_(std::move(channels)) {}

  std::unique_ptr<TransportRequest> make_request(RequestData& work,
                                                 std::size_t max_pieces) override {
    return std::make_unique<TcpRequest>(*this, work, max_pieces);
  }

 private:
  class TcpRequest : public TransportRequest {
   public:
    TcpRequest(TcpRoute& route, RequestData& work, std::size_t max_pieces)
        : route_(route),
          work_(work),
          chunks_(work, max_pieces, route.options_.channels, route.options_),
          chunk_jobs_(chunks_.most()) {}

    void start() override {
      TcpChannels& channels = *route_.channels_;
      const unsigned count = chunks_.cut();
      const unsigned first = channels.turn.fetch_add(count, std::memory_order_relaxed);
      const auto kind = work_.signal     ? ChunkHeader::write_and_signal
                        : work_.is_write ? ChunkHeader::write
                                         : ChunkHeader::read;
      for (unsigned i = 0; i < count; ++i) {
        TcpChunk& chunk_job = chunk_jobs_[i];
        chunk_job.channel = channels.all[(first + i) % channels.all.size()].get();
        chunk_job.chunks = &chunks_;
        chunk_job.memory = route_.memory_;
        chunk_job.pieces = chunks_[i];
        chunk_job.header = {route_.remote_, kind,
                            static_cast<std::uint32_t>(chunk_job.pieces.size()),
                            work_.signal.value_or(Signal{})};
        chunk_job.channel->worker.post(chunk_job);
      }
    }

   private:
    TcpRoute& route_;
    RequestData& work_;
    Chunks chunks_;
    std::vector<TcpChunk> chunk_jobs_;
  };

  const TransferOptions& options_;
  std::byte* memory_;
  RegionIdentity remote_;
  std::shared_ptr<TcpChannels> channels_;
};

}  // namespace

std::unique_ptr<Route> open_channels(Resources& resources, const SessionSetup& opening,
                                     const std::string& key,
                                     const MakeChannelPayloads& make_payloads) {
  const auto channels = opening.connection->attach(
      key, [&] { return std::make_shared<TcpChannels>(resources, opening, make_payloads); });
  return std::make_unique<TcpRoute>(resources.options, opening,
                                    std::static_pointer_cast<TcpChannels>(channels));
}

std::unique_ptr<Route> open_tcp_route(Resources& resources, const SessionSetup& opening) {
  opening.ask({});
  const Region& local = *opening.local;
  // Each end of a channel stages for one GPU, or for none.
  const auto side = [](const RegionIdentity& region) { return region.on_gpu() ? region.gpu : -1; };
  auto route = open_channels(
      resources, opening, fmt::format("tcp {} {}", side(local), side(opening.remote)),
      [&](const Handshake::Words&) {
        return ChannelPayloads{Payload::make(resources, local), Payload::make(resources, local)};
      });
  const unsigned count = resources.options.channels;
  const bool is_staged = local.on_gpu() || opening.remote.on_gpu();
  route->method = fmt::format("{} connection{}{}", count, count == 1 ? "" : "s",
                              is_staged ? ", with GPU memory staged through pinned memory" : "");
  return route;
}

}  // namespace gpuwire::detail
