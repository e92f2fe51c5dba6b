#include <future>

#include "support/forger.h"
#include "support/testing.h"
#include "support/warnings.h"

namespace gpuwire::test {
namespace {

using enum Encryption;

/// The reason of a session by tcp whose write has arrived, or else the error.
std::string try_to_write(const TransferOptions& of_target, TransferOptions of_initiator) {
  TransferEngine target(of_target);
  const Registration there = target.allocate(1 << 20);
  of_initiator.transport = "tcp";
  TransferEngine engine(of_initiator);
  Bytes data = noise(1 << 20, 1);
  const Registration here = engine.register_memory(data.data(), data.size());
  std::string reason;
  const std::string error = error_of([&] {
    const Session session = engine.session(here, there.descriptor());
    Request request = session.request();
    request.write({0, 0, data.size()});
    EXPECT_EQ(request.wait(kMaxWait), TransferStatus::done);
    EXPECT_TRUE(bytes_of({there.data(), there.size()}) == data);
    reason = session.reason();
  });
  return reason.empty() ? error : reason;
}

TEST(Encryption, IsUsedOnLoopbackIfEitherSideAsksForIt) {
  EXPECT_THAT(try_to_write({}, {}), testing::EndsWith("connections"));
  EXPECT_THAT(try_to_write({.encryption = off}, {}), testing::EndsWith("connections"));
  EXPECT_THAT(try_to_write({.encryption = on}, {}), HasSubstr("with TLS"));
  EXPECT_THAT(try_to_write({}, {.encryption = on}), HasSubstr("with TLS"));
  EXPECT_THAT(try_to_write({.secret = "a"}, {.secret = "a"}), HasSubstr("with TLS"));
}

TEST(Encryption, ADisagreementIsAnErrorThatNamesIt) {
  EXPECT_THAT(try_to_write({.encryption = on}, {.encryption = off}),
              HasSubstr("requires encryption, and this side has it off"));
  EXPECT_THAT(try_to_write({.encryption = off}, {.encryption = on}),
              HasSubstr("has encryption off, and this side requires it"));
  for (const auto& [theirs, ours] : {std::pair("a", "b"), {"a", ""}, {"", "b"}}) {
    Warnings warnings;
    EXPECT_THAT(
        try_to_write({.on_warning = warnings.handler(), .secret = theirs}, {.secret = ours}),
        HasSubstr("has another secret or key"));
    EXPECT_EQ(warnings.count("refused a peer, since it has another secret or key"), 1);
  }
  EXPECT_THAT(error_of([] { TransferEngine({.encryption = off, .secret = "a"}); }),
              HasSubstr("config: a secret needs encryption"));
}

TEST(Encryption, ADescriptorWithAnotherKeyOpensNothing) {
  TransferEngine engine({.encryption = on});
  const Registration memory = engine.allocate(8);
  Descriptor altered = Descriptor::parse(memory.descriptor());
  altered.tls_key[3] ^= 1;
  EXPECT_THAT(error_of([&] { engine.session(memory, altered.to_bytes()); }),
              HasSubstr("has another secret or key"));
}

TEST(Encryption, RubbishInPlaceOfTlsHarmsNoOtherPeer) {
  TransferEngine engine({.transport = "tcp", .encryption = on});
  const Registration memory = engine.allocate(8);
  for (unsigned turn = 0; turn < 50; ++turn) {
    const Stray stray(Descriptor::parse(memory.descriptor()).port);
    stray.say(pack(Handshake{.purpose = Purpose::tls}));
    ASSERT_EQ(stray.hear(sizeof(Handshake)).size(), sizeof(Handshake));
    stray.say(Bytes{22, 3, 1, 0, static_cast<std::uint8_t>(turn * 5), 1} + noise(turn * 7, turn));
    stray.stop_saying();
    EXPECT_LT(stray.hear(100).size(), 100);  // At most an alert.
  }
  EXPECT_THAT(engine.session(memory, memory.descriptor()).reason(), HasSubstr("with TLS"));
}

TEST(Encryption, CoversARendezvous) {
  const auto meet = [](RendezvousOptions listener, RendezvousOptions caller) {
    listener.listen = true;
    listener.port = caller.port = free_tcp_port();
    std::atomic<bool> has_ended = false;
    listener.cancelled = [&] { return has_ended.load(); };
    const auto echo = std::async(std::launch::async, [&] {
      error_of([&] {
        Rendezvous link(listener);
        link.send(link.receive(kMaxWait));
        link.barrier(kMaxWait);
      });
    });
    bool is_echoed = false;
    const std::string error = error_of([&] {
      Rendezvous link(caller);
      const std::vector long_message(3 << 20, std::byte{7});
      is_echoed = link.exchange(long_message, kMaxWait) == long_message;
    });
    has_ended = true;
    echo.wait();
    return is_echoed ? "met" : error;
  };
  EXPECT_EQ(meet({.encryption = on}, {}), "met");
  EXPECT_THAT(meet({.encryption = on}, {.encryption = off}), HasSubstr("requires encryption"));
  EXPECT_THAT(meet({.secret = "a", .encryption = on}, {.secret = "b"}),
              HasSubstr("another secret"));
}

}  // namespace
}  // namespace gpuwire::test
