#include "nixl/peer.h"

#include <algorithm>
#include <utility>

namespace gpuwire::nixl {

using namespace std::chrono_literals;

bool Attempt::is_waiting() {
  if (post_ && Clock::now() >= deadline_) post_ = nullptr;
  return post_ != nullptr;
}

TransferStatus Attempt::wait(std::chrono::nanoseconds timeout) {
  const std::scoped_lock lock(mutex_);
  if (request_) return request_->wait(timeout);
  return is_waiting() ? TransferStatus::pending : status_;
}

std::string Attempt::reason() {
  const std::scoped_lock lock(mutex_);
  return request_ ? request_->reason() : cause_;
}

void Attempt::cancel() {
  fail(TransferStatus::cancelled, "it was released");
  const std::scoped_lock lock(mutex_);
  if (request_) request_->cancel();
}

void Attempt::post(const RemoteEngine& remote) {
  const std::scoped_lock lock(mutex_);
  if (is_waiting()) request_ = std::exchange(post_, nullptr)(remote);
}

void Attempt::fail(TransferStatus status, const std::string& cause) {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(post_, nullptr)) return;
  status_ = status;
  cause_ = cause;
}

void Peer::add_memory(std::uint64_t id, std::string descriptor) {
  const std::scoped_lock lock(mutex_);
  if (remote_) remote_->add(from_blob(descriptor));
  memories_.emplace(id, std::move(descriptor));
}

void Peer::forget_memory(std::uint64_t id) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = memories_.find(id); found != memories_.end()) memories_.erase(found);
}

std::optional<RemoteEngine> Peer::find_connection() {
  const std::scoped_lock lock(mutex_);
  return remote_ && remote_->status() == TransferStatus::done ? remote_ : std::nullopt;
}

std::shared_ptr<Attempt> Peer::post_later(Attempt::Post post) {
  const auto attempt = std::make_shared<Attempt>(std::move(post));
  const std::scoped_lock lock(mutex_);
  if (is_closed_) {
    attempt->fail(TransferStatus::cancelled, "its agent has been removed");
  } else if (remote_ && remote_->status() == TransferStatus::done) {
    attempt->post(*remote_);
  } else {
    waiting_.push_back(attempt);
    if (!is_connecting_) connector_ = std::jthread([this] { connect_while_needed(); });
    is_connecting_ = true;
  }
  return attempt;
}

void Peer::connect_while_needed() {
  std::unique_lock lock(mutex_);
  while (!waiting_.empty() && !closed_.wait_until(lock, next_try_, [this] { return is_closed_; })) {
    // A failure says nothing about the requests that come meanwhile.
    const auto earlier = std::ssize(waiting_);
    std::optional<RemoteEngine> made = std::exchange(remote_, std::nullopt);
    lock.unlock();
    try {
      made.reset();
      made = engine_.connect(from_blob(descriptor_));
      lock.lock();
      if (is_closed_) break;
      for (const auto& [id, descriptor] : memories_) made->add(from_blob(descriptor));
      for (const auto& attempt : std::exchange(waiting_, {})) attempt->post(*made);
      remote_ = std::move(made);
      back_off_ = 0ms;
    } catch (const std::exception& exception) {
      if (!lock) lock.lock();
      const auto* const error = dynamic_cast<const Error*>(&exception);
      const std::string cause =
          exception.what() + (error != nullptr ? std::string(". ") + error->advice() : "");
      for (auto left = earlier; left > 0 && !waiting_.empty(); --left, waiting_.pop_front())
        waiting_.front()->fail(TransferStatus::peer_lost, cause);
      back_off_ = std::clamp(2 * back_off_, 50ms, 2000ms);
      next_try_ = Attempt::Clock::now() + back_off_;
    }
  }
  is_connecting_ = false;
}

void Peer::close() {
  std::unique_lock lock(mutex_);
  is_closed_ = true;
  closed_.notify_all();
  for (const auto& attempt : std::exchange(waiting_, {}))
    attempt->fail(TransferStatus::cancelled, "its agent has been removed");
  std::optional<RemoteEngine> closing = std::exchange(remote_, std::nullopt);
  lock.unlock();
  if (closing) closing->close();
}

}  // namespace gpuwire::nixl
