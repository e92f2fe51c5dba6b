#include "transfer/transports/ucx/initiator.h"

#include <fmt/core.h>

#include <set>

#include "transfer/connection.h"

namespace gpuwire::detail {
namespace {

/// How long a closing connection waits for what it has posted. Without RDMA, UCX 1.13 aborts a
/// target whose answer finds the connection closed.
constexpr Duration kLongestDrain = 500ms;

class UcxPeer;

/// The two sides of a session, as UCX names them.
struct Sides {
  std::byte* local;
  ucp_mem_h memory;
  std::uint64_t remote;
  ucp_rkey_h key;
};

class UcxRoute final : public Route {
 public:
  UcxRoute(std::shared_ptr<UcxPeer> endpoint, const Sides& own);
  ~UcxRoute() override;
  std::unique_ptr<TransportRequest> make_request(RequestData& work) override;

  const Sides sides;

 private:
  std::shared_ptr<UcxPeer> endpoint_;
};

class UcxRequest final : public TransportRequest, EventLoop::Job {
 public:
  UcxRequest(UcxPeer& endpoint, RequestData& work) : endpoint_(endpoint), work_(work) {}

  void start() override;
  /// Posts what it can, or if `stops` no more data. Returns whether all that it posted is done.
  bool advance(const Ucp& ucp, ucp_ep_h endpoint, bool stops);
  bool has_failed() const { return failed_; }
  void complete(TransferStatus status) {
    const bool is_cancelled = is_cut_short_ && status == TransferStatus::done;
    work_.complete(is_cancelled ? TransferStatus::cancelled : status);
  }

  UcxRequest* behind = nullptr;

 private:
  enum class Step { data, signal, end };

  void run() override;
  ucp_request_param_t parameters(ucp_mem_h memory = nullptr);
  void count(ucs_status_ptr_t posted) {
    outstanding_ += UCS_PTR_IS_PTR(posted) ? 1 : 0;
    failed_ |= UCS_PTR_IS_ERR(posted);
  }

  UcxPeer& endpoint_;
  RequestData& work_;
  const Ucp* ucp_ = nullptr;
  Step step_ = Step::data;
  Cursor unposted_;
  std::size_t outstanding_ = 0;
  bool failed_ = false;
  bool is_cut_short_ = false;
};

/// The initiator's worker and endpoint for one peer.
class UcxPeer final : public UcxWorker,
                      public Connection::Attachment,
                      public std::enable_shared_from_this<UcxPeer> {
 public:
  UcxPeer(Resources& resources, std::shared_ptr<UcxContext> context, const SessionSetup& opening)
      : UcxWorker(resources, std::move(context)), connection_(opening.connection) {}

  void connect(std::span<const std::byte> address) {
    open(shared_from_this());
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                        UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.address = reinterpret_cast<const ucp_address_t*>(address.data());
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = {
        [](void* self, ucp_ep_h, ucs_status_t) { static_cast<UcxPeer*>(self)->broken_ = true; },
        this};
    const ucs_status_t status = ucp_.ep_create(worker_, &params, &endpoint_);
    if (status != UCS_OK) close();
    ucp_.check(status, "reach the peer");
  }

  /// Reads a byte. UCX connects in the background, and some releases abort if that is cut short.
  /// Only an answer shows that both sides have finished; a flush does not.
  void probe(const Sides& sides) {
    const ucp_request_param_t plain{};
    void* const reading = ucp_.get_nbx(endpoint_, &probed_, 1, sides.remote, sides.key, &plain);
    broken_ |= UCS_PTR_IS_ERR(reading);
    if (!UCS_PTR_IS_ERR(reading)) connecting_ = reading;
    loop.wake(*this);
  }

  /// Waits for the probe.
  void await_connection(Connection& connection, Duration timeout) {
    const TimePoint deadline = deadline_after(timeout);
    for (bool waits = true; waits; std::this_thread::sleep_for(200us)) {
      loop.call([&] { waits = connecting_ != nullptr; });
      if (Clock::now() >= deadline)
        connection.fail(TransferStatus::timed_out, "did not answer UCX");
      connection.check();
    }
  }

  ucp_rkey_h unpack(std::span<const std::byte> packed) {
    ucp_rkey_h key = nullptr;
    ucp_.check(worker_ == nullptr ? UCS_ERR_CONNECTION_RESET
                                  : ucp_.ep_rkey_unpack(endpoint_, packed.data(), &key),
               "use the peer's key");
    keys_.insert(key);
    return key;
  }

  void drop(ucp_rkey_h key) {
    if (keys_.erase(key) != 0) ucp_.rkey_destroy(key);
  }

  void admit(UcxRequest& request) {
    if (worker_ == nullptr) return request.complete(TransferStatus::peer_lost);
    requests_.push(request);
    loop.wake(*this);
  }

  void abort() override {
    loop.defer([self = shared_from_this()] {
      self->drain_until_ = deadline_after(kLongestDrain);
      if (self->is_idle()) return self->disconnect();
      self->loop.wake(*self);
    });
  }

 private:
  bool is_idle() const { return requests_.empty() && connecting_ == nullptr; }
  bool is_closing() const { return drain_until_ != kNever; }

  TimePoint service() override {
    advance();
    const TimePoint next = UcxWorker::service();
    if (connecting_ != nullptr && ucp_.request_check_status(connecting_) != UCS_INPROGRESS)
      ucp_.request_free(std::exchange(connecting_, nullptr));
    if (broken_ || (is_closing() && (is_idle() || Clock::now() >= drain_until_))) {
      disconnect();
      return kNever;
    }
    // Not every transport of UCX wakes a sleeper when a send has gone.
    return is_idle() ? next : kAtOnce;
  }

  void advance() {
    requests_.remove_if([this](UcxRequest& request) {
      const bool done = !broken_ && request.advance(ucp_, endpoint_, is_closing());
      broken_ |= request.has_failed();
      if (!done || broken_) return false;
      request.complete(is_closing() ? TransferStatus::peer_lost : TransferStatus::done);
      return true;
    });
  }

  void disconnect() {
    if (worker_ == nullptr) return;
    if (const auto connection = connection_.lock()) connection->fail(TransferStatus::peer_lost);
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
    params.flags = UCP_EP_CLOSE_FLAG_FORCE;
    if (void* closing = ucp_.ep_close_nbx(endpoint_, &params); UCS_PTR_IS_PTR(closing)) {
      const TimePoint deadline = deadline_after(1s);
      while (ucp_.request_check_status(closing) == UCS_INPROGRESS && Clock::now() < deadline)
        ucp_.worker_progress(worker_);
      ucp_.request_free(closing);
    }
    if (connecting_ != nullptr) ucp_.request_free(std::exchange(connecting_, nullptr));
    // UCX wants keys to end after their operations and before their endpoint. Only the close has
    // ended those operations, so the first rule wins.
    while (!keys_.empty()) drop(*keys_.begin());
    close();
    while (!requests_.empty()) requests_.pop().complete(TransferStatus::peer_lost);
  }

  std::weak_ptr<Connection> connection_;
  ucp_ep_h endpoint_ = nullptr;
  void* connecting_ = nullptr;
  std::byte probed_{};
  std::set<ucp_rkey_h> keys_;
  Fifo<UcxRequest> requests_;
  bool broken_ = false;
  TimePoint drain_until_ = kNever;
};

void UcxRequest::start() {
  step_ = Step::data;
  is_cut_short_ = false;
  unposted_ = work_.cursor();
  outstanding_ = 0;
  endpoint_.loop.post(*this);
}

void UcxRequest::run() {
  endpoint_.admit(*this);
}

ucp_request_param_t UcxRequest::parameters(ucp_mem_h memory) {
  ucp_request_param_t params{};
  params.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        (memory != nullptr ? UCP_OP_ATTR_FIELD_MEMH : 0);
  params.memh = memory;
  params.user_data = this;
  params.cb.send = [](void* request, ucs_status_t status, void* user) {
    auto& self = *static_cast<UcxRequest*>(user);
    --self.outstanding_;
    self.failed_ |= status != UCS_OK;
    self.ucp_->request_free(request);
  };
  return params;
}

bool UcxRequest::advance(const Ucp& ucp, ucp_ep_h endpoint, bool stops) {
  // UCX keeps a request for each post, and some of its transports take at most 2 GiB in one.
  constexpr std::size_t kMostOutstanding = 256;
  constexpr std::uint64_t kMostBytes = std::uint64_t{1} << 30;
  ucp_ = &ucp;
  const ucp_request_param_t plain = parameters();
  if (!unposted_.empty() && (stops || work_.is_cancelled())) {
    is_cut_short_ = true;
    unposted_ = {};
  }
  while (!unposted_.empty() && outstanding_ < kMostOutstanding && !failed_) {
    const Sides& sides = route_of<UcxRoute>(unposted_.group().pair).sides;
    const ucp_request_param_t data = parameters(sides.memory);
    const Piece piece = unposted_.take_piece(kMostBytes);
    std::byte* const local = sides.local + piece.local_offset;
    const std::uint64_t remote = sides.remote + piece.remote_offset;
    count(work_.is_write ? ucp.put_nbx(endpoint, local, piece.bytes, remote, sides.key, &data)
                         : ucp.get_nbx(endpoint, local, piece.bytes, remote, sides.key, &data));
  }
  if (step_ == Step::data && unposted_.empty()) {
    // A put is complete once its source can be reused. Only a flush says that it has arrived.
    if (work_.is_write) count(ucp.ep_flush_nbx(endpoint, &plain));
    step_ = work_.signal && !is_cut_short_ ? Step::signal : Step::end;
  }
  if (step_ == Step::signal && outstanding_ == 0 && !failed_) {
    const Sides& sides = route_of<UcxRoute>(work_.signal_pair).sides;
    count(ucp.put_nbx(endpoint, &work_.signal->value, sizeof(std::uint64_t),
                      sides.remote + work_.signal->remote_offset, sides.key, &plain));
    count(ucp.ep_flush_nbx(endpoint, &plain));
    step_ = Step::end;
  }
  return step_ == Step::end && outstanding_ == 0;
}

UcxRoute::UcxRoute(std::shared_ptr<UcxPeer> endpoint, const Sides& own)
    : sides(own), endpoint_(std::move(endpoint)) {
  carrier = carrier_named("ucx");
  packing.emplace();
}

UcxRoute::~UcxRoute() {
  endpoint_->loop.defer([endpoint = endpoint_, key = sides.key] { endpoint->drop(key); });
}

std::unique_ptr<TransportRequest> UcxRoute::make_request(RequestData& work) {
  return std::make_unique<UcxRequest>(*endpoint_, work);
}

}  // namespace

std::unique_ptr<Route> open_ucx_route(Resources& resources, const std::shared_ptr<UcxContext>& ucx,
                                      const SessionSetup& opening) {
  Sides sides{opening.local->data, ucx->map(*opening.local), 0, nullptr};
  const Message grant = opening.ask({});
  MessageReader fields(grant);
  const auto address = fields.bytes();
  const auto packed_key = fields.bytes();
  sides.remote = fields.get<std::uint64_t>();

  const auto endpoint = std::static_pointer_cast<UcxPeer>(opening.connection->attach("ucx", [&] {
    auto made = std::make_shared<UcxPeer>(resources, ucx, opening);
    made->loop.call([&] {
      enter_gpu_of(*opening.local);
      made->connect(address);
    });
    return made;
  }));
  endpoint->loop.call([&] {
    enter_gpu_of(*opening.local);
    sides.key = endpoint->unpack(packed_key);
    endpoint->probe(sides);
  });
  endpoint->await_connection(*opening.connection, resources.options.request_timeout);
  auto route = std::make_unique<UcxRoute>(endpoint, sides);
  route->method =
      fmt::format("puts and gets by UCX {} on {}", ucx->ucp.get_version_string(), ucx->devices);
  return route;
}

}  // namespace gpuwire::detail
