// The target's side of the TCP transport. It trusts nothing that a channel says.

#include "transfer/transports/tcp/tcp.h"

#include <sys/socket.h>

#include <deque>
#include <unordered_map>

#include "memory/cuda.h"
#include "transfer/transports/tcp/initiator.h"
#include "transfer/transports/tcp/payload.h"

namespace gpuwire::detail {
namespace {

class Responder;

/// What one worker serves. Only that worker touches it, so the data path takes no lock.
struct WorkerState {
  EventLoop& worker;
  EventLoop& blocking_loop;
  std::unordered_map<std::uint64_t, std::shared_ptr<const Region>> regions;
  std::vector<Responder*> responders;
};

/// One socket. It serves one chunk, or one chain of them, at a time.
class Responder : public EventLoop::Source {
 public:
  Responder(WorkerState& state, FileDescriptor socket, std::unique_ptr<Payload> payload,
            const Region& like, std::shared_ptr<Initiator> owner)
      : initiator(std::move(owner)),
        state_(state),
        socket_(std::move(socket)),
        gpu_(gpu_of(like)),
        payload_(std::move(payload)),
        list_(kMostPieces * sizeof(Piece), {.name = "a list of pieces", .prefault = false}) {
    await_header();
  }

  int socket() const { return socket_.get(); }
  bool is_using(const Region& region) const { return std::ranges::count(regions(), &region) != 0; }

  void close() {
    state_.worker.remove(*this);
    std::erase(state_.responders, this);
    socket_ = {};
    payload_->abandon();
    state_.blocking_loop.defer([payload = std::move(payload_)] {});
  }

  const std::shared_ptr<Initiator> initiator;

 private:
  enum class Step { header, list, data, answer, refusal };
  static constexpr std::size_t kMostPieces = Session::kMostPieces;

  static int gpu_of(const Region& region) { return region.on_gpu() ? region.gpu : -1; }

  std::span<const Region* const> regions() const { return {regions_.data(), chunks_}; }

  /// An initiator resets its channels before it reports a failure. Its control link may stay open
  /// for longer, if it has memory of this process to unmap.
  bool is_awaited() {
    if (!initiator->still_waits()) return false;
    const TimePoint now = Clock::now();
    if (now < checked_until_) return true;
    checked_until_ = now + 1ms;
    return await(socket(), POLLHUP, kAtOnce) == 0;
  }

  TimePoint service() override {
    try {
      // A bounded number of steps, so that one busy peer cannot starve the others.
      for (int steps = 0; steps < 64; ++steps) {
        const bool is_late = step_ == Step::data && !is_awaited();
        const SocketIo::State state = is_late ? SocketIo::State::broken : io_.run(socket());
        if (state == SocketIo::State::blocked) return kNever;
        if (state == SocketIo::State::busy) return kAtOnce;
        if (state == SocketIo::State::broken || step_ == Step::refusal) {
          close();
          return kNever;
        }
        next_step();
      }
    } catch (const Error&) {
      close();
    }
    return kAtOnce;
  }

  void next_step() {
    switch (step_) {
      case Step::header:
        return on_header();
      case Step::list:
        return on_list();
      case Step::data:
        return answer_with(TransferStatus::done, nullptr);
      default:
        chunks_ = listed_ = 0;
        return await_header();
    }
  }

  void await_header() {
    step_ = Step::header;
    io_.begin(Direction::in, {&header_, sizeof header_});
  }

  void on_header() {
    const auto found = state_.regions.find(header_.region.id);
    if (found == state_.regions.end() || !found->second->matches(header_.region))
      return answer_with(TransferStatus::stale, nullptr);
    if (header_.kind > ChunkHeader::chained || header_.pieces > kMostPieces - listed_ ||
        chunks_ == ChunkHeader::kLongestChain || gpu_of(*found->second) != gpu_) {
      return answer_with(TransferStatus::invalid, nullptr);
    }
    const std::span<Piece> pieces = list_.as<Piece>().subspan(listed_, header_.pieces);
    listed_ += pieces.size();
    lists_[chunks_] = {found->second->data, pieces};
    if (chunks_ != 0) lists_[chunks_ - 1].next = &lists_[chunks_];
    regions_[chunks_++] = found->second.get();
    const bool writes = header_.kind != ChunkHeader::read && header_.kind != ChunkHeader::chained;
    if (writes && std::ranges::any_of(regions(), &Region::is_read_only))
      return answer_with(TransferStatus::read_only, nullptr);
    step_ = Step::list;
    io_.begin(Direction::in, {pieces.data(), pieces.size_bytes()});
  }

  void on_list() {
    const Region& region = *regions().back();
    bool in_range = std::ranges::all_of(lists_[chunks_ - 1].pieces, [&](const Piece& piece) {
      return piece.bytes != 0 && fits(piece.remote_offset, piece.bytes, region.size);
    });
    const bool signals = header_.kind == ChunkHeader::write_and_signal;
    in_range &= !signals || holds_signal(reinterpret_cast<std::uint64_t>(region.data), region.size,
                                         header_.signal.remote_offset);
    if (!in_range) return answer_with(TransferStatus::out_of_range, nullptr);
    if (header_.kind == ChunkHeader::chained) return await_header();

    const Cursor cursor(lists_[0], &Piece::remote_offset);
    if (header_.kind == ChunkHeader::read) {
      payload_->begin(Direction::out, cursor, {});
      return answer_with(TransferStatus::done, payload_.get());
    }
    payload_->begin(Direction::in, cursor,
                    signal_in(region.data, signals ? std::optional(header_.signal) : std::nullopt));
    step_ = Step::data;
    io_.begin(Direction::in, {}, {}, payload_.get());
  }

  void answer_with(TransferStatus status, Payload* data) {
    answer_ = status;
    step_ = status == TransferStatus::done ? Step::answer : Step::refusal;
    io_.begin(Direction::out, {&answer_, sizeof answer_}, {}, data);
  }

  WorkerState& state_;
  FileDescriptor socket_;
  const int gpu_;
  std::shared_ptr<Payload> payload_;
  Buffer list_;  ///< Only the pages in use take memory.
  Step step_ = Step::header;
  SocketIo io_;
  ChunkHeader header_{};
  // Of the present chain.
  std::size_t chunks_ = 0;
  std::size_t listed_ = 0;  ///< Pieces.
  std::array<const Region*, ChunkHeader::kLongestChain> regions_{};
  std::array<PieceList, ChunkHeader::kLongestChain> lists_{};
  TransferStatus answer_{};
  TimePoint checked_until_ = kAtOnce;
};

class Tcp : public Transport {
 public:
  Tcp(Resources& resources, MakeTargetPayload make_payload)
      : resources_(resources), make_payload_(std::move(make_payload)) {}

  std::unique_ptr<Route> open(const SessionSetup& opening) override {
    return open_tcp_route(resources_, opening);
  }

  Message grant(const SetupMessage& setup_message) override {
    const std::shared_ptr<const Region>& region = setup_message.region;
    if (!granted_.emplace(region->id, region).second) return {};
    for (WorkerState& state : worker_states_)
      state.worker.call([&] { state.regions[region->id] = region; });
    return {};
  }

  void adopt(FileDescriptor socket, const SetupMessage& setup_message) override {
    const Region& region = *setup_message.region;
    if (region.on_gpu()) cuda::set_device(region.gpu);
    WorkerPool& workers =
        setup_message.initiator->is_remote_engine ? resources_.block_workers() : resources_.workers;
    WorkerState& state = state_of(workers.next());
    Handshake::Words words{};
    const auto responder = std::make_shared<Responder>(
        state, std::move(socket), make_payload_(region, words), region, setup_message.initiator);
    state.worker.call([&] {
      state.worker.add(responder, responder->socket());
      state.responders.push_back(responder.get());
      answer(responder->socket(), Purpose::channel, words);
    });
  }

  void revoke(const Region& region) override {
    if (granted_.erase(region.id) == 0) return;
    close_where([&](const Responder& responder) { return responder.is_using(region); }, region.id);
  }

  void forget(std::uint64_t initiator) override {
    close_where([&](const Responder& responder) { return responder.initiator->id == initiator; },
                {});
  }

 private:
  WorkerState& state_of(EventLoop& worker) {
    for (WorkerState& state : worker_states_) {
      if (&state.worker == &worker) return state;
    }
    worker_states_.push_back({worker, resources_.blocking_loop, granted_, {}});
    return worker_states_.back();
  }

  void close_where(const std::function<bool(const Responder&)>& closes,
                   std::optional<std::uint64_t> revoked) {
    for (WorkerState& state : worker_states_) {
      state.worker.call([&] {
        for (Responder* responder : std::vector(state.responders)) {
          if (closes(*responder)) responder->close();
        }
        if (revoked) state.regions.erase(*revoked);
      });
    }
  }

  Resources& resources_;
  const MakeTargetPayload make_payload_;
  // Only the blocking loop touches these.
  std::unordered_map<std::uint64_t, std::shared_ptr<const Region>> granted_;
  std::deque<WorkerState> worker_states_;
};

}  // namespace

std::unique_ptr<Transport> make_tcp(Resources& resources) {
  return make_channel_target(resources, [&resources](const Region& like, Handshake::Words&) {
    return Payload::make(resources, like);
  });
}

std::unique_ptr<Transport> make_channel_target(Resources& resources,
                                               MakeTargetPayload make_payload) {
  return std::make_unique<Tcp>(resources, std::move(make_payload));
}

}  // namespace gpuwire::detail
