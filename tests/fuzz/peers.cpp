// What a rendezvous and a transfer engine make of a peer's bytes, over loopback.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <thread>

#include "fuzz/target.h"
#include "gpuwire/peer.h"
#include "peer/handshake.h"
#include "support/sockets.h"
#include "transfer/channels/message.h"
#include "transfer/descriptor.h"
#include "transfer/protocol.h"

namespace gpuwire::test {
namespace {

using namespace std::chrono_literals;
using detail::Control;
using detail::Handshake;
using detail::Purpose;

constexpr std::uint64_t kMaxWaitNs = 10'000'000'000;
constexpr std::uint64_t kLease = 1;
const Bytes kPause{0xfe, 0xfe, 0xfe};      // Divides an input into parts.
const Bytes kEngineKey{0xed, 0xed, 0xed};  // Stands for the engine's key.
const Bytes kKey{0xee, 0xee, 0xee};        // Stands for the registration's identity.
const Bytes kProof{0xec, 0xec, 0xec};      // Stands for a handshake that proves the secret.
constexpr std::uint64_t kGeneration = 0;

template <class... Fields>
Bytes packed(const Fields&... fields) {
  return bytes_of(detail::pack(fields...));
}

template <class Type, class... Fields>
Bytes message(Type type, const Fields&... fields) {
  return packed(detail::pack(static_cast<std::uint8_t>(type), fields...));
}

std::vector<Bytes> split_at(const Bytes& bytes, const Bytes& mark) {
  std::vector<Bytes> parts;
  for (auto begin = bytes.begin();; begin += std::ssize(mark)) {
    const auto end = std::search(begin, bytes.end(), mark.begin(), mark.end());
    parts.emplace_back(begin, end);
    if ((begin = end) == bytes.end()) return parts;
  }
}

Bytes replace(const Bytes& bytes, const Bytes& mark, const Bytes& value) {
  Bytes filled;
  for (const Bytes& run : split_at(bytes, mark)) filled = filled + run + value;
  filled.resize(filled.size() - value.size());
  return filled;
}

/// A blocking socket that leaves no port in TIME_WAIT.
class Caller {
 public:
  explicit Caller(int descriptor) : socket_(descriptor) {
    const linger reset{1, 0};
    const timeval max_wait{20, 0};
    detail::set_option(descriptor, IPPROTO_TCP, TCP_NODELAY, 1);
    setsockopt(descriptor, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    setsockopt(descriptor, SOL_SOCKET, SO_RCVTIMEO, &max_wait, sizeof max_wait);
  }
  static Caller of(std::uint16_t port) {
    Caller caller(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const auto to = detail::resolve_peer("127.0.0.1", port);
    require(connect(caller.socket_.get(), &to.any, to.length()) == 0, "the listener is there");
    return caller;
  }

  void say(const Bytes& bytes) const {
    send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }
  void end() const { shutdown(socket_.get(), SHUT_WR); }
  template <class T>
  T hear() const {
    T value{};
    TEMP_FAILURE_RETRY(recv(socket_.get(), &value, sizeof value, MSG_WAITALL));
    return value;
  }
  /// Passes over heartbeats.
  void hear_message(detail::Duration max_wait = 20s) const {
    for (std::uint32_t length = 1; length == 1;) {
      if (detail::await(socket_.get(), POLLIN, detail::deadline_after(max_wait)) == 0) return;
      length = hear<std::uint32_t>();
      if (length != 0)
        TEMP_FAILURE_RETRY(recv(socket_.get(), Bytes(length).data(), length, MSG_WAITALL));
    }
  }
  /// Returns how many bytes came before the other side closed.
  std::size_t hear_out() const {
    end();
    Bytes bytes(65536);
    std::size_t total = 0;
    ssize_t got = 0;
    while ((got = TEMP_FAILURE_RETRY(recv(socket_.get(), bytes.data(), bytes.size(), 0))) > 0)
      total += got;
    require(got == 0 || errno != EAGAIN, "the other side closes too");
    return total;
  }
  bool was_dropped() const { return detail::await(socket_.get(), POLLRDHUP, detail::kAtOnce) != 0; }

 private:
  detail::FileDescriptor socket_;
};

bool meet(const Bytes& input) {
  std::optional<Caller> caller;
  RendezvousOptions options{.listen = true, .port = 0, .settings = {{"size", "8"}}};
  options.on_listening = [&](std::uint16_t port) {
    const Bytes proof = packed(proven_handshake(port));
    caller = Caller::of(port);
    caller->say(replace(input, kProof, proof));
    caller->end();
  };
  options.cancelled = [&] { return caller->was_dropped(); };
  bool met = false;
  try {
    Rendezvous peer(options);
    met = true;
    for (;; peer.barrier(10s)) peer.receive(10s);
  } catch (const Error&) {
    return met;
  }
}

std::vector<Bytes> peer_seeds() {
  const Bytes start = kProof + message(1, detail::pack(std::uint32_t{1}, std::string_view("size"),
                                                       std::string_view("8")));
  return {start + message(0) + message(1, std::string_view("hello")) + message(2),
          start + message(2) + message(3, Error(Layer::system, "what", "advice"))};
}

struct Engine {
  Bytes memory = Bytes(4096);  // From the heap, where a sanitizer guards it.
  // Only tcp: the others would open whatever file or address an input named.
  TransferEngine engine{{.transport = "tcp", .channels = 1}};
  Registration registration = engine.register_memory(memory.data(), memory.size());
  detail::Descriptor descriptor = detail::Descriptor::parse(registration.descriptor());
  std::array<std::uint64_t, 2> key = detail::Descriptor::parse(engine.descriptor()).key.value();
  detail::RegionIdentity region = descriptor.only_region().identity;
};

/// The parts are what a guest with a lease sends on a data channel, and then on its control link.
bool visit(Engine& target, std::vector<Bytes> parts) {
  parts.resize(2);
  for (Bytes& part : parts) {
    part = replace(replace(part, kKey, packed(target.region)), kEngineKey, packed(target.key));
  }
  const Caller control = Caller::of(target.descriptor.port);
  control.say(packed(Handshake{.purpose = Purpose::control, .words = {kMaxWaitNs}}) +
              message(Control::hold, kLease, target.region, std::string_view("a"), kGeneration) +
              message(Control::ask, kLease, std::string_view("tcp"), detail::Message{}));
  const std::uint64_t secret = control.hear<Handshake>().words[2];
  control.hear_message();
  control.hear_message();
  const Caller channel = Caller::of(target.descriptor.port);
  channel.say(packed(Handshake{.purpose = Purpose::channel, .words = {secret}}));
  channel.hear<Handshake>();
  channel.say(parts[0]);
  const std::size_t answered = channel.hear_out();
  control.say(parts[1]);
  control.hear_out();
  while (target.engine.next_notification(0s)) {
  }
  return answered > sizeof(detail::MessageAnswer);
}

/// Each part is a false target's answer to one message of the initiator.
bool host(Engine& initiator, const std::vector<Bytes>& parts, bool moves_blocks) {
  const detail::FileDescriptor listener(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const auto any_port = detail::resolve_peer("127.0.0.1", 0);
  require(
      bind(listener.get(), &any_port.any, any_port.length()) == 0 && listen(listener.get(), 1) == 0,
      "a port is free");
  detail::Descriptor descriptor = initiator.descriptor;
  descriptor.engine = detail::random_word();
  descriptor.port = detail::local_address_of(listener.get()).port();
  const auto handshake = [&](Purpose purpose) {
    return packed(Handshake{.purpose = purpose,
                            .role = detail::Role::listener,
                            .words = {kMaxWaitNs, descriptor.engine, 1}});
  };
  std::optional<Caller> channel;
  std::jthread target([&] {
    const Caller control(accept(listener.get(), nullptr, nullptr));
    const std::jthread data([&] {
      channel.emplace(accept(listener.get(), nullptr, nullptr));
      channel->say(handshake(Purpose::channel) + parts[0]);
      channel->end();
    });
    control.hear<Handshake>();
    control.say(handshake(Purpose::control));
    for (const Bytes& part : std::span(parts).subspan(1)) {
      control.hear_message(fuzz_timeout);
      control.say(part);
    }
    control.end();
    shutdown(listener.get(), SHUT_RDWR);
  });
  try {
    if (moves_blocks) {
      descriptor.key = initiator.key;
      const std::array blocks{Blocks{initiator.region.id, 0, 8}};
      const RemoteEngine remote = initiator.engine.connect(descriptor.to_bytes());
      const BlockRequest request = remote.read(blocks, blocks, {.notification = "read"});
      request.wait();
      return true;
    }
    Request request =
        initiator.engine.session(initiator.registration, descriptor.to_bytes()).request();
    request.read({0, 0, 8}, {.notification = "read"});
    request.wait();
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool transfer(const Bytes& input) {
  static Engine engine;
  if (input.empty()) return false;
  const std::vector<Bytes> parts = split_at({input.begin() + 1, input.end()}, kPause);
  return input[0] == 'h' || input[0] == 'b' ? host(engine, parts, input[0] == 'b')
                                            : visit(engine, parts);
}

std::vector<Bytes> transfer_seeds() {
  // Two pieces of 8 bytes, by a stride or by indices.
  const auto request = [](bool is_write, bool has_indices) {
    using Words = std::vector<std::uint64_t>;
    const Words axis = has_indices ? Words{2, 1, 4088, 0} : Words{2, 4088};
    const auto words = static_cast<std::uint32_t>(sizeof(detail::GroupRecord) / 8 + axis.size());
    return packed(detail::MessageHeader{is_write ? 1U : 0U, words}) + kKey +
           packed(std::uint64_t{0}, std::uint64_t{8}, std::uint32_t{1},
                  has_indices ? 0U : detail::GroupRecord::kNoAxis) +
           bytes_of(std::as_bytes(std::span(axis))) + Bytes(is_write ? 16 : 0);
  };
  const Bytes answer = packed(detail::MessageAnswer{TransferStatus::done, 8}) + Bytes(8);
  const Bytes introduction = packed(std::string_view("a"), kGeneration);
  const Bytes hold = little_endian(9 + sizeof(detail::RegionIdentity) + introduction.size(), 4) +
                     packed(Control::hold, std::uint64_t{2}) + kKey + introduction;
  const Bytes greet = little_endian(1 + 16 + introduction.size(), 4) + packed(Control::greet) +
                      kEngineKey + introduction;
  const Bytes granted = message(Control::granted, detail::Message{});
  const auto held = [](std::uint8_t is_read_only) {
    return message(Control::granted, detail::pack(kGeneration, std::uint64_t{0}, is_read_only));
  };
  return {Bytes{'v'} + request(false, false) + kPause + greet +
              message(Control::notify, std::uint64_t{0}, std::string(300, 'a')),
          Bytes{'b'} + answer + kPause + message(Control::granted, detail::pack(kGeneration)) +
              kPause + held(1) + kPause + granted + kPause +
              message(Control::acknowledged, std::uint8_t{1}) + message(Control::resume),
          Bytes{'v'} + request(true, true) + request(false, true),
          Bytes{'v'} + request(false, false) + request(true, false) + kPause + hold +
              message(Control::ask, kLease, std::string_view("shm"), detail::Message{}) +
              message(Control::notify, kLease, std::string_view("note")) +
              message(Control::release, kLease),
          Bytes{'h'} + answer + kPause + held(0) + kPause + granted + kPause +
              message(Control::acknowledged, std::uint8_t{0}) + message(Control::revoke, kLease) +
              message(Control::refused, Error(Layer::system, "what", "advice"))};
}

}  // namespace

const FuzzTarget kPeerFuzz{"peer", meet, peer_seeds};
const FuzzTarget kTransferFuzz{"transfer", transfer, transfer_seeds};

}  // namespace gpuwire::test
