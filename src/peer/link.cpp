#include "peer/link.h"

#include <fmt/core.h>
#include <sys/socket.h>

namespace gpuwire::detail {
namespace {

constexpr std::uint8_t kHeartbeat = 0;
constexpr std::size_t kUsualBytes = 8192;
constexpr std::size_t kLongestBacklog = std::size_t{256} << 20;
constexpr Duration kShortestTimeout = 10ms;
constexpr Duration kLongestTimeout = 24h * 365;

}  // namespace

void require_timeout(Duration timeout, std::string_view name) {
  if (timeout >= kShortestTimeout && timeout <= kLongestTimeout) return;
  throw Error(Layer::config, fmt::format("{} is {} s", name, to_seconds(timeout)),
              "Give from 10 ms to a year.");
}

Duration Link::agree(Duration own, std::uint64_t theirs_ns) {
  return std::max(kShortestTimeout, Duration(std::min<std::uint64_t>(own.count(), theirs_ns)));
}

Link::Link(EventLoop& loop, std::shared_ptr<Socket> socket, const Limits& limits)
    : loop_(loop),
      socket_(std::move(socket)),
      limits_(limits),
      alive_until_(deadline_after(limits.timeout)),
      in_(kUsualBytes) {
  out_.reserve(kUsualBytes);
}

void Link::finish() {
  finishing_ = true;
  loop_.wake(*this);
}

void Link::close(const CloseReason& reason) {
  if (!socket_) return;
  loop_.remove(*this);
  if (!reason.silent) flush();
  const auto closing = std::exchange(socket_, nullptr);
  on_closed(reason);
}

bool Link::receive() {
  const ssize_t count = socket_->receive(&in_[filled_], in_.size() - filled_);
  if (count <= 0) {
    if (count == 0 || errno != EAGAIN) close({"has gone"});
    return false;
  }
  alive_until_.store(deadline_after(limits_.timeout), std::memory_order_relaxed);
  filled_ += count;

  std::size_t used = 0;
  std::uint32_t length = 0;
  while (socket_ && filled_ - used >= sizeof length) {
    std::memcpy(&length, &in_[used], sizeof length);
    if (length > limits_.longest_message) MessageReader::refuse();
    if (filled_ - used - sizeof length < length) break;
    MessageReader fields({in_.data() + used + sizeof length, length});
    used += sizeof length + length;
    if (const auto type = fields.get<std::uint8_t>(); type != kHeartbeat) on_message(type, fields);
  }
  filled_ -= used;
  if (used != 0) std::memmove(in_.data(), in_.data() + used, filled_);
  if (filled_ == in_.size()) in_.resize(2 * in_.size());
  return true;
}

void Link::flush() {
  std::size_t sent = 0;
  while (sent < out_.size()) {
    const ssize_t count = socket_->send(&out_[sent], out_.size() - sent);
    // Reading reports a broken socket, after the messages that it still holds.
    if (count < 0) break;
    sent += count;
  }
  out_.erase(out_.begin(), out_.begin() + static_cast<std::ptrdiff_t>(sent));
  if (socket_->flush() && finishing_ && out_.empty()) shutdown(socket(), SHUT_WR);
}

TimePoint Link::service() {
  const TimePoint now = Clock::now();
  // Before reading: if this process was frozen, the heartbeats that wait for it are old.
  if (now >= alive_until()) {
    close({fmt::format("has been silent for {:.3g} s", to_seconds(limits_.timeout)), true});
    return kNever;
  }
  if (now >= next_beat_) {
    send(kHeartbeat);
    next_beat_ = now + limits_.timeout / 8;
  }
  bool more = false;
  try {
    more = receive();
  } catch (const std::exception&) {
    close({"sent a malformed message", true});
  }
  if (socket_) flush();
  if (out_.size() > kLongestBacklog) close({"has stopped reading", true});
  return more ? kAtOnce : std::min(next_beat_, alive_until());
}

}  // namespace gpuwire::detail
