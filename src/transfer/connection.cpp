#include "transfer/connection.h"

#include <fmt/core.h>

namespace gpuwire::detail {

namespace {

/// A program that opens a session for each transfer does not have to connect each time.
constexpr Duration kLinger = 1s;

}  // namespace

Error stale_descriptor() {
  return {Layer::connection,
          "the descriptor is stale or altered: its peer has no such registration",
          "Get a new descriptor from the peer."};
}

Error revoked_descriptor() {
  return {Layer::connection,
          "the descriptor is revoked: its peer has fenced this engine since it made it",
          "The memory may hold other data now. Get a new descriptor from the peer."};
}

Connection::Connection(Resources& resources, const Descriptor& target,
                       const PeerSocket& peer_socket, Duration timeout, OnChange on_change)
    : Link(resources.control, peer_socket.socket, {timeout, kLongestControlMessage}),
      peer_name(target.name),
      resources_(resources),
      options_(resources.options),
      address_(peer_address_of(socket())),
      initiator_(peer_socket.handshake.words[2]),
      encryption_(peer_socket.socket->is_encrypted() ? Encryption::on : Encryption::off),
      tls_key_(mix_key(target.tls_key, options_.secret)),
      account_(resources.accounts.open(peer_name)),
      on_change_(std::move(on_change)) {}

std::shared_ptr<Connection> Connection::open(Resources& resources, const Descriptor& target,
                                             OnChange on_change) {
  const Duration own = resources.options.peer_timeout;
  const PeerSocket peer_socket =
      dial({.to = resolve_peer(std::string(target.host), target.port),
            .handshake = {.purpose = Purpose::control,
                          .words = {static_cast<std::uint64_t>(own.count())}},
            .timeout = own,
            .encryption = resources.options.encryption,
            .key = mix_key(target.tls_key, resources.options.secret),
            .advice_on_key = "Give both engines the same secret. If the peer has restarted, get a "
                             "new descriptor from it."});
  if (peer_socket.handshake.words[1] != target.engine) throw stale_descriptor();
  const Duration timeout = agree(own, peer_socket.handshake.words[0]);
  std::shared_ptr<Connection> connection(
      new Connection(resources, target, peer_socket, timeout, std::move(on_change)));
  resources.control.call([&] { resources.control.add(connection, connection->socket()); });
  return connection;
}

void Connection::fail(TransferStatus status, const std::string& why) {
  std::unique_lock lock(mutex_);
  if (status_ != TransferStatus::done) return;
  status_ = status;
  why_ = why;
  changed_.notify_all();
  const auto attachments = std::exchange(attachments_, {});
  lock.unlock();
  for (const auto& [key, attachment] : attachments) attachment->abort();
  loop_.defer([self = shared_from_this()] { self->close({}); });
}

void Connection::check() {
  if (status() == TransferStatus::done) return;
  throw Error(Layer::connection, describe_failure(),
              "Check the peer and the network, then open the session again.");
}

void Connection::require_unrevoked(const Descriptor& descriptor) const {
  if (descriptor.generation < oldest_generation_) throw revoked_descriptor();
}

std::string Connection::describe_failure() {
  const std::scoped_lock lock(mutex_);
  return fmt::format("the peer at {} port {} {}", address_.host(), address_.port(), why_);
}

std::shared_ptr<void> Connection::use() {
  const std::scoped_lock lock(mutex_);
  if (is_retired_ || status_ != TransferStatus::done) return nullptr;
  last_used_ = Clock::now();
  std::shared_ptr<void> token = users_.lock();
  if (!token) users_ = token = std::make_shared<char>();
  return token;
}

TimePoint Connection::service() {
  const TimePoint next = Link::service();
  const TimePoint now = Clock::now();
  std::unique_lock lock(mutex_);
  if (!users_.expired() || !notifications_.is_idle()) last_used_ = now;
  const TimePoint retire_at = last_used_ + kLinger;
  if (now < retire_at) return std::min(next, retire_at);
  is_retired_ = true;
  lock.unlock();
  fail(TransferStatus::stale, "was disconnected, since nothing used it");
  return next;
}

Message Connection::await_answer(const std::function<void()>& question) {
  const std::scoped_lock asking(asking_);
  loop_.call(question);
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock,
                      deadline_after(std::max(options_.request_timeout, options_.peer_timeout)),
                      [this] { return answer_ || refusal_ || status_ != TransferStatus::done; });
  if (refusal_) throw Error(*std::exchange(refusal_, {}));
  if (answer_) return *std::exchange(answer_, {});
  lock.unlock();
  fail(TransferStatus::timed_out, "did not answer");
  check();
  return {};
}

Message Connection::note_admission(const Message& answer) {
  MessageReader fields(answer);
  oldest_generation_ = fields.get<std::uint64_t>();
  is_admitted_ = true;
  return {answer.begin() + sizeof(std::uint64_t), answer.end()};
}

void Connection::greet(const Descriptor& target) {
  note_admission(await_answer(
      [&] { send(Control::greet, target.key.value(), options_.name, target.generation); }));
}

Message Connection::hold(std::uint64_t lease, const RegionIdentity& region,
                         std::uint64_t generation) {
  return note_admission(
      await_answer([&] { send(Control::hold, lease, region, options_.name, generation); }));
}

Message Connection::ask(std::uint64_t lease, const std::string& transport,
                        std::span<const std::byte> details) {
  return await_answer([&] { send(Control::ask, lease, transport, details); });
}

RegionIdentity Connection::hold_relay_buffer(std::uint64_t lease, std::uint64_t like_lease,
                                             std::uint64_t bytes, bool is_on_gpu) {
  const Message answer = await_answer([&] {
    send(Control::hold_relay_buffer, lease, like_lease, bytes,
         static_cast<std::uint8_t>(is_on_gpu));
  });
  const auto buffer = MessageReader(answer).get<RegionIdentity>();
  if (buffer.size != bytes) MessageReader::refuse();
  return buffer;
}

std::shared_ptr<Socket> Connection::dial_channel() {
  return dial({.to = address_,
               .handshake = {.purpose = Purpose::channel, .words = {initiator_}},
               .timeout = std::max(options_.request_timeout, options_.peer_timeout),
               .check = [this] { check(); },
               .encryption = encryption_,
               .key = tls_key_})
      .socket;
}

std::shared_ptr<Connection::Attachment> Connection::attach(
    const std::string& key, const std::function<std::shared_ptr<Attachment>()>& make) {
  const std::scoped_lock attaching(attaching_);
  std::unique_lock lock(mutex_);
  if (const auto found = attachments_.find(key); found != attachments_.end()) return found->second;
  lock.unlock();
  std::shared_ptr<Attachment> attachment = make();
  lock.lock();
  if (status_ == TransferStatus::done) return attachments_[key] = attachment;
  lock.unlock();
  attachment->abort();
  return attachment;
}

void Connection::release(std::uint64_t lease) {
  loop_.defer([self = shared_from_this(), lease] { self->send(Control::release, lease); });
}

void Connection::on_message(std::uint8_t type, MessageReader& fields) {
  if (Control{type} == Control::revoke) return on_change_(*this, fields.get<std::uint64_t>());
  if (Control{type} == Control::acknowledged)
    return notifications_.on_acknowledged(fields.get<std::uint8_t>() != 0);
  if (Control{type} == Control::resume) return notifications_.on_resume();
  const std::scoped_lock lock(mutex_);
  if (Control{type} == Control::granted) {
    const auto bytes = fields.bytes();
    answer_.emplace(bytes.begin(), bytes.end());
  } else if (Control{type} == Control::refused) {
    refusal_ = fields.error("");
  }
  changed_.notify_all();
}

void Connection::on_closed(const CloseReason& reason) {
  fail(TransferStatus::peer_lost, reason.why);
  if (const std::size_t lost = notifications_.fail_all(status())) {
    resources_.warn(fmt::format("{} queued notifications may not have arrived, since {}", lost,
                                describe_failure()));
  }
  on_change_(*this, std::nullopt);
}

}  // namespace gpuwire::detail
