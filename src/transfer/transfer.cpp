// The public classes, which only pass calls on.

#include "gpuwire/transfer.h"

#include <fmt/core.h>

#include "transfer/core.h"
#include "transfer/operation.h"

namespace gpuwire {

std::string_view to_string(TransferStatus status) noexcept {
  constexpr std::array kNames{"done",      "pending", "out_of_range", "invalid", "read_only",
                              "busy",      "stale",   "queue_full",   "forked",  "peer_lost",
                              "timed_out", "failed",  "cancelled"};
  const auto index = static_cast<std::size_t>(status);
  return index < kNames.size() ? kNames[index] : "unknown";
}

Registration::Registration(std::unique_ptr<detail::RegistrationState> state)
    : state_(std::move(state)) {}
Registration::Registration(Registration&&) noexcept = default;

Registration& Registration::operator=(Registration&& other) noexcept {
  detail::abandon_if_inherited(state_);
  state_ = std::move(other.state_);
  return *this;
}

Registration::~Registration() {
  detail::abandon_if_inherited(state_);
}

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

bool Registration::read_only() const noexcept {
  return state_->region->is_read_only;
}

const std::string& Registration::name() const noexcept {
  return state_->region->name;
}

Selection Registration::select() const {
  return {id(), state_->region->tensor};
}

std::span<const std::byte> Registration::descriptor() const {
  return state_->descriptor();
}

bool Registration::deregister() noexcept {
  return state_->is_inherited() || state_->end();
}

Request::Request(std::shared_ptr<detail::SessionState> session, std::size_t max_pieces)
    : session_(std::move(session)),
      operation_(std::make_unique<detail::Operation>(*session_->core, *session_,
                                                     session_->lease->connection)),
      max_pieces_(max_pieces) {
  operation_->reserve(session_->lease, max_pieces);
}

Request::Request(Request&&) noexcept = default;

Request::~Request() {
  detail::abandon_if_inherited(operation_);
}

Request& Request::operator=(Request&& other) noexcept {
  // In this order, since an operation uses its session to the last.
  detail::abandon_if_inherited(operation_);
  operation_ = std::move(other.operation_);
  session_ = std::move(other.session_);
  max_pieces_ = other.max_pieces_;
  return *this;
}

TransferStatus Request::submit(bool is_write, std::span<const Piece> pieces,
                               const RequestOptions& options) noexcept {
  if (operation_->is_inherited()) return TransferStatus::forked;
  const auto add_pieces = [&](detail::GroupList& list) {
    if (pieces.size() > max_pieces_)
      throw detail::Refusal(TransferStatus::invalid, "the request was made for fewer pieces");
    list.add(pieces, {session_->lease->local->id, session_->lease->remote.id});
  };
  return operation_->submit(is_write, std::cref(add_pieces), options);
}

TransferStatus Request::write(std::span<const Piece> pieces,
                              const RequestOptions& options) noexcept {
  return submit(true, pieces, options);
}

TransferStatus Request::read(std::span<const Piece> pieces,
                             const RequestOptions& options) noexcept {
  return submit(false, pieces, options);
}

TransferStatus Request::poll() noexcept {
  if (operation_->is_inherited()) return TransferStatus::forked;
  return operation_->poll();
}

TransferStatus Request::wait(std::chrono::nanoseconds timeout) noexcept {
  if (operation_->is_inherited()) return TransferStatus::forked;
  return operation_->wait(timeout);
}

void Request::cancel() noexcept {
  operation_->cancel();
}

int Request::event_fd() {
  operation_->require_own_process();
  return operation_->event_fd();
}

Request Session::request(std::size_t max_pieces) const {
  state_->require_own_process();
  if (max_pieces == 0 || max_pieces > kMostPieces) {
    throw Error(Layer::config, fmt::format("a request cannot have {} pieces", max_pieces),
                fmt::format("Ask for 1 to {}.", kMostPieces));
  }
  return {state_, max_pieces};
}

std::size_t Session::remote_size() const noexcept {
  return state_->lease->remote.size;
}

MemoryKind Session::remote_kind() const noexcept {
  return state_->lease->remote.kind;
}

const std::string& Session::transport() const noexcept {
  return state_->lease->transport;
}

const std::string& Session::reason() const noexcept {
  return state_->lease->reason;
}

TransferEngine::TransferEngine(const TransferOptions& options)
    : core_(detail::share_unless_inherited(std::make_unique<detail::TransferCore>(options))) {}

Registration TransferEngine::register_memory(void* data, std::size_t bytes) {
  core_->require_own_process();
  return Registration(core_->add(detail::Region::of(data, bytes)));
}

Registration TransferEngine::register_read_only(const void* data, std::size_t bytes) {
  core_->require_own_process();
  detail::Region region = detail::Region::of(const_cast<void*>(data), bytes);
  region.is_read_only = true;
  return Registration(core_->add(std::move(region)));
}

Registration TransferEngine::register_tensor(const Tensor& tensor, std::string name,
                                             bool read_only) {
  core_->require_own_process();
  detail::Region region = detail::Region::of(tensor);
  region.name = std::move(name);
  region.is_read_only = read_only;
  return Registration(core_->add(std::move(region)));
}

Registration TransferEngine::allocate(std::size_t bytes, MemoryKind kind, int gpu) {
  core_->require_own_process();
  return Registration(core_->add(detail::Region::allocate(bytes, kind, gpu)));
}

Session TransferEngine::session(const Registration& local, std::span<const std::byte> descriptor) {
  core_->require_own_process();
  return Session(core_->session(*local.state_, descriptor));
}

const std::string& TransferEngine::name() const noexcept {
  return core_->resources.options.name;
}

std::vector<std::byte> TransferEngine::descriptor() const {
  core_->require_own_process();
  return core_->descriptor();
}

bool TransferEngine::fence(std::string_view peer, std::chrono::nanoseconds timeout) {
  core_->require_own_process();
  return core_->server.fence(peer, detail::deadline_after(timeout));
}

std::optional<Notification> TransferEngine::next_notification(
    std::chrono::nanoseconds timeout) noexcept {
  if (core_->is_inherited()) return std::nullopt;
  return core_->server.notifications.pop(detail::deadline_after(timeout));
}

int TransferEngine::event_fd() {
  core_->require_own_process();
  return core_->resources.open_event_file();
}

std::vector<PeerCounters> TransferEngine::peers() const {
  core_->require_own_process();
  return core_->resources.accounts.read();
}

}  // namespace gpuwire
