// The NIXL back end's logic, called in the order in which NIXL calls it.

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <random>

#include "nixl/backend.h"
#include "nixl/version.h"
#include "support/files.h"
#include "support/sockets.h"
#include "support/targets.h"
#include "support/testing.h"
#include "transfer/descriptor.h"

namespace gpuwire::test {
namespace {

struct Agent {
  explicit Agent(const std::string& name, const nixl::Parameters& parameters = {})
      : backend(name, parameters, [this](const std::string& text) { warnings.push_back(text); }) {}

  std::uintptr_t address() const { return reinterpret_cast<std::uintptr_t>(bytes.data()); }

  nixl::Memory load(const std::string& name, const Agent& other) {
    backend.add_agent(name, other.backend.connection_info());
    return keep(backend.add_remote_memory(name, other.address(), other.bytes.size(),
                                          nixl::Backend::describe(other.registration)));
  }

  /// For another process, whose view counts as starting at address 0.
  nixl::Memory load(const std::string& name, Target& target) {
    backend.add_agent(name, nixl::to_blob(target.register_layers(1)));
    const std::array id{detail::Descriptor::parse(target.descriptor).only_region().identity.id};
    return keep(backend.add_remote_memory(
        name, 0, 100,
        nixl::to_blob(std::as_bytes(std::span(id))) + nixl::to_blob(target.descriptor)));
  }

  nixl::Memory keep(std::shared_ptr<const nixl::Memory> loaded) {
    return *kept.emplace_back(std::move(loaded));
  }

  std::vector<std::string> warnings;
  nixl::Backend backend;
  std::vector<std::shared_ptr<const nixl::Memory>> kept;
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
  nixl::Transfer transfer(decode.backend.find_peer("prefill"));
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
  nixl::Transfer transfer(decode.backend.find_peer("prefill"));
  std::iota(prefill.bytes.begin(), prefill.bytes.end(), 1);
  std::mt19937 random(3);
  std::vector<nixl::Block> own;
  std::vector<nixl::Block> theirs;
  Bytes expected;
  while (expected.size() < decode.bytes.size()) {
    const std::size_t bytes =
        std::min<std::size_t>(std::array{0, 1, 2, 16}[random() % 4], 100 - expected.size());
    const std::size_t from = random() % 4 == 0 ? 100 - bytes : random() % 11 * 8;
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
  ASSERT_EQ(agent.backend.notify("alone", ""), TransferStatus::done);
  ASSERT_TRUE(eventually([&] { return !agent.backend.take_notifications().empty(); }));
  Bytes later(1);
  const auto address = reinterpret_cast<std::uintptr_t>(later.data());
  const Registration registration = agent.backend.register_memory(address, 1);
  nixl::Transfer transfer(agent.backend.find_peer("alone"));
  agent.bytes[0] = 9;
  const nixl::Memory memory = agent.keep(
      agent.backend.add_remote_memory("alone", address, 1, nixl::Backend::describe(registration)));
  transfer.post(true, side_of({{&agent.memory, agent.address(), 1}}),
                side_of({{&memory, address, 1}}), {});
  ASSERT_EQ(await_end(transfer), TransferStatus::done);
  EXPECT_EQ(later[0], 9);
}

TEST(NixlBackend, ReleasesNoTransferThatCanStillTouchMemory) {
  Agent agent("decode", {{"transport", "tcp"}, {"peer_timeout", "2"}});
  Target target(Memory::plain, 100, {});
  const nixl::Memory memory = agent.load("prefill", target);
  const nixl::Side far = side_of({{&memory, 0, 8}});
  const nixl::Side own = side_of({{&agent.memory, agent.address(), 8}});
  nixl::Transfer transfer(agent.backend.find_peer("prefill"));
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

TEST(NixlBackend, ReconnectsAfterAPauseAndSendsNothingTwice) {
  for (const char* transport : {"shm", "tcp"}) {
    Agent agent("prefill", {{"transport", transport}, {"peer_timeout", "0.5"}});
    Target target(Memory::plain, 100, {});
    const nixl::Memory far = agent.load("decode", target);
    nixl::Transfer transfer(agent.backend.find_peer("decode"));
    std::ranges::fill(agent.bytes, 7);
    const auto write = [&](std::uintptr_t place, std::string_view text) {
      transfer.post(true, side_of({{&agent.memory, agent.address(), 1}}),
                    side_of({{&far, place, 1}}), text);
    };
    write(0, "before");
    ASSERT_EQ(await_end(transfer), TransferStatus::done);
    EXPECT_EQ(target.hear(0, 0).first, "prefill: before");

    target.freeze();
    write(1, "in flight");
    EXPECT_EQ(await_end(transfer), TransferStatus::peer_lost);
    write(2, "while it is frozen");
    EXPECT_EQ(await_end(transfer), TransferStatus::peer_lost);
    EXPECT_THAT(transfer.reason(), HasSubstr("cannot reach the peer"));
    target.signal(SIGCONT);
    write(3, "after");  // Nobody polls it.
    const auto [heard, held] = target.hear(View::kMargin + 2, 2);
    EXPECT_EQ(heard, "prefill: after");
    EXPECT_THAT(held, ElementsAre(0, 7));
    EXPECT_EQ(await_end(transfer), TransferStatus::done);
  }
}

TEST(NixlBackend, ARestartedPeerRefusesTheKeysOfItsPredecessor) {
  const nixl::Parameters same_port{{"port", std::to_string(free_tcp_port())}};
  Agent decode("decode");
  std::optional<Agent> prefill(std::in_place, "prefill", same_port);
  const auto read = [&](const nixl::Memory& far) {
    nixl::Transfer transfer(decode.backend.find_peer("prefill"));
    transfer.post(false, side_of({{&decode.memory, decode.address(), 1}}),
                  side_of({{&far, far.base, 1}}), {});
    return await_end(transfer) == TransferStatus::done ? "done" : transfer.reason();
  };
  const nixl::Memory old = decode.load("prefill", *prefill);
  ASSERT_EQ(read(old), "done");
  prefill.emplace("prefill", same_port).bytes[0] = 5;
  EXPECT_TRUE(eventually([&] { return read(old).find("stale") != std::string::npos; }));
  EXPECT_EQ(decode.bytes[0], 0);
  decode.backend.remove_agent("prefill");
  EXPECT_EQ(read(decode.load("prefill", *prefill)), "done");
  EXPECT_EQ(decode.bytes[0], 5);
}

TEST(NixlBackend, ListensWhereTheStacksSideChannelDoes) {
  const auto address_with = [](const std::map<std::string, std::string>& variables) {
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    const std::string address = nixl::options_for("a", {}).engine.address;
    for (const auto& [name, value] : variables) unsetenv(name.c_str());
    return address;
  };
  const std::pair vllm("VLLM_NIXL_SIDE_CHANNEL_HOST", "127.0.0.2");
  const std::pair sglang("SGLANG_DISAGGREGATION_NIXL_BACKEND", "GPUWIRE");
  EXPECT_EQ(address_with({{"HOST_IP", "127.0.0.3"}}), "127.0.0.1");
  EXPECT_EQ(address_with({vllm}), "127.0.0.2");
  EXPECT_EQ(address_with({vllm, {"GPUWIRE_NIXL_ADDRESS", "127.0.0.9"}}), "127.0.0.9");
  EXPECT_NE(address_with({{vllm.first, "0.0.0.0"}}), "0.0.0.0");
  EXPECT_EQ(address_with({sglang, {"HOST_IP", "127.0.0.3"}}), "127.0.0.3");
  EXPECT_EQ(address_with({sglang, {"SGLANG_LOCAL_IP_NIC", "lo"}}), "127.0.0.1");
  const Scratch folder;
  const std::string file = folder.path("lmcache.yaml");
  std::ofstream(file) << "pd_role: receiver\npd_peer_host: \"127.0.0.4\"\n";
  EXPECT_EQ(address_with({vllm, {"LMCACHE_CONFIG_FILE", file}}), "127.0.0.4");
  EXPECT_EQ(address_with({{"LMCACHE_CONFIG_FILE", file}, {"LMCACHE_PD_ROLE", "sender"}}),
            "127.0.0.1");
}

TEST(NixlBackend, TakesParametersAndThenVariables) {
  setenv("GPUWIRE_NIXL_CHANNELS", "3", 1);
  setenv("GPUWIRE_NIXL_WORKERS", "3", 1);
  const TransferOptions options =
      nixl::options_for("a", {{"workers", "5"}, {"channels", ""}, {"request_timeout", "0.5"}})
          .engine;
  unsetenv("GPUWIRE_NIXL_CHANNELS");
  unsetenv("GPUWIRE_NIXL_WORKERS");
  EXPECT_EQ(options.channels, 3);
  EXPECT_EQ(options.workers, 5);
  EXPECT_EQ(nixl::options_for("a", {}).engine.rdma.device, "all");
  EXPECT_EQ(nixl::options_for("a", {{"gid_index", "3"}}).engine.rdma.gid_index, 3);
  EXPECT_EQ(nixl::options_for("a", {{"encryption", "off"}}).engine.encryption, Encryption::off);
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
  EXPECT_TRUE(nixl::is_supported("1.5.2"));
  for (const char* other : {"1.3.2", "1.6.0", "1.40.0", "2.4.0", ""})
    EXPECT_FALSE(nixl::is_supported(other)) << other;
}

}  // namespace
}  // namespace gpuwire::test
