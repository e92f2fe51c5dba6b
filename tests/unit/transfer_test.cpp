// The transfer engine above its transports.

#include <sys/mman.h>

#include <future>
#include <map>

#include "net/net_device.h"
#include "support/dice.h"
#include "support/sockets.h"
#include "support/targets.h"
#include "support/testing.h"
#include "support/warnings.h"
#include "transfer/descriptor.h"
#include "transfer/protocol.h"
#include "transfer/transports/cuda_ipc/file_mailbox.h"
#include "transfer/transports/tcp/payload.h"

namespace gpuwire::test {
namespace {

using detail::ChunkHeader;
using detail::Control;
using detail::Descriptor;
using detail::Handshake;
using detail::pack;
using detail::Purpose;
using Status = TransferStatus;

Status write(const Session& session, const Piece& piece, const RequestOptions& options = {}) {
  Request request = session.request();
  request.write(piece, options);
  return request.wait(kMaxWait);
}

/// Speaks the protocol by hand, with none of an engine's own checks.
class Forger {
 public:
  explicit Forger(std::span<const std::byte> target)
      : descriptor(Descriptor::parse(target)), control_(descriptor.port) {
    control_.say(pack(Handshake{.purpose = Purpose::control, .words = {20'000'000'000}}));
    guest_ = detail::Reader(control_.hear(sizeof(Handshake))).get<Handshake>().words[2];
  }

  template <class... Fields>
  Control ask(const Fields&... fields) {
    control_.say(pack(pack(fields...)));
    for (;;) {
      const auto message = control_.hear(detail::Reader(control_.hear(4)).get<std::uint32_t>());
      if (message.at(0) != std::byte{0}) return static_cast<Control>(message[0]);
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

  Control hold(const detail::RegionIdentity& region) {
    return ask(Control::hold, kLease, region, kName, descriptor.generation);
  }

  /// Gets a lease on the registration, for that transport.
  bool open(std::string_view transport = "tcp") {
    return hold(descriptor.region) == Control::granted &&
           ask(Control::ask, kLease, transport, detail::Message()) == Control::granted;
  }

  /// Nothing if the target does not take the channel.
  std::optional<Stray> dial() const {
    Stray channel(descriptor.port);
    channel.say(pack(Handshake{.purpose = Purpose::channel, .words = {guest_, kLease}}));
    if (channel.hear(sizeof(Handshake)).empty()) return std::nullopt;
    return channel;
  }

  /// Sends chunks, and then 16 bytes of 0xff, on a new channel.
  template <class... Fields>
  std::optional<Status> send(const Fields&... fields) const {
    const std::optional<Stray> channel = dial();
    if (!channel) return std::nullopt;
    channel->say(pack(fields..., UINT64_MAX, UINT64_MAX));
    return detail::Reader(channel->hear(sizeof(Status))).get<Status>();
  }

  static constexpr std::uint64_t kLease = 7;
  static constexpr std::string_view kName = "forger";
  const Descriptor descriptor;

 private:
  Stray control_;
  std::uint64_t guest_ = 0;
};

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
  EXPECT_THAT(start({.workers = 0}), HasSubstr("config: workers"));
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
  EXPECT_EQ(write(session, {}, {.notification = std::string(257, 'a')}), Status::invalid);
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
    EXPECT_THAT(open(altered), HasSubstr("stale or altered")) << at;
  }

  // Nor does an open session vouch for it, or suffer from it.
  const Session kept = engine_.session(here_, whole);
  Descriptor wrong_key = Descriptor::parse(whole);
  ++wrong_key.region.key[1];
  EXPECT_THAT(open(wrong_key.to_bytes()), HasSubstr("stale or altered"));
  EXPECT_EQ(write(kept, {0, 0, 1}), Status::done);
}

TEST_F(Transfer, TheTargetChecksKeysAndRangesForItself) {
  const Registration neighbour = target_.allocate(4096);
  Forger forger(there_.descriptor());
  const detail::RegionIdentity real = forger.descriptor.region;
  detail::RegionIdentity wrong_key = real;
  wrong_key.key[0] ^= 1;
  const auto header = [](const detail::RegionIdentity& region, std::uint32_t pieces) {
    return ChunkHeader{region, ChunkHeader::write, pieces, {}};
  };

  EXPECT_EQ(forger.hold(wrong_key), Control::refused);
  EXPECT_EQ(forger.send(header(real, 1), Piece{0, 0, 8}), std::nullopt);
  ASSERT_TRUE(forger.open());

  EXPECT_EQ(forger.send(header(wrong_key, 1), Piece{0, 0, 8}), Status::stale);
  detail::RegionIdentity other = real;
  other.id = neighbour.id();
  EXPECT_EQ(forger.send(header(other, 1), Piece{0, 0, 8}), Status::stale);
  EXPECT_EQ(forger.send(header(real, UINT32_MAX)), Status::invalid);
  for (const Piece& bad : {Piece{0, 4090, 8}, Piece{0, UINT64_MAX - 3, 8}, Piece{0, 8, UINT64_MAX}})
    EXPECT_EQ(forger.send(header(real, 2), Piece{0, 0, 8}, bad), Status::out_of_range);
  EXPECT_EQ(
      forger.send(ChunkHeader{real, ChunkHeader::write_and_signal, 1, {4096, 1}}, Piece{0, 0, 8}),
      Status::out_of_range);
  EXPECT_TRUE(is_untouched());

  EXPECT_EQ(forger.send(header(real, 1), Piece{0, 4080, 16}), Status::done);
  EXPECT_EQ(there_.data()[4095], std::byte{0xff});
}

TEST_F(Transfer, TheTargetItselfRefusesAWriteToReadOnlyMemory) {
  const Registration fixed = target_.register_read_only(there_.data(), there_.size());
  Forger forger(fixed.descriptor());
  const detail::RegionIdentity region = forger.descriptor.region;
  ASSERT_TRUE(forger.open());
  for (const auto kind : {ChunkHeader::write, ChunkHeader::write_and_signal})
    EXPECT_EQ(forger.send(ChunkHeader{region, kind, 1, {0, 1}}, Piece{0, 0, 8}), Status::read_only);
  EXPECT_TRUE(is_untouched());
  EXPECT_EQ(forger.send(ChunkHeader{region, ChunkHeader::read, 1, {}}, Piece{0, 0, 8}),
            Status::done);
}

TEST_F(Transfer, TheTargetChecksEveryChunkOfAChain) {
  const Registration fixed = target_.register_read_only(there_.data(), there_.size());
  const detail::RegionIdentity read_only = Descriptor::parse(fixed.descriptor()).region;
  Forger granted(fixed.descriptor());
  Forger forger(there_.descriptor());
  ASSERT_TRUE(granted.open() && forger.open());
  const ChunkHeader first{forger.descriptor.region, ChunkHeader::chained, 1, {}};
  const ChunkHeader last{forger.descriptor.region, ChunkHeader::write, 1, {}};
  const Piece good{0, 0, 8};
  EXPECT_EQ(forger.send(first, Piece{0, 4090, 8}, last, good), Status::out_of_range);
  EXPECT_EQ(forger.send(first, good, last, Piece{0, 4090, 8}), Status::out_of_range);
  EXPECT_EQ(forger.send(ChunkHeader{read_only, ChunkHeader::chained, 1, {}}, good, last, good),
            Status::read_only);
  EXPECT_EQ(forger.send(first, good, ChunkHeader{last.region, last.kind, Session::kMostPieces, {}}),
            Status::invalid);
  std::array<ChunkHeader, ChunkHeader::kLongestChain> empty{};
  empty.fill({first.region, ChunkHeader::chained, 0, {}});
  EXPECT_EQ(forger.send(empty, last, good), Status::invalid);
  EXPECT_TRUE(is_untouched());

  EXPECT_EQ(forger.send(first, Piece{0, 4088, 8}, empty[0], last, good), Status::done);
  EXPECT_EQ(std::count(there_.data(), there_.data() + there_.size(), std::byte{0xff}), 16);
  EXPECT_EQ(there_.data()[0] & there_.data()[4095], std::byte{0xff});
}

TEST_F(Transfer, ARandomChainLandsWholeOrNotAtAll) {
  const Registration small = target_.register_memory(there_.data() + 100, 50);
  std::array<Forger, 2> forgers{Forger(there_.descriptor()), Forger(small.descriptor())};
  ASSERT_TRUE(forgers[0].open() && forgers[1].open());
  Dice dice(4);
  Bytes expected(there_.size());
  int landed = 0;
  for (int turn = 0; turn < 300; ++turn) {
    detail::Message chain;
    Bytes data;
    Bytes after = expected;
    bool is_valid = true;
    for (std::size_t left = 1 + dice.below(6); left > 0; --left) {
      const std::size_t which = dice.below(2);
      ChunkHeader header{forgers[which].descriptor.region,
                         left == 1 ? ChunkHeader::write : ChunkHeader::chained,
                         static_cast<std::uint32_t>(dice.below(4)),
                         {}};
      const bool has_wrong_key = dice.one_in(30);
      header.region.key[1] ^= has_wrong_key ? 1 : 0;
      is_valid = is_valid && !has_wrong_key;
      detail::append(chain, header);
      for (std::uint32_t i = 0; i < header.pieces; ++i) {
        const std::uint64_t offset =
            dice.one_in(60) ? UINT64_MAX - dice.below(4) : dice.below(header.region.size);
        const Bytes bytes = noise(dice.one_in(60) ? 0 : 1 + dice.below(6), data.size() + turn);
        detail::append(chain, Piece{0, offset, bytes.size()});
        data = data + bytes;
        is_valid = is_valid && !bytes.empty() && offset < header.region.size &&
                   offset + bytes.size() <= header.region.size;
        if (is_valid) std::ranges::copy(bytes, &after[100 * which + offset]);
      }
    }
    const Stray channel = forgers[0].dial().value();
    channel.say(bytes_of(chain) + data);
    ASSERT_EQ(detail::Reader(channel.hear(sizeof(Status))).get<Status>() == Status::done, is_valid);
    if (is_valid) expected = after;
    landed += is_valid ? 1 : 0;
    ASSERT_TRUE(bytes_of({there_.data(), there_.size()}) == expected) << turn;
  }
  EXPECT_GT(landed, 100);
  EXPECT_LT(landed, 250);
}

TEST_F(Transfer, DamagedControlMessagesHarmNoOtherPeer) {
  const Session kept = engine_.session(here_, there_.descriptor());
  const std::vector<std::byte> whole = target_.descriptor();
  const std::vector<detail::Message> sound{
      pack(Control::greet, Descriptor::parse(whole).key, Forger::kName, std::uint64_t{0}),
      pack(Control::hold, Forger::kLease, Descriptor::parse(there_.descriptor()).region,
           Forger::kName, std::uint64_t{0}),
      pack(Control::ask, Forger::kLease, std::string_view("cuda-ipc"), detail::Message(17)),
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
                                    std::pair{Memory::device_pool_with_handle, std::uint8_t{2}}}) {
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

TEST_F(Transfer, AWakingTargetDiscardsAResetChannelsWriteWhileTheControlLinkIsOpen) {
  Target target(Memory::plain, 100, {});
  Forger forger(target.descriptor);
  ASSERT_TRUE(forger.open());
  Stray channel = forger.dial().value();
  target.freeze();
  channel.say(pack(ChunkHeader{forger.descriptor.region, ChunkHeader::write, 1, {}}, Piece{0, 0, 8},
                   UINT64_MAX));
  channel.reset();
  target.signal(SIGCONT);
  // One worker serves both channels.
  EXPECT_EQ(
      forger.send(ChunkHeader{forger.descriptor.region, ChunkHeader::write, 1, {}}, Piece{0, 8, 8}),
      Status::done);
  EXPECT_EQ(target.get(View::kMargin, 16), Bytes(8) + Bytes(8, 0xff));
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
