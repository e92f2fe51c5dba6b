// The public classes, which only pass calls on.

#include "gpuwire/transfer.h"

#include "transfer/core.h"
#include "transfer/operation.h"

namespace gpuwire {

std::string_view to_string(TransferStatus status) noexcept {
  constexpr std::array kNames{"done",  "pending",   "out_of_range", "invalid", "busy",
                              "stale", "peer_lost", "timed_out",    "failed",  "unheard"};
  const auto index = static_cast<std::size_t>(status);
  return index < kNames.size() ? kNames[index] : "unknown";
}

Registration::Registration(std::unique_ptr<detail::RegistrationState> state)
    : state_(std::move(state)) {}
Registration::Registration(Registration&&) noexcept = default;
Registration& Registration::operator=(Registration&&) noexcept = default;
Registration::~Registration() = default;

std::byte* Registration::data() const noexcept {
  return state_->region->data;
}

std::size_t Registration::size() const noexcept {
  return state_->region->size;
}

MemoryKind Registration::kind() const noexcept {
  return state_->region->kind;
}

std::uint64_t Registration::id() const noexcept {
  return state_->region->id;
}

std::span<const std::byte> Registration::descriptor() const noexcept {
  return state_->descriptor;
}

bool Registration::deregister() noexcept {
  return state_->end();
}

Request::Request(std::shared_ptr<detail::SessionState> session, std::size_t max_pieces)
    : session_(std::move(session)),
      operation_(std::make_unique<detail::Operation>(
          session_->core->resources, *session_->core->watch, *session_->lease, max_pieces)) {}
Request::Request(Request&&) noexcept = default;
Request::~Request() = default;

Request& Request::operator=(Request&& other) noexcept {
  // In this order, since an operation uses its session to the last.
  operation_ = std::move(other.operation_);
  session_ = std::move(other.session_);
  return *this;
}

TransferStatus Request::write(std::span<const Piece> pieces,
                              const RequestOptions& options) noexcept {
  return operation_->submit(true, pieces, options);
}

TransferStatus Request::read(std::span<const Piece> pieces,
                             const RequestOptions& options) noexcept {
  return operation_->submit(false, pieces, options);
}

TransferStatus Request::poll() noexcept {
  return operation_->poll();
}

TransferStatus Request::wait(std::chrono::nanoseconds timeout) noexcept {
  return operation_->wait(timeout);
}

Request Session::request(std::size_t max_pieces) const {
  return {state_, max_pieces};
}

std::size_t Session::remote_size() const noexcept {
  return state_->lease->remote.size;
}

MemoryKind Session::remote_kind() const noexcept {
  return state_->lease->remote.kind;
}

const std::string& Session::transport() const noexcept {
  return state_->transport;
}

const std::string& Session::reason() const noexcept {
  return state_->reason;
}

TransferEngine::TransferEngine(const TransferOptions& options)
    : core_(std::make_shared<detail::TransferCore>(options)) {}

Registration TransferEngine::register_memory(void* data, std::size_t bytes) {
  return Registration(core_->add(detail::Region::of(data, bytes)));
}

Registration TransferEngine::allocate(std::size_t bytes, MemoryKind kind, int gpu) {
  return Registration(core_->add(detail::Region::allocate(bytes, kind, gpu)));
}

Session TransferEngine::session(const Registration& local, std::span<const std::byte> descriptor) {
  return Session(core_->session(*local.state_, descriptor));
}

std::optional<Notification> TransferEngine::next_notification(
    std::chrono::nanoseconds timeout) noexcept {
  return core_->server.next_notification(detail::deadline_after(timeout));
}

}  // namespace gpuwire
