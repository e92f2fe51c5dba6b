// The transfer engine above its transports.

#include <sys/mman.h>

#include <future>
#include <map>

#include "net/net_device.h"
#include "support/dice.h"
#include "support/forger.h"
#include "support/targets.h"
#include "support/testing.h"
#include "support/warnings.h"
#include "transfer/transports/cuda_ipc/file_mailbox.h"

namespace gpuwire::test {
namespace {

using Status = TransferStatus;

Status write(const Session& session, const Piece& piece, const RequestOptions& options = {}) {
  Request request = session.request();
  request.write(piece, options);
  return request.wait(kMaxWait);
}

class Transfer : public testing::Test {
 protected:
  bool is_untouched() const {
    return std::all_of(there_.data(), there_.data() + there_.size(),
                       [](std::byte byte) { return byte == std::byte{0}; });
  }

  TransferEngine target_;
  Registration there_ = target_.allocate(4096);
  TransferEngine engine_;
  Registration here_ = engine_.allocate(4096);
};

TEST_F(Transfer, ChoosesATransportAndSaysWhy) {
  const Session session = engine_.session(here_, there_.descriptor());
  EXPECT_EQ(session.transport(), "shm");
  EXPECT_THAT(session.reason(), HasSubstr("within this process"));
  EXPECT_EQ(session.remote_size(), 4096);

  TransferEngine forced({.transport = "cuda-ipc"});
  EXPECT_THAT(error_of([&] { forced.session(forced.allocate(1), there_.descriptor()); }),
              HasSubstr("connection: cannot use cuda-ipc: neither side is GPU memory"));
}

TEST_F(Transfer, FallsBackForAGpuAndSaysWhy) {
  SKIP_WITHOUT_GPU();
  const Registration gpu = engine_.allocate(4096, MemoryKind::device);
  const Target plain(Memory::plain, 4096, {});
  const Session slow = engine_.session(gpu, plain.descriptor);
  EXPECT_EQ(slow.transport(), "tcp");
  EXPECT_THAT(slow.reason(), AllOf(HasSubstr("not shm: "), HasSubstr("not cuda-ipc: the peer's")));
  EXPECT_EQ(write(slow, {0, 0, 4096}), Status::done);

  // Through the GPU and back, all within this process.
  const Registration other = target_.allocate(4096, MemoryKind::device);
  here_.data()[100] = std::byte{42};
  const Session up = engine_.session(here_, gpu.descriptor());
  EXPECT_EQ(up.transport(), "cuda-ipc");
  EXPECT_EQ(write(up, {100, 1, 1}), Status::done);
  EXPECT_EQ(write(engine_.session(gpu, other.descriptor()), {1, 2, 1}), Status::done);
  EXPECT_EQ(write(target_.session(other, there_.descriptor()), {2, 3, 1}), Status::done);
  EXPECT_EQ(there_.data()[3], std::byte{42});
  EXPECT_THAT(error_of([&] { engine_.register_memory(gpu.data() + 1, 1 << 30); }),
              HasSubstr("past the GPU's allocation"));
}

TEST_F(Transfer, WorksOverIpv6) {
  if (detail::find_interface("::1") == 0) GTEST_SKIP() << "this machine has no IPv6 on loopback";
  TransferEngine engine({.address = "::1", .transport = "tcp"});
  const Registration memory = engine.allocate(2);
  memory.data()[0] = std::byte{9};
  EXPECT_EQ(write(engine.session(memory, memory.descriptor()), {0, 1, 1}), Status::done);
  EXPECT_EQ(memory.data()[1], std::byte{9});
}

TEST_F(Transfer, RefusesBadSetUp) {
  const auto start = [](const TransferOptions& options) {
    return error_of([&] { const TransferEngine engine(options); });
  };
  EXPECT_THAT(start({.transport = "tpc"}), HasSubstr("config: 'tpc' is not a transport"));
  EXPECT_THAT(start({.workers = 257}), HasSubstr("config: workers"));
  EXPECT_THAT(start({.peer_timeout = 0s}), HasSubstr("config: peer_timeout"));
  EXPECT_THAT(start({.address = "0.0.0.0"}), AllOf(HasSubstr("config: "), HasSubstr("127.0.0.1")));
  EXPECT_THAT(start({.port = Descriptor::parse(there_.descriptor()).port}),
              HasSubstr("connection: cannot listen"));

  EXPECT_THAT(error_of([&] { engine_.register_memory(nullptr, 10); }), HasSubstr("lifecycle: "));
  EXPECT_THAT(error_of([&] { engine_.register_memory(here_.data(), 0); }),
              HasSubstr("lifecycle: "));
  EXPECT_THAT(error_of([&] { engine_.register_memory(here_.data(), SIZE_MAX); }),
              HasSubstr("lifecycle: "));
  EXPECT_THAT(error_of([&] { engine_.allocate(std::size_t{1} << 50); }), HasSubstr("available"));
  EXPECT_THAT(error_of([&] { engine_.session(there_, there_.descriptor()); }),
              HasSubstr("another engine's"));

  const Session session = engine_.session(here_, there_.descriptor());
  EXPECT_THAT(error_of([&] { session.request(Session::kMostPieces + 1); }), HasSubstr("config: "));
  EXPECT_EQ(session.request(1).write(std::array{Piece{}, Piece{}}), Status::invalid);
  EXPECT_EQ(write(session, {}, {.notification = std::string(65537, 'a')}), Status::invalid);
  EXPECT_EQ(session.request().read(Piece{}, {.signal = Signal{}}), Status::invalid);
}

TEST_F(Transfer, RefusesADescriptorThatIsCutOrAltered) {
  const auto whole = there_.descriptor();
  const auto open = [&](std::span<const std::byte> descriptor) {
    return error_of([&] { engine_.session(here_, descriptor); });
  };
  for (std::size_t size = 0; size < whole.size(); ++size)
    EXPECT_THAT(open(whole.first(size)), HasSubstr("input: "));
  for (const std::uint8_t version : {1, 2, 4}) {
    std::vector other(whole.begin(), whole.end());
    other[4] = std::byte{version};
    EXPECT_THAT(open(other), HasSubstr("version: "));
  }

  for (std::size_t at = whole.size() - sizeof(detail::RegionIdentity); at < whole.size(); ++at) {
    std::vector altered(whole.begin(), whole.end());
    altered[at] ^= std::byte{1};
    EXPECT_THAT(open(altered),
                testing::AnyOf(HasSubstr("stale or altered"), HasSubstr("not a descriptor")))
        << at;
  }

  // Nor does an open session vouch for it, or suffer from it.
  const Session kept = engine_.session(here_, whole);
  std::vector wrong_key(whole.begin(), whole.end());
  wrong_key.end()[-20] ^= std::byte{1};
  EXPECT_THAT(open(wrong_key), HasSubstr("stale or altered"));
  EXPECT_EQ(write(kept, {0, 0, 1}), Status::done);
}

TEST_F(Transfer, DamagedControlMessagesHarmNoOtherPeer) {
  const Session kept = engine_.session(here_, there_.descriptor());
  const std::vector<std::byte> whole = target_.descriptor();
  const std::vector<detail::Message> sound{
      pack(Control::greet, Descriptor::parse(whole).key.value(), Forger::kName, std::uint64_t{0}),
      pack(Control::hold, Forger::kLease,
           Descriptor::parse(there_.descriptor()).only_region().identity, Forger::kName,
           std::uint64_t{0}),
      pack(Control::ask, Forger::kLease, std::string_view("cuda-ipc"), detail::Message(17)),
      pack(Control::hold_relay_buffer, Forger::kLease + 1, Forger::kLease, std::uint64_t{4096},
           std::uint8_t{0}),
      pack(Control::notify, std::uint64_t{0}, std::string_view("a text")),
      pack(Control::ask)};  // It lacks its fields.
  Dice dice(5);
  int heard = 0;
  for (int turn = 0; turn < 300; ++turn) {
    std::vector<detail::Message> messages = sound;
    dice.damage(messages[dice.below(messages.size() - 1)]);
    Forger(there_.descriptor()).say_last(messages);
    while (target_.next_notification(0s)) ++heard;
  }
  EXPECT_GT(heard, 30);
  EXPECT_LT(heard, 270);
  EXPECT_TRUE(is_untouched());
  EXPECT_EQ(write(kept, {0, 0, 1}), Status::done);
}

TEST_F(Transfer, ADamagedQuestionAboutGpuMemoryIsAnsweredAndHarmsNothing) {
  SKIP_WITHOUT_GPU();
  Dice dice(7);
  for (const auto& [memory, way] : {std::pair{Memory::device_segments, std::uint8_t{0}},
                                    std::pair{Memory::device_pool_with_handle, std::uint8_t{1}}}) {
    Target target(memory, 1 << 20, {});
    target.put(View::kMargin, Bytes(8, 5));
    Forger forger(target.descriptor);
    ASSERT_TRUE(forger.open());
    std::map<Control, int> answers;
    for (int turn = 0; turn < 200; ++turn) {
      const detail::FileMailbox mailbox;
      detail::Message question = pack(way, pack(mailbox.address, std::uint64_t{0}));
      dice.damage(question);
      ++answers[forger.ask(Control::ask, Forger::kLease, std::string_view("cuda-ipc"), question)];
    }
    EXPECT_THAT(answers,
                ElementsAre(testing::Key(Control::granted), testing::Key(Control::refused)));
    Request request = engine_.session(here_, target.descriptor).request();
    request.read({0, 0, 8});
    ASSERT_EQ(request.wait(kMaxWait), Status::done);
    EXPECT_EQ(bytes_of({here_.data(), 8}), Bytes(8, 5));
  }
}

TEST_F(Transfer, StrayConnectionsNeitherStopNorStallTheListener) {
  const std::uint16_t port = Descriptor::parse(there_.descriptor()).port;
  EXPECT_FALSE(Stray(port, "127.0.0.2").connected);
  std::vector<Stray> strays;
  for (unsigned i = 0; i < 400; ++i) {
    const Stray& stray = strays.emplace_back(port);
    if (i % 4 == 1) stray.say(noise(1 + i, i));
    if (i % 4 == 2) stray.say(pack(Handshake::kMagic));
    if (i % 4 == 3) stray.say(pack(Handshake{.purpose = Purpose::control, .words = {UINT64_MAX}}));
    if (i % 8 == 3) stray.say(noise(1000, i));
  }
  EXPECT_THAT(strays[1].hear(1), IsEmpty());
  // A stall until the strays time out would outlast this engine's patience.
  TransferEngine engine({.transport = "tcp", .peer_timeout = 5s});
  const Registration here = engine.allocate(1);
  EXPECT_EQ(write(engine.session(here, there_.descriptor()), {0, 0, 1}), Status::done);
}

TEST_F(Transfer, ASilentPeerThatCannotCopyByItselfDoesNotHoldADeregistrationUp) {
  TransferEngine target({.peer_timeout = 500ms});
  Registration memory = target.allocate(16);
  Forger silent(memory.descriptor());
  ASSERT_TRUE(silent.open("tcp"));
  EXPECT_TRUE(memory.deregister());
}

TEST_F(Transfer, SaysUntilWhenASilentPeerMayStillCopy) {
  TransferEngine target({.peer_timeout = 500ms});
  Registration memory = target.allocate(16);
  std::optional<Forger> silent(memory.descriptor());
  ASSERT_TRUE(silent->open("shm"));
  EXPECT_FALSE(memory.deregister());
  EXPECT_FALSE(memory.deregister());
  silent.reset();
  EXPECT_TRUE(eventually([&] { return memory.deregister(); }));
}

TEST_F(Transfer, ARegistrationsEndKeepsAllocatedMemoryThatASilentPeerCanReach) {
  TransferEngine target({.peer_timeout = 300ms});
  std::optional memory = target.allocate(4096);
  std::byte* const page = memory->data();
  const auto is_mapped = [&] { return msync(page, 1, MS_ASYNC) == 0; };
  std::optional<Forger> silent(memory->descriptor());
  ASSERT_TRUE(silent->open("shm"));
  memory.reset();
  EXPECT_TRUE(is_mapped());
  silent.reset();
  std::byte other{};  // The engine looks for peers that have gone when a registration ends.
  EXPECT_TRUE(
      eventually([&] { return target.register_memory(&other, 1).deregister() && !is_mapped(); }));
}

TEST_F(Transfer, ARegistrationsEndWaitsWhileASilentPeerCanReachTheCallersMemory) {
  Warnings warnings;
  TransferEngine target({.peer_timeout = 300ms, .on_warning = warnings.handler()});
  Bytes memory(4096);
  std::optional registration = target.register_memory(memory.data(), memory.size());
  std::optional<Forger> silent(registration->descriptor());
  ASSERT_TRUE(silent->open("shm"));
  const auto ending = std::async(std::launch::async, [&] { registration.reset(); });
  EXPECT_TRUE(eventually([&] { return warnings.count("waiting for a frozen peer") == 1; }));
  EXPECT_EQ(ending.wait_for(0s), std::future_status::timeout);
  silent.reset();
  EXPECT_EQ(ending.wait_for(kMaxWait), std::future_status::ready);
}

TEST_F(Transfer, NoPeerCanMakeATargetLoadUcxUnlessItsOwnOptionsNameIt) {
  const Target target(Memory::plain, 16, {});
  Forger forger(target.descriptor);
  EXPECT_FALSE(forger.open("ucx"));
  EXPECT_THAT(read_text("/proc/" + std::to_string(target.process_id()) + "/maps"),
              AllOf(HasSubstr("libc.so"), Not(HasSubstr("libucp"))));
}

TEST_F(Transfer, EndsARequestAtItsOwnDeadline) {
  TransferEngine engine({.transport = "tcp", .peer_timeout = 60s, .request_timeout = 300ms});
  const Registration here = engine.allocate(16);
  const Target target(Memory::plain, 16, {});
  Request request = engine.session(here, target.descriptor).request();
  target.freeze();
  EXPECT_EQ(request.read({0, 0, 16}), Status::pending);
  EXPECT_EQ(request.write({0, 0, 16}), Status::busy);
  EXPECT_EQ(request.wait(0s), Status::pending);
  EXPECT_EQ(request.wait(kMaxWait), Status::timed_out);
}

TEST_F(Transfer, ADeregistrationEndsItsOwnSessionsAmongMany) {
  constexpr std::size_t kSide = 24;
  std::vector<Registration> locals;
  std::vector<Registration> remotes;
  for (std::size_t i = 0; i < kSide; ++i) {
    locals.push_back(engine_.register_memory(here_.data() + i, 1));
    remotes.push_back(target_.register_memory(there_.data() + i, 1));
  }
  std::vector<Session> sessions;
  for (const Registration& local : locals) {
    for (const Registration& remote : remotes)
      sessions.push_back(engine_.session(local, remote.descriptor()));
  }
  for (std::size_t i = 0; i < kSide; i += 3) {
    EXPECT_TRUE(remotes[i].deregister());
    EXPECT_TRUE(locals[i + 1].deregister());
  }
  for (std::size_t i = 0; i < sessions.size(); ++i) {
    const bool has_ended = i % kSide % 3 == 0 || i / kSide % 3 == 1;
    EXPECT_EQ(write(sessions[i], {0, 0, 1}), has_ended ? Status::stale : Status::done) << i;
  }
}

TEST_F(Transfer, APartOfAnAllocationKeepsThatAliveAndNoOther) {
  const auto is_mapped = [](std::byte* page) { return msync(page, 1, MS_ASYNC) == 0; };
  std::vector<Registration> wholes;
  std::array<std::byte*, 3> pages{};
  for (std::byte*& page : pages) page = wholes.emplace_back(engine_.allocate(4096)).data();
  engine_.register_memory(pages[1], 1).deregister();
  const Registration part = engine_.register_memory(pages[1] + 4095, 1);
  wholes.clear();
  EXPECT_TRUE(eventually([&] { return !is_mapped(pages[0]) && !is_mapped(pages[2]); }));
  EXPECT_TRUE(is_mapped(pages[1]));
}

TEST_F(Transfer, ServesManyPeersAndLeavesNothingOpen) {
  const auto before = count_open_files();
  {
    std::vector<std::jthread> peers;
    for (std::uint8_t i = 1; i <= 16; ++i) {
      peers.emplace_back([&, i] {
        TransferEngine engine({.transport = i % 2 == 0 ? "tcp" : "shm"});
        const Registration memory = engine.allocate(1);
        memory.data()[0] = std::byte{i};
        EXPECT_EQ(
            write(engine.session(memory, there_.descriptor()), {0, i, 1}, {.notification = ""}),
            Status::done);
      });
    }
  }
  for (std::uint8_t i = 1; i <= 16; ++i) EXPECT_TRUE(target_.next_notification(0s));
  for (std::uint8_t i = 1; i <= 16; ++i) EXPECT_EQ(there_.data()[i], std::byte{i});
  EXPECT_TRUE(eventually([&] { return count_open_files() <= before; }));
}

}  // namespace
}  // namespace gpuwire::test
