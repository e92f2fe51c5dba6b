#pragma once

#include "support/sockets.h"
#include "transfer/channels/message.h"
#include "transfer/descriptor.h"
#include "transfer/protocol.h"

namespace gpuwire::test {

using detail::Control;
using detail::Descriptor;
using detail::Handshake;
using detail::pack;
using detail::Purpose;

/// Speaks the protocol by hand, with none of an engine's own checks.
class Forger {
 public:
  explicit Forger(std::span<const std::byte> target)
      : descriptor(Descriptor::parse(target)),
        region(descriptor.only_region().identity),
        control_(descriptor.port) {
    control_.say(pack(Handshake{.purpose = Purpose::control, .words = {20'000'000'000}}));
    guest_ = detail::MessageReader(control_.hear(sizeof(Handshake))).get<Handshake>().words[2];
  }

  template <class... Fields>
  Control ask(const Fields&... fields) {
    control_.say(pack(pack(fields...)));
    for (;;) {
      const auto message =
          control_.hear(detail::MessageReader(control_.hear(4)).get<std::uint32_t>());
      if (message.at(0) == std::byte{0}) continue;
      last_answer.assign(message.begin() + 1, message.end());
      return static_cast<Control>(message[0]);
    }
  }

  /// Sends messages, the last of which should make the target hang up, and waits for that.
  void say_last(const std::vector<detail::Message>& messages) const {
    detail::Message all;
    for (const detail::Message& message : messages) detail::append(all, message);
    control_.say(all);
    while (!control_.hear(4096).empty()) {
    }
  }

  Control hold(const detail::RegionIdentity& identity) {
    return ask(Control::hold, kLease, identity, kName, descriptor.generation);
  }

  /// Gets a lease on the registration, for that transport.
  bool open(std::string_view transport = "tcp") {
    return hold(region) == Control::granted &&
           ask(Control::ask, kLease, transport, detail::Message()) == Control::granted;
  }

  /// Nothing if the target does not take the channel.
  std::optional<Stray> dial() const {
    Stray channel(descriptor.port);
    channel.say(pack(Handshake{.purpose = Purpose::channel, .words = {guest_}}));
    if (channel.hear(sizeof(Handshake)).empty()) return std::nullopt;
    return channel;
  }

  static constexpr std::uint64_t kLease = 7;
  static constexpr std::string_view kName = "forger";
  const Descriptor descriptor;
  const detail::RegionIdentity region;
  detail::Message last_answer;  ///< Its fields, without its type.

 private:
  Stray control_;
  std::uint64_t guest_ = 0;
};

}  // namespace gpuwire::test
