// The NIXL back end's logic, called in the order in which NIXL calls it.

#include <cstdlib>
#include <numeric>
#include <random>

#include "nixl/backend.h"
#include "support/targets.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

struct Agent {
  explicit Agent(const std::string& name, const nixl::Parameters& parameters = {})
      : backend(name, parameters, [this](const std::string& text) { warnings.push_back(text); }) {}

  std::uintptr_t address() const { return reinterpret_cast<std::uintptr_t>(bytes.data()); }

  nixl::Memory load(const std::string& name, const Agent& other) {
    backend.add_agent(name, other.backend.connection_info());
    return backend.add_remote_memory(name, other.address(),
                                     nixl::to_blob(other.registration.descriptor()));
  }

  std::vector<std::string> warnings;
  nixl::Backend backend;
  Bytes bytes = Bytes(100);
  Registration registration = backend.register_memory(address(), bytes.size());
  nixl::Memory memory{registration.id(), address(), bytes.size()};
};

nixl::Side side_of(const std::vector<nixl::Block>& blocks) {
  nixl::Side side;
  side.assign(blocks.size(), [&](std::size_t i) { return blocks[i]; });
  return side;
}

TransferStatus await_end(const nixl::Transfer& transfer) {
  eventually([&] { return transfer.poll() != TransferStatus::pending; });
  return transfer.poll();
}

TEST(NixlBackend, RepostsATransferByAddressAndNamesTheSender) {
  Agent prefill("prefill");
  Agent decode("decode");
  const nixl::Memory far = decode.load("prefill", prefill);
  nixl::Transfer transfer(decode.backend.remote_for("prefill"));
  for (std::uint8_t turn = 1; turn < 4; ++turn) {
    prefill.bytes[40] = turn;
    transfer.post(false, side_of({{&decode.memory, decode.address() + 7, 1}}),
                  side_of({{&far, prefill.address() + 40, 1}}), "read");
    ASSERT_EQ(await_end(transfer), TransferStatus::done);
    EXPECT_EQ(decode.bytes[7], turn);
    EXPECT_THAT(prefill.backend.take_notifications(), ElementsAre(testing::Pair("decode", "read")));
  }
  EXPECT_TRUE(transfer.release());

  EXPECT_EQ(decode.backend.notify("prefill", "alone"), TransferStatus::done);
  decode.backend.remove_agent("prefill");
  EXPECT_TRUE(eventually([&] { return !prefill.backend.take_notifications().empty(); }));
  EXPECT_THAT(error_of([&] { decode.backend.notify("prefill", ""); }), HasSubstr("no agent"));
}

TEST(NixlBackend, MovesBlocksOfMixedSizesAndRefusesOneOutsideItsMemory) {
  Agent prefill("prefill");
  Agent decode("decode");
  const nixl::Memory far = decode.load("prefill", prefill);
  nixl::Transfer transfer(decode.backend.remote_for("prefill"));
  std::iota(prefill.bytes.begin(), prefill.bytes.end(), 1);
  std::mt19937 random(3);
  std::vector<nixl::Block> own;
  std::vector<nixl::Block> theirs;
  Bytes expected;
  while (expected.size() < decode.bytes.size()) {
    const std::size_t bytes = std::min<std::size_t>(random() % 3, 100 - expected.size());
    const std::size_t from = random() % 4 == 0 ? 100 - bytes : random() % 90;
    own.push_back({&decode.memory, decode.address() + expected.size(), bytes});
    theirs.push_back({&far, prefill.address() + from, bytes});
    std::copy_n(prefill.bytes.data() + from, bytes, std::back_inserter(expected));
  }
  transfer.post(false, side_of(own), side_of(theirs), {});
  ASSERT_EQ(await_end(transfer), TransferStatus::done);
  EXPECT_EQ(decode.bytes, expected);

  const nixl::Block here{&decode.memory, decode.address(), 2};
  const nixl::Block there{&far, prefill.address(), 2};
  for (const std::uintptr_t outside : {prefill.address() + 99, prefill.address() - 1}) {
    EXPECT_EQ(transfer.post(false, side_of({here, here, here}),
                            side_of({there, {&far, outside, 2}, there}), {}),
              TransferStatus::out_of_range);
  }
}

TEST(NixlBackend, AnAgentReachesItsOwnMemoryHoweverLateItIsRegistered) {
  Agent agent("alone");
  agent.backend.remote_for("alone");
  Bytes later(1);
  const auto address = reinterpret_cast<std::uintptr_t>(later.data());
  const Registration registration = agent.backend.register_memory(address, 1);
  nixl::Transfer transfer(agent.backend.remote_for("alone"));
  agent.bytes[0] = 9;
  const nixl::Memory memory{registration.id(), address, 1};
  transfer.post(true, side_of({{&agent.memory, agent.address(), 1}}),
                side_of({{&memory, address, 1}}), {});
  ASSERT_EQ(await_end(transfer), TransferStatus::done);
  EXPECT_EQ(later[0], 9);
}

TEST(NixlBackend, ReleasesNoTransferThatCanStillTouchMemory) {
  Agent agent("decode", {{"transport", "tcp"}, {"peer_timeout", "2"}});
  Target target(Memory::plain, 100, {});
  agent.backend.add_agent("prefill", nixl::to_blob(target.register_layers(1)));
  const nixl::Memory memory =
      agent.backend.add_remote_memory("prefill", 0, nixl::to_blob(target.descriptor));
  const nixl::Side far = side_of({{&memory, 0, 8}});
  const nixl::Side own = side_of({{&agent.memory, agent.address(), 8}});
  nixl::Transfer transfer(agent.backend.remote_for("prefill"));
  transfer.post(false, own, far, {});
  ASSERT_EQ(await_end(transfer), TransferStatus::done);

  target.freeze();
  ASSERT_EQ(transfer.post(false, own, far, {}), TransferStatus::pending);
  EXPECT_EQ(transfer.post(false, own, far, {}), TransferStatus::busy);
  EXPECT_EQ(agent.backend.notify("prefill", "unanswered"), TransferStatus::done);
  std::this_thread::sleep_for(200ms);  // It is under way by then.
  EXPECT_FALSE(transfer.release());
  EXPECT_TRUE(transfer.release());
  EXPECT_EQ(transfer.poll(), TransferStatus::peer_lost);
  EXPECT_TRUE(eventually(
      [&] { return agent.backend.take_notifications().empty() && !agent.warnings.empty(); }));
  EXPECT_THAT(agent.warnings, ElementsAre(HasSubstr("to 'prefill' may not have arrived")));
}

TEST(NixlBackend, TakesParametersAndThenVariables) {
  setenv("GPUWIRE_NIXL_CHANNELS", "3", 1);
  setenv("GPUWIRE_NIXL_WORKERS", "3", 1);
  const TransferOptions options =
      nixl::options_for("a", {{"workers", "5"}, {"channels", ""}, {"request_timeout", "0.5"}});
  unsetenv("GPUWIRE_NIXL_CHANNELS");
  unsetenv("GPUWIRE_NIXL_WORKERS");
  EXPECT_EQ(options.channels, 3);
  EXPECT_EQ(options.workers, 5);
  EXPECT_EQ(nixl::options_for("a", {}).rdma.device, "all");
  EXPECT_EQ(nixl::options_for("a", {{"gid_index", "3"}}).rdma.gid_index, 3);
  EXPECT_EQ(nixl::options_for("a", {{"encryption", "off"}}).encryption, Encryption::off);
  EXPECT_EQ(options.request_timeout, 500ms);
  EXPECT_THAT(error_of([] { nixl::options_for("a", {{"port", "70000"}}); }),
              HasSubstr("port cannot be '70000'"));
  EXPECT_THAT(error_of([] { nixl::options_for("a", {{"adress", "x"}}); }),
              HasSubstr("no parameter 'adress' Use address, "));
}

TEST(NixlBackend, FitsOnlyVersionsWithTheSameClasses) {
  using namespace std::string_view_literals;
  EXPECT_EQ(nixl::version_in("1.0\0NIXL version: \0\0001.5.2\0 (git: "sv), "1.5.2");
  EXPECT_EQ(nixl::version_in("NIXL version: "), "");
  EXPECT_TRUE(nixl::fits("1.3.0", "1.3.2"));
  EXPECT_TRUE(nixl::fits("1.4.0", "1.5.2"));
  for (const char* other : {"1.3.2", "1.6.0", "1.40.0", "2.4.0", ""})
    EXPECT_FALSE(nixl::fits("1.4.0", other)) << other;
}

}  // namespace
}  // namespace gpuwire::test
