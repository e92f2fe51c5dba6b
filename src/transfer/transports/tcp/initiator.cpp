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
  const RequestData& work() const { return chunks->work(); }
  bool is_part() const { return work().share < 1; }
  bool ends_chain() const { return list.next == nullptr; }

  Channel* channel = nullptr;
  Chunks* chunks = nullptr;
  PieceList list;
  ChunkHeader header{};
  TcpChunk* behind = nullptr;
};

/// One socket. It sends chunks while it takes the answers to earlier ones.
class Channel : public EventLoop::Source {
 public:
  Channel(Resources& resources, const SessionSetup& opening, PeerSocket target,
          ChannelPayloads payloads)
      : worker(opening.workers.next()),
        blocking_loop_(resources.blocking_loop),
        connection_(opening.connection),
        outgoing_(std::move(payloads.outgoing)),
        incoming_(std::move(payloads.incoming)),
        socket_(std::move(target.socket)) {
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
      if (sending_ == nullptr) {
        TcpChunk& first = unsent_.front();
        if (first.chunks->is_cancelled()) {
          unsent_.pop().chunks->complete(TransferStatus::cancelled);
          continue;
        }
        if (first.is_part()) {
          if (first.work().are_parts_starting()) return SocketIo::State::busy;
          make_chain(first);
        }
        begin_sending(first);
      }
      const SocketIo::State state = out_.run(socket(), !sending_->ends_chain());
      if (state != SocketIo::State::done) return state;
      if (!sending_->ends_chain()) {
        begin_sending(*sending_->behind);
        continue;
      }
      sending_ = nullptr;
      take_chain(unsent_, [this](TcpChunk& chunk_job) { unanswered_.push(chunk_job); });
    }
    return SocketIo::State::done;
  }

  /// Joins `first` with the parts of requests that are queued behind it.
  static void make_chain(TcpChunk& first) {
    // A chain cannot be cancelled, so it is kept short.
    constexpr std::uint64_t kMostBytes = std::uint64_t{16} << 20;
    std::uint64_t bytes = first.work().bytes;
    std::size_t pieces = first.list.pieces.size();
    TcpChunk* last = &first;
    for (std::size_t length = 1; length < ChunkHeader::kLongestChain; ++length) {
      TcpChunk* const next = last->behind;
      if (next == nullptr || !next->is_part() || next->header.kind != last->header.kind ||
          next->chunks->is_cancelled() || (bytes += next->work().bytes) > kMostBytes ||
          (pieces += next->list.pieces.size()) > Session::kMostPieces) {
        return;
      }
      last->header.kind = ChunkHeader::chained;
      last->list.next = &next->list;
      last = next;
    }
  }

  template <class Visit>
  static void take_chain(Fifo<TcpChunk>& queue, const Visit& visit) {
    for (bool is_last = false; !is_last;) {
      is_last = queue.front().ends_chain();
      visit(queue.pop());
    }
  }

  void begin_sending(TcpChunk& chunk_job) {
    sending_ = &chunk_job;
    const std::span<const Piece> pieces = chunk_job.list.pieces;
    const bool has_data = chunk_job.work().is_write && chunk_job.ends_chain();
    if (has_data) outgoing_->begin(Direction::out, cursor_of(unsent_.front()), {});
    out_.begin(Direction::out, {&chunk_job.header, sizeof chunk_job.header},
               {const_cast<Piece*>(pieces.data()), pieces.size_bytes()},
               has_data ? outgoing_.get() : nullptr);
  }

  SocketIo::State receive() {
    for (;;) {
      if (const SocketIo::State state = in_.run(socket()); state != SocketIo::State::done)
        return state;
      if (answer_ != TransferStatus::done || unanswered_.empty()) return SocketIo::State::broken;
      const TcpChunk& chunk_job = unanswered_.front();
      if (!chunk_job.work().is_write && !std::exchange(reading_, true)) {
        incoming_->begin(Direction::in, cursor_of(chunk_job), {});
        in_.begin(Direction::in, {}, {}, incoming_.get());
        continue;
      }
      await_answer();
      take_chain(unanswered_, [](TcpChunk& each) { each.chunks->complete(TransferStatus::done); });
    }
  }

  void await_answer() {
    reading_ = false;
    in_.begin(Direction::in, {&answer_, sizeof answer_});
  }

  static Cursor cursor_of(const TcpChunk& chunk_job) {
    return {chunk_job.list, &Piece::local_offset};
  }

  EventLoop& blocking_loop_;
  std::weak_ptr<Connection> connection_;
  std::shared_ptr<Payload> outgoing_;
  std::shared_ptr<Payload> incoming_;
  FileDescriptor socket_;
  Fifo<TcpChunk> unsent_;  ///< A chain stays here until all of it has been sent.
  Fifo<TcpChunk> unanswered_;
  SocketIo out_;
  SocketIo in_;
  TransferStatus answer_{};
  TcpChunk* sending_ = nullptr;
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
      ChannelPayloads payloads = make_payloads(target.handshake.words);
      all.push_back(
          std::make_shared<Channel>(resources, opening, std::move(target), std::move(payloads)));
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
        chunk_job.list = {route_.memory_, chunks_[i]};
        chunk_job.header = {route_.remote_, kind, static_cast<std::uint32_t>(chunks_[i].size()),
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
