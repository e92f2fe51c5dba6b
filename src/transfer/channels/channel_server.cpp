#include "transfer/channels/channel_server.h"

#include <list>

#include "peer/handshake.h"
#include "transfer/channels/message.h"
#include "transfer/channels/payload.h"

namespace gpuwire::detail {
namespace {

/// What serving one message takes.
struct MessageLists {
  /// Enough for any list that names one registration's pieces.
  MessageLists() {
    words.reserve(MessageHeader::kMostListWords);
    groups.reserve(4);
    regions.reserve(8);
  }

  MessageList words;
  std::vector<Group> groups;
  std::vector<const Region*> regions;
};

}  // namespace

/// Only its worker touches it, apart from the count.
struct ChannelServer::WorkerState {
  static constexpr std::size_t kMostSpareLists = 16;

  explicit WorkerState(EventLoop& loop) : worker(loop) {}

  EventLoop& worker;
  std::atomic<std::size_t> channels{0};  ///< With those on their way to `responders`.
  std::vector<Responder*> responders;
  std::list<MessageLists> spare_lists;
};

/// One socket. It serves one message at a time.
class ChannelServer::Responder : public EventLoop::Source {
 public:
  Responder(ChannelServer& server, WorkerState& state, std::shared_ptr<Socket> socket,
            std::shared_ptr<Initiator> owner)
      : initiator(std::move(owner)),
        server_(server),
        state_(state),
        socket_(std::move(socket)),
        payload_(server.resources_, StagingPool::Use::serving, *socket_) {
    await_header();
  }

  /// From its worker.
  static void start(const std::shared_ptr<Responder>& responder) {
    WorkerState& state = responder->state_;
    try {
      state.responders.push_back(responder.get());
      if (state.spare_lists.size() <
          std::min(state.responders.size(), WorkerState::kMostSpareLists))
        state.spare_lists.emplace_back();
      WorkerPool::scratch();
      state.worker.add(responder, responder->socket_->get());
      answer(*responder->socket_, Purpose::channel);
    } catch (const std::exception&) {
      answer(*responder->socket_, Purpose::refusal,
             {static_cast<std::uint64_t>(Refused::no_memory)});
      responder->close();
      responder->server_.resources_.warn("refused a peer, since " + describe(Refused::no_memory));
    }
  }

  bool is_using(const Region& region) const {
    return !lists_.empty() && std::ranges::count(lists_.front().regions, &region) != 0;
  }

  void close() {
    state_.worker.remove(*this);
    std::erase(state_.responders, this);
    socket_.reset();
    payload_.abandon();
    --state_.channels;
  }

  const std::shared_ptr<Initiator> initiator;

 private:
  using State = SocketIo::State;
  enum class Step { header, list, staging, data, answer, refusal };

  /// An initiator resets its channels before it reports a failure. Its control link may stay open
  /// for longer, if it has memory of this process to unmap.
  bool is_awaited() {
    if (!initiator->still_waits()) return false;
    const TimePoint now = Clock::now();
    if (now < checked_until_) return true;
    checked_until_ = now + 1ms;
    return await(socket_->get(), POLLHUP, kAtOnce) == 0;
  }

  TimePoint service() override {
    try {
      // A bounded number of steps, so that one busy peer cannot starve the others.
      for (int steps = 0; steps < 64; ++steps) {
        const State state =
            step_ == Step::data && !is_awaited() ? State::broken : io_.run(*socket_);
        if (state == State::blocked) return kNever;
        if (state == State::busy) return kAtOnce;
        if (state == State::broken || step_ == Step::refusal) {
          close();
          return kNever;
        }
        next_step();
      }
    } catch (const Refusal& refusal) {
      answer_with(refusal.status, nullptr);
    } catch (const std::exception&) {
      close();
    }
    return kAtOnce;
  }

  void next_step() {
    switch (step_) {
      case Step::header:
        return await_list();
      case Step::list:
        check_message();
        [[fallthrough]];
      case Step::staging:
        return begin_data();
      case Step::data:
        return answer_with(TransferStatus::done, nullptr);
      default:
        lists_.front().regions.clear();
        if (state_.spare_lists.size() >= WorkerState::kMostSpareLists) lists_.clear();
        state_.spare_lists.splice(state_.spare_lists.begin(), lists_);
        return await_header();
    }
  }

  void await_header() {
    step_ = Step::header;
    io_.begin(Direction::in, {&header_, sizeof header_});
  }

  static void require(bool holds, TransferStatus otherwise = TransferStatus::invalid) {
    if (!holds) throw Refusal(otherwise, "");
  }

  void await_list() {
    require(header_.is_write <= 1 && header_.list_words <= MessageHeader::kMostListWords);
    if (state_.spare_lists.empty()) state_.spare_lists.emplace_back();
    lists_.splice(lists_.begin(), state_.spare_lists, state_.spare_lists.begin());
    MessageList& words = lists_.front().words;
    words.resize(header_.list_words);
    step_ = Step::list;
    io_.begin(Direction::in, {words.data(), std::span(words).size_bytes()});
  }

  const Region& use(const RegionIdentity& identity) {
    const Region* const region = server_.find(identity);
    require(region != nullptr, TransferStatus::stale);
    lists_.front().regions.push_back(region);
    return *region;
  }

  /// All the regions of a message are on one GPU, or on the host.
  const Region& use_for_data(const RegionIdentity& identity) {
    const Region& region = use(identity);
    if (lists_.front().regions.size() == 1) gpu_ = region.owning_gpu();
    require(region.owning_gpu() == gpu_);
    require(header_.is_write == 0 || !region.is_read_only, TransferStatus::read_only);
    return region;
  }

  void check_message() {
    MessageLists& lists = lists_.front();
    gpu_.reset();
    const std::uint64_t bytes = read_list(
        lists.words,
        [this](const RegionIdentity& identity) -> auto& { return use_for_data(identity); },
        lists.groups);
    movement_ = {header_.is_write != 0 ? Direction::in : Direction::out,
                 {lists.groups.data(), bytes}};
    if (header_.has_signal()) {
      require(header_.is_write != 0);
      const Region& region = use_for_data(header_.signal_region);
      require(holds_signal(reinterpret_cast<std::uint64_t>(region.data), region.size,
                           header_.signal_offset),
              TransferStatus::out_of_range);
      movement_.signal =
          signal_in(region.data, Signal{header_.signal_offset, header_.signal_value});
    }
    if (!header_.has_buffer()) return;
    const Region& buffer = use(header_.buffer);
    require(buffer.is_relay_buffer && buffer.usable_by() == gpu_);
    require(fits(header_.buffer_offset, bytes, buffer.size), TransferStatus::out_of_range);
    movement_.buffer = buffer.data + header_.buffer_offset;
    movement_.is_buffer_on_gpu = buffer.on_gpu();
  }

  void begin_data() {
    step_ = Step::staging;
    if (!payload_.try_to_begin(gpu_, movement_)) return;
    initiator->account->add(&PeerCounters::bytes_served, movement_.cursor.bytes());
    if (header_.is_write == 0 && !header_.has_buffer())
      return answer_with(TransferStatus::done, &payload_);
    step_ = Step::data;
    io_.begin(Direction::in, {}, {}, &payload_);
  }

  void answer_with(TransferStatus status, Payload* data) {
    answer_ = {status, static_cast<std::uint32_t>(movement_.cursor.bytes())};
    step_ = status == TransferStatus::done ? Step::answer : Step::refusal;
    io_.begin(Direction::out, {&answer_, sizeof answer_}, {}, data);
  }

  ChannelServer& server_;
  WorkerState& state_;
  std::shared_ptr<Socket> socket_;
  Payload payload_;
  Step step_ = Step::header;
  SocketIo io_;
  TimePoint checked_until_ = kAtOnce;
  // Of the present message.
  MessageHeader header_;
  std::list<MessageLists> lists_;  ///< One, which is borrowed from the worker.
  std::optional<int> gpu_;
  Movement movement_;
  MessageAnswer answer_;
};

ChannelServer::ChannelServer(Resources& resources) : resources_(resources) {
  for (unsigned i = 0; i < resources.workers.size(); ++i)
    worker_states_.push_back(std::make_unique<WorkerState>(resources.workers[i]));
}

ChannelServer::~ChannelServer() = default;

void ChannelServer::add(const Region& region) {
  const std::scoped_lock lock(mutex_);
  regions_[region.id] = &region;
}

const Region* ChannelServer::find(const RegionIdentity& identity) {
  const std::shared_lock lock(mutex_);
  const auto found = regions_.find(identity.id);
  return found != regions_.end() && found->second->matches(identity) ? found->second : nullptr;
}

void ChannelServer::adopt(std::shared_ptr<Socket> socket, std::shared_ptr<Initiator> initiator) {
  WorkerState& state = *worker_states_[turn_++ % worker_states_.size()];
  auto responder =
      std::make_shared<Responder>(*this, state, std::move(socket), std::move(initiator));
  ++state.channels;
  state.worker.defer([responder = std::move(responder)] { Responder::start(responder); });
}

void ChannelServer::remove(const Region& region) {
  std::unique_lock lock(mutex_);
  regions_.erase(region.id);
  lock.unlock();
  close_where([&](const Responder& responder) { return responder.is_using(region); });
}

void ChannelServer::forget(const Initiator& initiator) {
  close_where([&](const Responder& responder) { return responder.initiator.get() == &initiator; });
}

void ChannelServer::close_where(const std::function<bool(const Responder&)>& closes) {
  for (const auto& state : worker_states_) {
    if (state->channels == 0) continue;
    state->worker.call([&] {
      for (Responder* responder : std::vector(state->responders)) {
        if (closes(*responder)) responder->close();
      }
    });
  }
}

}  // namespace gpuwire::detail
