// The target's side of the TCP transport. It trusts nothing that a channel says.

#include "transfer/transports/tcp/tcp.h"

#include <sys/socket.h>

#include <unordered_map>

#include "memory/cuda.h"
#include "transfer/transports/tcp/initiator.h"
#include "transfer/transports/tcp/payload.h"

namespace gpuwire::detail {
namespace {

class Responder;

/// What one worker serves. Only that worker touches it, so the data path takes no lock.
struct Desk {
  EventLoop& worker;
  EventLoop& chores;
  std::unordered_map<std::uint64_t, std::shared_ptr<const Region>> regions;
  std::vector<Responder*> responders;
};

/// One socket. It serves one chunk at a time.
class Responder : public EventLoop::Source {
 public:
  Responder(Resources& resources, Desk& desk, FileDescriptor socket, const Region& like,
            std::uint64_t owner)
      : guest(owner),
        desk_(desk),
        socket_(std::move(socket)),
        gpu_(gpu_of(like)),
        payload_(Payload::make(resources, like)),
        list_(kMostPieces * sizeof(Piece), {.name = "a list of pieces", .prefault = false}) {
    await_header();
  }

  int socket() const { return socket_.get(); }
  bool is_using(const Region& region) const { return region_ == &region; }

  void close() {
    desk_.worker.remove(*this);
    std::erase(desk_.responders, this);
    socket_ = {};
    payload_->abandon();
    desk_.chores.defer([payload = std::move(payload_)] {});
  }

  const std::uint64_t guest;

 private:
  enum class Step { header, list, data, answer, refusal };
  static constexpr std::size_t kMostPieces = Session::kMostPieces;

  static int gpu_of(const Region& region) { return region.on_gpu() ? region.gpu : -1; }

  TimePoint service() override {
    try {
      // A bounded number of steps, so that one busy peer cannot starve the others.
      for (int steps = 0; steps < 64; ++steps) {
        const Pump::State state = pump_.run(socket());
        if (state == Pump::State::blocked) return kNever;
        if (state == Pump::State::busy) return kAtOnce;
        if (state == Pump::State::broken || step_ == Step::refusal) {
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
        return await_header();
    }
  }

  void await_header() {
    region_ = nullptr;
    step_ = Step::header;
    pump_.begin(Way::in, {&header_, sizeof header_});
  }

  void on_header() {
    const auto found = desk_.regions.find(header_.region.id);
    if (found == desk_.regions.end() || !found->second->matches(header_.region))
      return answer_with(TransferStatus::stale, nullptr);
    if (header_.kind > ChunkHeader::write_and_signal || header_.pieces > kMostPieces ||
        gpu_of(*found->second) != gpu_) {
      return answer_with(TransferStatus::invalid, nullptr);
    }
    region_ = found->second.get();
    step_ = Step::list;
    pump_.begin(Way::in, {list_.data(), header_.pieces * sizeof(Piece)});
  }

  void on_list() {
    const std::span<const Piece> pieces = list_.as<Piece>().first(header_.pieces);
    bool in_range = std::all_of(pieces.begin(), pieces.end(), [this](const Piece& piece) {
      return piece.bytes != 0 && fits(piece.remote_offset, piece.bytes, region_->size);
    });
    const bool signals = header_.kind == ChunkHeader::write_and_signal;
    in_range &= !signals || holds_signal(reinterpret_cast<std::uint64_t>(region_->data),
                                         region_->size, header_.signal.remote_offset);
    if (!in_range) return answer_with(TransferStatus::out_of_range, nullptr);

    const Cursor cursor(region_->data, pieces, &Piece::remote_offset);
    if (header_.kind == ChunkHeader::read) {
      payload_->begin(Way::out, cursor, {});
      return answer_with(TransferStatus::done, payload_.get());
    }
    payload_->begin(
        Way::in, cursor,
        signal_in(region_->data, signals ? std::optional(header_.signal) : std::nullopt));
    step_ = Step::data;
    pump_.begin(Way::in, {}, {}, payload_.get());
  }

  void answer_with(TransferStatus status, Payload* data) {
    answer_ = status;
    step_ = status == TransferStatus::done ? Step::answer : Step::refusal;
    pump_.begin(Way::out, {&answer_, sizeof answer_}, {}, data);
  }

  Desk& desk_;
  FileDescriptor socket_;
  const int gpu_;
  std::shared_ptr<Payload> payload_;
  Buffer list_;  ///< Only the pages in use take memory.
  Step step_ = Step::header;
  Pump pump_;
  ChunkHeader header_{};
  const Region* region_ = nullptr;
  TransferStatus answer_{};
};

class Tcp : public Transport {
 public:
  explicit Tcp(Resources& resources) : resources_(resources) {
    for (const auto& worker : resources.workers)
      desks_.push_back({*worker, resources.chores, {}, {}});
  }

  std::unique_ptr<Route> open(const Opening& opening) override {
    return open_tcp_route(resources_, opening);
  }

  Message grant(const std::shared_ptr<const Region>& region, std::uint64_t) override {
    for (Desk& desk : desks_) desk.worker.call([&] { desk.regions[region->id] = region; });
    return {};
  }

  void adopt(FileDescriptor socket, const Region& region, std::uint64_t guest) override {
    if (region.on_gpu()) cuda::set_device(region.gpu);
    Desk& desk = desks_[resources_.next_worker()];
    const auto responder =
        std::make_shared<Responder>(resources_, desk, std::move(socket), region, guest);
    desk.worker.call([&] {
      desk.worker.add(responder, responder->socket());
      desk.responders.push_back(responder.get());
      answer(responder->socket(), Purpose::channel);
    });
  }

  void revoke(const Region& region) override {
    close_where([&](const Responder& responder) { return responder.is_using(region); }, region.id);
  }

  void forget(std::uint64_t guest) override {
    close_where([&](const Responder& responder) { return responder.guest == guest; }, {});
  }

 private:
  void close_where(const std::function<bool(const Responder&)>& closes,
                   std::optional<std::uint64_t> revoked) {
    for (Desk& desk : desks_) {
      desk.worker.call([&] {
        for (Responder* responder : std::vector(desk.responders)) {
          if (closes(*responder)) responder->close();
        }
        if (revoked) desk.regions.erase(*revoked);
      });
    }
  }

  Resources& resources_;
  std::vector<Desk> desks_;
};

}  // namespace

std::unique_ptr<Transport> make_tcp(Resources& resources) {
  return std::make_unique<Tcp>(resources);
}

}  // namespace gpuwire::detail
