#include "transfer/relay.h"

#include <fmt/core.h>
#include <sched.h>

#include <deque>

#include "base/diagnostics.h"
#include "transfer/channels/channel.h"
#include "transfer/packer.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kLanes = 8;
constexpr std::uint64_t kLeastPartBytes = std::uint64_t{256} << 10;

class Relay;

/// The relay's mutex guards its state.
struct RelayRequest final : TransportRequest {
  RelayRequest(Relay& owner, RequestData& data) : relay(owner), work(data) {}
  void start() override;

  Relay& relay;
  RequestData& work;
  Cursor rest;
  std::size_t parts_in_flight = 0;
  TransferStatus status = TransferStatus::done;
  RelayRequest* behind = nullptr;
};

/// What all the lanes of a relay share.
struct RelayEnds {
  std::shared_ptr<Connection> connection;
  std::shared_ptr<const Socket> kept_socket;  ///< While the target's buffer is mapped here.
  std::shared_ptr<Channels> channels;
  std::shared_ptr<const Region> local_buffer;
  std::unique_ptr<Route> route;  ///< Between the two buffers.
  RegistrationPair buffers;      ///< Its local data is the target's buffer, if that is mapped.
  std::uint64_t slot_bytes = 0;
  std::optional<int> gpu;  ///< That packs on this side.
  OtherMemory other_memory{};
};

/// One slot of the buffers. It takes a part of a request through all its steps, on one worker.
class Lane final : public EventLoop::Job, RequestData, ChannelChunk::Owner {
 public:
  Lane(Resources& resources, Relay& relay, RelayEnds& ends, std::uint64_t offset)
      : worker(resources.workers.next()),
        relay_(relay),
        ends_(ends),
        slot_{.pair = &ends.buffers,
              .local_data = ends.buffers.local_data,
              .count = 1,
              .lengths = {1},
              .local = {offset},
              .remote = {offset}} {
    groups = {&slot_, 1};
    stays_whole = true;
    if (ends.gpu) packer_.emplace(resources, *ends.gpu);
    if (ends.local_buffer) carrying_ = ends.route->make_request(*this);
  }

  void begin(RelayRequest& request, const Cursor& part) {
    request_ = &request;
    is_write = request.work.is_write;
    bytes = slot_.bytes = slot_.piece_bytes = part.bytes();
    unpacked_ = part;
    packed_ = slot_.local_data + slot_.local.offset;
    command_.assign(*this, request.work, part);
    command_.header.buffer = ends_.buffers.remote;
    command_.header.buffer_offset = slot_.remote.offset;
    steps_taken_ = 0;
    status_ = request.work.is_cancelled() ? TransferStatus::cancelled : TransferStatus::done;
  }

  EventLoop& worker;
  Lane* behind = nullptr;

 private:
  /// A read takes them in reverse.
  enum Step { kPack, kCarry, kCommand, kSteps };

  void run() override;

  /// False if the lane will run again, when the step has ended.
  bool try_to_take_step() {
    const int step = is_write ? steps_taken_ : kCommand - steps_taken_;
    if (step == kPack && !try_to_pack()) {
      sched_yield();
      complete(ends_.connection->status());
      return false;
    }
    ++steps_taken_;
    if (step == kPack || (step == kCarry && (!carrying_ || bytes == 0))) return true;
    step == kCarry ? carrying_->start() : ends_.channels->send({&command_, 1});
    return false;
  }

  bool try_to_pack() {
    const Direction direction = is_write ? Direction::out : Direction::in;
    if (packer_) return packer_->try_to_finish(unpacked_, packed_, ends_.other_memory, direction);
    pack_on_host(unpacked_, packed_, direction);
    return true;
  }

  void complete(TransferStatus status) override {
    status_ = status;
    worker.post(*this);
  }
  /// Only a route with mapped memory calls this, and then there is nothing to carry.
  void complete_with(const CompletionFlag& /*completion*/) override {
    complete(TransferStatus::failed);
  }
  bool is_cancelled() const override { return request_->work.is_cancelled(); }

  Relay& relay_;
  const RelayEnds& ends_;
  Group slot_;
  std::optional<GpuPacker> packer_;
  std::unique_ptr<TransportRequest> carrying_;
  // Of the present part.
  RelayRequest* request_ = nullptr;
  Cursor unpacked_;
  std::byte* packed_ = nullptr;
  ChannelChunk command_;
  int steps_taken_ = 0;
  TransferStatus status_ = TransferStatus::done;
};

class Relay final : public Route, public Connection::Attachment {
 public:
  explicit Relay(Transport& transport) : transport_(transport) { keeps_signal_last = false; }
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay() override {
    lanes_.clear();
    ends_.route.reset();
    if (ends_.local_buffer) transport_.revoke(*ends_.local_buffer);
  }

  void connect(Resources& resources, const NamedTransport& named, const SessionSetup& outer,
               const Packing& way);

  std::unique_ptr<TransportRequest> make_request(RequestData& work) override {
    return std::make_unique<RelayRequest>(*this, work);
  }
  /// What its lanes wait for is aborted too.
  void abort() override {}

  void admit(RelayRequest& request) {
    const std::scoped_lock lock(mutex_);
    request.rest = request.work.cursor();
    request.status = TransferStatus::done;
    waiting_.push(request);
    while (!idle_.empty() && !waiting_.empty()) give_part(idle_.pop());
  }

  /// The relay may be destroyed once this has returned.
  void end_part(Lane& lane, RelayRequest& request, TransferStatus status) {
    std::unique_lock lock(mutex_);
    if (status != TransferStatus::done) {
      request.status = status;
      if (!std::exchange(request.rest, {}).empty()) waiting_.pop();
    }
    const bool has_ended = --request.parts_in_flight == 0 && request.rest.empty();
    waiting_.empty() ? idle_.push(lane) : give_part(lane);
    lock.unlock();
    if (has_ended) request.work.complete(request.status);
  }

  /// Why it could not connect. It is kept, since each try takes a buffer on the target.
  std::optional<Error> failure;

 private:
  void give_part(Lane& lane) {
    RelayRequest& request = waiting_.front();
    const auto share = round_up<std::uint64_t>(request.work.bytes / kLanes + 1, kLeastPartBytes);
    lane.begin(request, request.rest.split(std::min(share, ends_.slot_bytes)));
    ++request.parts_in_flight;
    if (request.rest.empty()) waiting_.pop();
    lane.worker.post(lane);
  }

  Transport& transport_;
  RelayEnds ends_;
  std::deque<Lane> lanes_;
  std::mutex mutex_;
  Fifo<Lane> idle_;
  Fifo<RelayRequest> waiting_;  ///< Those with parts that no lane has.
};

void RelayRequest::start() {
  relay.admit(*this);
}

void Lane::run() {
  try {
    while (status_ == TransferStatus::done && steps_taken_ != kSteps) {
      if (!try_to_take_step()) return;
    }
  } catch (const std::exception&) {
    status_ = TransferStatus::failed;
  }
  if (packer_ && status_ != TransferStatus::done) packer_->abandon();
  relay_.end_part(*this, *request_, status_);
}

void Relay::connect(Resources& resources, const NamedTransport& named, const SessionSetup& outer,
                    const Packing& way) {
  const Region& local = *outer.local;
  ends_.connection = outer.connection;
  if (named.is_direct) ends_.kept_socket = outer.connection->keep_socket();
  ends_.channels = Channels::open(resources, outer.connection, {}, outer.remote.owning_gpu());
  // Within a GPU, a short copy would take less time than its launch.
  ends_.slot_bytes = std::uint64_t{way.maps_buffer && way.is_remote_on_gpu ? 8U : 1U} << 20;
  const std::uint64_t bytes = kLanes * ends_.slot_bytes;
  if (!way.maps_buffer) {
    ends_.local_buffer = std::make_shared<const Region>(
        Region::allocate(bytes, relay_buffer_kind(local, way.is_local_on_gpu), local.gpu));
  }

  const std::uint64_t lease = random_word();
  ends_.buffers.remote =
      outer.connection->hold_relay_buffer(lease, outer.lease, bytes, way.is_remote_on_gpu);
  ends_.route =
      transport_.open({way.maps_buffer ? outer.local : ends_.local_buffer, ends_.buffers.remote,
                       false, outer.connection, lease, false, [&](auto details) {
                         return outer.connection->ask(lease, named.name, details);
                       }});
  const Route& route = *(ends_.buffers.route = ends_.route.get());
  if ((route.packing && route.packing->is_required) || (way.maps_buffer && route.mapped == nullptr))
    decline("it cannot reach the buffers in which pieces are packed");
  if (!way.maps_buffer) method = route.method;
  ends_.buffers.local_data = way.maps_buffer ? route.mapped : ends_.local_buffer->data;

  ends_.gpu = way.maps_buffer ? route.gpu : local.owning_gpu();
  ends_.other_memory = way.maps_buffer ? other_memory_between(local, ends_.buffers.remote)
                       : ends_.local_buffer->on_gpu() ? OtherMemory::device
                                                      : OtherMemory::staging;
  const GpuScope scope(ends_.gpu);
  for (std::uint64_t offset = 0; offset < bytes; offset += ends_.slot_bytes)
    idle_.push(lanes_.emplace_back(resources, *this, ends_, offset));
}

}  // namespace

std::shared_ptr<Route> open_relay(Resources& resources, const NamedTransport& transport,
                                  const SessionSetup& opening, const Packing& packing) {
  const Region& local = *opening.local;
  const std::string key = fmt::format(
      "relay {} {} {} {} {} {}", transport.name, static_cast<int>(local.kind), local.gpu,
      opening.remote.owning_gpu().value_or(-1), packing.is_local_on_gpu, packing.is_remote_on_gpu);
  const auto relay = std::static_pointer_cast<Relay>(opening.connection->attach(key, [&] {
    // Freeing its memory may block.
    const std::shared_ptr<Relay> made(new Relay(*transport.transport), [&resources](Relay* ended) {
      resources.blocking_loop.defer([ended] { delete ended; });
    });
    Diagnostics outcome;
    outcome.guard([&] { made->connect(resources, transport, opening, packing); });
    made->failure = outcome.error();
    return made;
  }));
  if (relay->failure) throw Error(*relay->failure);
  return relay;
}

}  // namespace gpuwire::detail
