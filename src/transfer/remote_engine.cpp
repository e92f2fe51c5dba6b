// The public classes of gpuwire/remote_engine.h.

#include "gpuwire/remote_engine.h"

#include "transfer/remote_state.h"

namespace gpuwire {
namespace {

/// Appends a single block to `run`, if it lies where the run's next one would.
bool extend(Blocks& run, const Blocks& next) {
  const std::uint64_t last = run.offset + (run.count - 1) * run.stride;
  if (next.count != 1 || next.registration != run.registration || next.bytes != run.bytes ||
      next.offset <= last || (run.count > 1 && next.offset - last != run.stride)) {
    return false;
  }
  run.stride = next.offset - last;
  ++run.count;
  return true;
}

}  // namespace

BlockList::BlockList(std::span<const Blocks> blocks) {
  for (Blocks next : blocks) {
    if (next.count == 0) continue;
    next.stride = detail::stride_of(next);
    std::uint64_t last = 0;
    std::uint64_t total = 0;
    if (__builtin_mul_overflow(next.count - 1, next.stride, &last) ||
        __builtin_add_overflow(last, next.offset, &last) ||
        __builtin_add_overflow(size(), next.count, &total)) {
      throw Error(Layer::config, "the blocks' offsets or their number do not fit 64 bits",
                  "Check each count and stride.");
    }
    if (!runs_.empty() && extend(runs_.back(), next)) {
      starts_.back() = total;
    } else {
      runs_.push_back(next);
      starts_.push_back(total);
    }
  }
}

BlockRequest::BlockRequest(BlockRequest&& other) noexcept
    : remote_(std::move(other.remote_)), operation_(std::exchange(other.operation_, nullptr)) {}

BlockRequest& BlockRequest::operator=(BlockRequest&& other) noexcept {
  BlockRequest taken(std::move(other));
  std::swap(remote_, taken.remote_);
  std::swap(operation_, taken.operation_);
  return *this;
}

BlockRequest::~BlockRequest() {
  if (!remote_ || remote_->is_inherited()) return;
  remote_->take_back(*operation_);
}

TransferStatus BlockRequest::poll() const noexcept {
  return wait(std::chrono::nanoseconds::zero());
}

TransferStatus BlockRequest::wait(std::chrono::nanoseconds timeout) const noexcept {
  return remote_->is_inherited() ? TransferStatus::forked : operation_->wait(timeout);
}

void BlockRequest::cancel() noexcept {
  if (!remote_->is_inherited()) operation_->cancel();
}

int BlockRequest::event_fd() {
  remote_->require_own_process();
  return operation_->event_fd();
}

std::string BlockRequest::transport() const {
  return remote_->is_inherited() ? "" : operation_->transport();
}

std::string BlockRequest::reason() const {
  return remote_->is_inherited() ? detail::inherited_error().what() : operation_->reason();
}

const std::string& RemoteEngine::name() const noexcept {
  return state_->connection->peer_name;
}

std::vector<RemoteRegistration> RemoteEngine::registrations() const {
  state_->require_own_process();
  return state_->registrations();
}

std::vector<RemoteRegistration> RemoteEngine::add(std::span<const std::byte> descriptor) {
  state_->require_own_process();
  return state_->learn(detail::Descriptor::parse(descriptor));
}

Selection RemoteEngine::select(std::string_view name) const {
  state_->require_own_process();
  return state_->select(name);
}

Selection RemoteEngine::select(std::uint64_t registration) const {
  state_->require_own_process();
  return state_->select(registration);
}

template <class Side>
BlockRequest RemoteEngine::post(bool is_write, const Side& local, const Side& remote,
                                const RequestOptions& options) const {
  if (state_->is_inherited()) return {state_, nullptr};
  BlockRequest request(state_, &state_->lend());
  const auto add_pieces = [&](detail::GroupList& list) { list.add(local, remote); };
  request.operation_->submit(is_write, std::cref(add_pieces), options);
  return request;
}

BlockRequest RemoteEngine::write(std::span<const Selection> local,
                                 std::span<const Selection> remote,
                                 const RequestOptions& options) const {
  return post(true, local, remote, options);
}

BlockRequest RemoteEngine::read(std::span<const Selection> local, std::span<const Selection> remote,
                                const RequestOptions& options) const {
  return post(false, local, remote, options);
}

BlockRequest RemoteEngine::write(std::span<const Blocks> local, std::span<const Blocks> remote,
                                 const RequestOptions& options) const {
  return post(true, local, remote, options);
}

BlockRequest RemoteEngine::read(std::span<const Blocks> local, std::span<const Blocks> remote,
                                const RequestOptions& options) const {
  return post(false, local, remote, options);
}

BlockRequest RemoteEngine::write(const BlockSelection& local, const BlockSelection& remote,
                                 const RequestOptions& options) const {
  return post(true, local, remote, options);
}

BlockRequest RemoteEngine::read(const BlockSelection& local, const BlockSelection& remote,
                                const RequestOptions& options) const {
  return post(false, local, remote, options);
}

BlockRequest RemoteEngine::notify(std::string_view text) const {
  return write(std::span<const Blocks>(), std::span<const Blocks>(), {.notification = text});
}

TransferStatus RemoteEngine::status() const noexcept {
  return state_->is_inherited() ? TransferStatus::forked : state_->connection->status();
}

bool RemoteEngine::wait_all(std::chrono::nanoseconds timeout) const noexcept {
  return state_->is_inherited() || state_->wait_all(detail::deadline_after(timeout));
}

void RemoteEngine::close() noexcept {
  if (!state_->is_inherited()) state_->close();
}

RemoteEngine TransferEngine::connect(std::span<const std::byte> descriptor) {
  core_->require_own_process();
  return RemoteEngine(detail::share_unless_inherited(
      std::make_unique<detail::RemoteState>(core_, detail::Descriptor::parse(descriptor))));
}

}  // namespace gpuwire
