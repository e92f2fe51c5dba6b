// RemoteEngine above its transports.

#include <numeric>
#include <random>

#include "support/targets.h"
#include "support/testing.h"
#include "transfer/descriptor.h"

namespace gpuwire::test {
namespace {

class Remote : public testing::Test {
 protected:
  using Status = TransferStatus;

  BlockRequest write(const Blocks& local, const Blocks& remote) const {
    return remote_.write(std::span(&local, 1), std::span(&remote, 1));
  }

  TransferEngine target_{{.name = "decoder"}};
  Registration there_ = target_.allocate(4096);
  TransferEngine engine_{{.name = "a prefill worker with a long name"}};
  Registration here_ = engine_.allocate(4096);
  RemoteEngine remote_ = engine_.connect(target_.descriptor());
};

TEST_F(Remote, ListsThePeersRegistrationsInOrderAndLearnsOfMore) {
  EXPECT_EQ(remote_.name(), "decoder");
  std::vector<Registration> more;
  for (std::size_t size = 1; size <= 20; ++size) more.push_back(target_.allocate(size));
  const BlockRequest unknown = write({here_.id(), 0, 1}, {more[4].id(), 0, 1});
  EXPECT_EQ(unknown.poll(), Status::stale);
  EXPECT_THAT(unknown.reason(), HasSubstr("no descriptor from 'decoder' has listed"));
  EXPECT_EQ(remote_.add(more[4].descriptor()).at(0).size, 5);
  EXPECT_EQ(write({here_.id(), 0, 1}, {more[4].id(), 0, 1}).wait(kMaxWait), Status::done);

  there_.deregister();
  remote_.add(target_.descriptor());
  const std::vector<RemoteRegistration> listed = remote_.registrations();
  ASSERT_EQ(listed.size(), more.size());
  for (std::size_t i = 0; i < listed.size(); ++i) EXPECT_EQ(listed[i].id, more[i].id());
}

TEST_F(Remote, NamesTheRightCallForEachKindOfDescriptor) {
  EXPECT_THAT(error_of([&] { engine_.connect(there_.descriptor()); }),
              HasSubstr("input: this is the descriptor of one registration"));
  EXPECT_THAT(error_of([&] { engine_.session(here_, target_.descriptor()); }),
              HasSubstr("input: this is the descriptor of a whole engine"));
  EXPECT_THAT(error_of([&] { remote_.add(here_.descriptor()); }),
              HasSubstr("not from the engine 'decoder'"));
  const std::vector<std::byte> whole = target_.descriptor();
  for (std::size_t size = 0; size < whole.size(); ++size)
    EXPECT_THAT(error_of([&] { engine_.connect(std::span(whole).first(size)); }),
                HasSubstr("input: "));
  detail::Descriptor wrong_key = detail::Descriptor::parse(whole);
  wrong_key.key.value()[1] ^= 1;
  EXPECT_THAT(error_of([&] { engine_.connect(wrong_key.to_bytes()); }),
              HasSubstr("stale or altered"));
}

TEST_F(Remote, RefusesAWholeRequestWithOneBadBlockAndSaysWhich) {
  std::fill_n(here_.data(), here_.size(), std::byte{1});
  const std::uint64_t own = here_.id();
  const std::uint64_t theirs = there_.id();
  struct Case {
    Blocks local;
    Blocks remote;
    Status status;
    const char* words;
  };
  for (const Case& bad : std::initializer_list<Case>{
           {{own, 0, 8},
            {theirs, 4089, 8},
            Status::out_of_range,
            "offset 4089 lie outside a remote"},
           {{own, 0, 8, 3, 2045}, {theirs, 0, 8, 3}, Status::out_of_range, "outside a local"},
           {{own, 8, 8, 2, UINT64_MAX - 7}, {theirs, 0, 8, 2}, Status::out_of_range, "local"},
           {{own, 0, 8}, {theirs, 0, 9}, Status::invalid, "sizes differ: 8 and 9"},
           {{own, 0, 8, 2}, {theirs, 0, 8}, Status::invalid, "counts of blocks differ"},
           {{own, 0, 0, UINT64_MAX}, {theirs, 0, 0, UINT64_MAX}, Status::invalid, "up to 1048576"},
           {{theirs, 0, 8}, {theirs, 0, 8}, Status::stale, "this engine has no registration"}}) {
    const BlockRequest request = remote_.write(std::array{Blocks{own, 0, 8}, bad.local},
                                               std::array{Blocks{theirs, 0, 8}, bad.remote});
    EXPECT_EQ(request.poll(), bad.status) << bad.words;
    EXPECT_THAT(request.reason(), HasSubstr(bad.words));
  }
  const BlockList local(std::array{Blocks{own, 0, 8, 4}});
  const BlockList remote(std::array{Blocks{theirs, 0, 8, 4}});
  const std::array<std::uint64_t, 2> past{0, 4};
  EXPECT_THAT(remote_.write({local, past}, {remote, past}).reason(),
              HasSubstr("no block 4 in a list of 4"));
  EXPECT_EQ(remote_.write({local, past}, {remote, {}}).poll(), Status::invalid);
  EXPECT_EQ(remote_.notify(std::string(65537, 'a')).poll(), Status::invalid);
  EXPECT_EQ(std::count(there_.data(), there_.data() + there_.size(), std::byte{1}), 0);
  EXPECT_THAT(error_of([&] { BlockList(std::array{Blocks{own, 8, 8, 2, UINT64_MAX}}); }),
              HasSubstr("config: "));
}

TEST_F(Remote, FindsABadIndexAtAnyPlaceInALongRequest) {
  std::fill_n(here_.data(), here_.size(), std::byte{1});
  const BlockList local(std::array{Blocks{here_.id(), 0, 8, 512}});
  // Its last block is in the list, but outside the registration.
  const BlockList remote(std::array{Blocks{there_.id(), 0, 8, 513}});
  std::vector<std::uint64_t> good(37);
  std::iota(good.begin(), good.end(), 475);
  for (std::size_t place = 0; place < good.size(); ++place) {
    for (const std::uint64_t index : {512UL, 513UL, 1UL << 32, 1UL << 63, UINT64_MAX}) {
      std::vector<std::uint64_t> bad = good;
      bad[place] = index;
      ASSERT_EQ(remote_.write({local, bad}, {remote, good}).poll(), Status::out_of_range);
      ASSERT_EQ(remote_.write({local, good}, {remote, bad}).poll(), Status::out_of_range);
    }
  }
  EXPECT_EQ(remote_.write({local, good}, {remote, good}).wait(kMaxWait), Status::done);
  EXPECT_EQ(std::count(there_.data(), there_.data() + there_.size(), std::byte{1}), 37 * 8);
}

TEST_F(Remote, AListNumbersItsBlocksAsGivenHoweverItMergesThem) {
  std::mt19937 random(5);
  for (std::size_t i = 0; i < there_.size(); ++i) there_.data()[i] = std::byte(random());
  for (int round = 0; round < 50; ++round) {
    std::vector<Blocks> runs;
    std::vector<std::uint64_t> offsets;
    for (std::uint64_t at = 100; offsets.size() < 100;
         at += random() % 3 * 2 - random() % 8 / 7 * 3) {
      const Blocks run{there_.id(), at, 1, random() % 4 == 0 ? random() % 4 : 1, random() % 3};
      runs.push_back(run);
      for (std::uint64_t k = 0; k < run.count; ++k)
        offsets.push_back(at + k * std::max<std::uint64_t>(run.stride, 1));
    }
    const BlockList remote(runs);
    const BlockList local(std::array{Blocks{here_.id(), 0, 1, offsets.size()}});
    ASSERT_EQ(remote.size(), offsets.size());
    std::vector<std::uint64_t> indices(offsets.size());
    std::iota(indices.begin(), indices.end(), 0);
    std::shuffle(indices.begin(), indices.end(), random);
    ASSERT_EQ(remote_.read({local, indices}, {remote, indices}).wait(kMaxWait), Status::done);
    for (std::size_t i = 0; i < offsets.size(); ++i)
      ASSERT_EQ(here_.data()[i], there_.data()[offsets[i]]) << round << " " << i;
  }
}

TEST_F(Remote, MergesOnlyBlocksThatAreNeighboursOnBothSides) {
  std::mt19937 random(6);
  for (std::size_t i = 0; i < there_.size(); ++i) there_.data()[i] = std::byte(1 + random() % 255);
  for (unsigned round = 0; round < 40; ++round) {
    std::vector<std::byte> expected(here_.size());
    std::ranges::copy(expected, here_.data());
    std::vector<Blocks> local;
    std::vector<Blocks> remote;
    const auto gap = [&] { return random() % (2 + round * round) == 0 ? 1 : 0; };
    for (std::uint64_t to = 0, from = 0; local.size() < 700; to += gap(), from += gap()) {
      const std::uint64_t bytes = random() % 4;
      local.push_back({here_.id(), to, bytes});
      remote.push_back({there_.id(), from, bytes});
      std::copy_n(there_.data() + from, bytes, expected.data() + to);
      to += bytes;
      from += bytes;
    }
    ASSERT_EQ(remote_.read(local, remote).wait(kMaxWait), Status::done);
    ASSERT_TRUE(std::equal(expected.begin(), expected.end(), here_.data())) << round;
  }
}

TEST_F(Remote, ADroppedWriteLandsBeforeItsMemoryOrItsConnectionEnds) {
  for (const char* transport : {"shm", "tcp"}) {
    for (const bool ends_connection : {false, true}) {
      TransferEngine engine({.transport = transport});
      Registration from = engine.allocate(8 << 20);
      const Registration to = target_.allocate(from.size());
      std::fill_n(from.data(), from.size(), std::byte{3});
      std::optional remote = engine.connect(target_.descriptor());
      std::ignore = remote->write(std::array{Blocks{from.id(), 0, from.size()}},
                                  std::array{Blocks{to.id(), 0, to.size()}});
      if (ends_connection) remote.reset();
      EXPECT_TRUE(from.deregister());
      EXPECT_EQ(std::count(to.data(), to.data() + to.size(), std::byte{3}), to.size()) << transport;
    }
  }
}

TEST_F(Remote, ADeregistrationOnEitherSideMakesLaterRequestsStale) {
  const Registration other = engine_.allocate(8);
  const Registration others = target_.allocate(8);
  remote_.add(others.descriptor());
  EXPECT_EQ(write({here_.id(), 0, 8}, {others.id(), 0, 8}).wait(kMaxWait), Status::done);
  EXPECT_EQ(write({other.id(), 0, 8}, {there_.id(), 0, 8}).wait(kMaxWait), Status::done);
  EXPECT_TRUE(here_.deregister());
  EXPECT_TRUE(there_.deregister());
  EXPECT_EQ(write({here_.id(), 0, 8}, {others.id(), 0, 8}).wait(kMaxWait), Status::stale);
  EXPECT_EQ(write({other.id(), 0, 8}, {there_.id(), 0, 8}).wait(kMaxWait), Status::stale);
  EXPECT_EQ(write({other.id(), 0, 8}, {others.id(), 0, 8}).wait(kMaxWait), Status::done);
}

TEST_F(Remote, AFenceLeavesOtherPeersAlone) {
  EXPECT_TRUE(target_.fence("someone else"));
  EXPECT_EQ(remote_.notify("").wait(kMaxWait), Status::done);
  EXPECT_TRUE(target_.fence(engine_.name(), kMaxWait));
  EXPECT_TRUE(eventually([&] { return remote_.status() == Status::peer_lost; }));
  EXPECT_THAT(remote_.notify("").reason(), HasSubstr("has gone"));
  EXPECT_EQ(engine_.connect(target_.descriptor()).notify("").wait(kMaxWait), Status::done);
}

TEST_F(Remote, AFenceRevokesOlderDescriptorsForAPeerThatHasNotConnectedYet) {
  const std::vector<std::byte> of_engine = target_.descriptor();
  const std::span<const std::byte> of_memory = there_.descriptor();
  TransferEngine late({.name = "late"});
  const Registration own = late.allocate(8);
  ASSERT_TRUE(target_.fence("late"));
  EXPECT_THAT(error_of([&] { late.connect(of_engine); }), HasSubstr("revoked"));
  EXPECT_THAT(error_of([&] { late.session(own, of_memory); }), HasSubstr("revoked"));
  EXPECT_EQ(engine_.connect(of_engine).notify("").wait(kMaxWait), Status::done);

  // A new descriptor lets the peer in again, and does not revive the old ones.
  const RemoteEngine again = late.connect(target_.descriptor());
  const Session session = late.session(own, there_.descriptor());
  EXPECT_THAT(error_of([&] { RemoteEngine(again).add(of_memory); }), HasSubstr("revoked"));
  EXPECT_THAT(error_of([&] { late.session(own, of_memory); }), HasSubstr("revoked"));
  EXPECT_EQ(again.notify("").wait(kMaxWait), Status::done);
}

TEST_F(Remote, ACancelledRequestSendsNeitherWhatIsQueuedNorItsNotification) {
  TransferEngine engine({.transport = "tcp", .channels = 1});
  const Registration own = engine.allocate(64 << 20);
  std::fill_n(own.data(), 8, std::byte{9});
  Target target(Memory::plain, own.size(), {});
  const Session session = engine.session(own, target.descriptor);
  Request first = session.request();
  Request second = session.request();
  target.freeze();
  first.write({8, 8, own.size() - 8});  // More than the sockets hold.
  second.write({0, 0, 8}, {.notification = "cancelled"});
  second.cancel();
  target.signal(SIGCONT);
  EXPECT_EQ(second.wait(kMaxWait), Status::cancelled);
  EXPECT_EQ(first.wait(kMaxWait), Status::done);
  EXPECT_EQ(target.get(View::kMargin, 8), Bytes(8));
  second.write({0, 0, 8}, {.notification = "next"});
  EXPECT_EQ(target.hear(View::kMargin, 8), std::pair(std::string("next"), Bytes(8, 9)));
}

TEST_F(Remote, ConnectionsThatNothingUsesClose) {
  TransferEngine engine({.transport = "tcp"});
  const Registration own = engine.allocate(8);
  const auto before = count_open_files();
  std::optional session = engine.session(own, there_.descriptor());
  EXPECT_GT(count_open_files(), before);
  session.reset();
  EXPECT_TRUE(eventually([&] { return count_open_files() <= before; }));
  Request request = engine.session(own, there_.descriptor()).request();
  request.write({0, 0, 8});
  EXPECT_EQ(request.wait(kMaxWait), Status::done);
}

}  // namespace
}  // namespace gpuwire::test
