// The conformance suite, continued: requests across registrations, and what follows a failure.

#include <cstring>
#include <random>
#include <thread>

#include "conformance/suites/transports.h"
#include "memory/gpu.h"

namespace gpuwire::test {
namespace {

/// Both sides' views, registered again as layers of equal size.
struct Layers {
  static constexpr std::size_t kCount = 5;

  Layers(TransferEngine& engine, const View& view, Target& target)
      : bytes(view.registration->size() / kCount),
        remote(engine.connect(target.register_layers(kCount))) {
    for (std::size_t i = 0; i < kCount; ++i)
      own.push_back(engine.register_memory(view.registration->data() + i * bytes, bytes));
    theirs = remote.registrations();
    theirs.erase(theirs.begin(), theirs.end() - kCount - 1);  // The view and its allocation.
  }

  /// All of every layer, in blocks of 1000 bytes with gaps.
  BlockRequest move_all(bool is_write, const RequestOptions& options = {}) const {
    std::vector<Blocks> local;
    std::vector<Blocks> far;
    for (std::size_t i = 0; i < kCount; ++i) {
      local.push_back({own[i].id(), 0, 1000, bytes / 1001, 1001});
      far.push_back({theirs[i].id, 0, 1000, bytes / 1001, 1001});
    }
    return is_write ? remote.write(local, far, options) : remote.read(local, far, options);
  }

  std::size_t bytes;
  RemoteEngine remote;
  std::vector<Registration> own;
  std::vector<RemoteRegistration> theirs;  ///< The last is all of the view again, read-only.
};

TEST_P(Transport, MovesBlocksBetweenAnyRegistrationsAndThenNotifies) {
  open_filled(5 << 20);
  const Layers layers(*engine_, *view_, *target_);
  std::mt19937_64 random(7);
  for (const std::uint64_t block : {100, 3000, 70000, 900}) {
    const std::uint64_t local_stride = block + random() % 3;
    const std::uint64_t remote_stride = block + random() % 3;
    const std::uint64_t each = std::min<std::uint64_t>(layers.bytes / (block + 3) - 1, 300);
    std::vector<Blocks> own;
    std::vector<Blocks> theirs;
    for (std::size_t i = 0; i < Layers::kCount; ++i) {
      own.push_back({layers.own[i].id(), 7, block, each, local_stride});
      for (std::uint64_t k = 0; k < each; ++k)
        theirs.push_back({layers.theirs[i].id, 1 + k * remote_stride, block});
    }
    const BlockList local(own);
    const BlockList remote(theirs);
    for (const bool is_write : {true, false}) {
      std::array<std::vector<std::uint64_t>, 2> chosen;
      for (std::vector<std::uint64_t>& indices : chosen) {
        while (indices.size() < local.size()) indices.push_back(indices.size());
        std::shuffle(indices.begin() + 20, indices.end(), random);
        indices.resize(indices.size() / 2);
      }
      for (std::size_t i = 0; i < chosen[0].size(); ++i) {
        const std::uint64_t here = chosen[0][i];
        const std::uint64_t there = chosen[1][i];
        expect(is_write,
               std::array{Piece{here / each * layers.bytes + 7 + here % each * local_stride,
                                there / each * layers.bytes + 1 + there % each * remote_stride,
                                block}});
      }
      const std::string text(block == 100 ? RemoteEngine::kLongestNotification : 3, 'n');
      const BlockSelection from{local, chosen[0]};
      const BlockSelection to{remote, chosen[1]};
      // Nobody polls the request until the target has heard.
      const BlockRequest request = is_write ? layers.remote.write(from, to, {.notification = text})
                                            : layers.remote.read(from, to, {.notification = text});
      const auto [heard, held] = target_->hear(0, there_.size());
      EXPECT_TRUE(heard == engine_->name() + ": " + text);
      EXPECT_TRUE(held == there_);
      ASSERT_EQ(request.wait(kMaxWait), Status::done) << request.reason();
      EXPECT_EQ(request.transport(), GetParam().transport);
      check_both_sides();
    }
  }
}

TEST_P(Transport, MovesThousandsOfBlocksOfWhichSomeFormLongRuns) {
  constexpr std::uint64_t kBlock = 1024;
  constexpr std::ptrdiff_t kInOrder = 1300;  // More than a layer.
  open_filled(5 << 20);
  const Layers layers(*engine_, *view_, *target_);
  std::array<std::vector<Blocks>, 2> runs;
  for (std::size_t i = 0; i < Layers::kCount; ++i) {
    runs[0].push_back({layers.own[i].id(), 0, kBlock, layers.bytes / kBlock});
    runs[1].push_back({layers.theirs[i].id, 0, kBlock, layers.bytes / kBlock});
  }
  const BlockList local(runs[0]);
  const BlockList remote(runs[1]);
  std::mt19937_64 random(8);
  // The later requests find their sessions open, and so start on the caller's thread.
  for (const std::size_t count : {4000, 3000, 2047}) {
    const bool is_write = count == 3000;
    std::array<std::vector<std::uint64_t>, 2> chosen;
    for (std::vector<std::uint64_t>& indices : chosen) {
      while (indices.size() < count) indices.push_back(indices.size() + count / 4);
      std::shuffle(indices.begin() + kInOrder, indices.end(), random);
    }
    for (std::size_t i = 0; i < count; ++i)
      expect(is_write, std::array{Piece{chosen[0][i] * kBlock, chosen[1][i] * kBlock, kBlock}});
    const BlockRequest request = is_write
                                     ? layers.remote.write({local, chosen[0]}, {remote, chosen[1]})
                                     : layers.remote.read({local, chosen[0]}, {remote, chosen[1]});
    std::ranges::fill(chosen[0], 0);  // The arguments are not kept.
    ASSERT_EQ(request.wait(kMaxWait), Status::done) << request.reason();
    check_both_sides();
    view_->put(0, here_ = noise(here_.size(), count));
  }
}

TEST_P(Transport, StartsBlocksAfterAStreamsWork) {
  if (!is_on_gpu(GetParam().local)) GTEST_SKIP() << "it tests local GPU memory";
  open_filled(5 << 20);
  const Layers layers(*engine_, *view_, *target_);
  const detail::Buffer staged(size_, {MemoryKind::host_pinned});
  const detail::Buffer scratch(size_, {MemoryKind::device});
  const detail::GpuScope scope(0);
  detail::GpuStream stream;
  for (unsigned turn = 3; turn < 6; ++turn) {
    const Bytes data = noise(size_, turn);
    std::memcpy(staged.data(), data.data(), size_);
    for (int delay = 0; delay < 20; ++delay)
      detail::cuda::copy(scratch.data(), staged.data(), size_, stream.get());
    detail::cuda::copy(view_->registration->data(), staged.data(), size_, stream.get());
    ASSERT_EQ(layers.move_all(true, {.after = stream.get()}).wait(kMaxWait), Status::done);
    EXPECT_EQ(target_->get(kMargin, 1000), Bytes(data.begin(), data.begin() + 1000));
  }
}

TEST_P(Transport, StartsRequestsOfBothKindsAfterTheDefaultStreamsWork) {
  if (!is_on_gpu(GetParam().local)) GTEST_SKIP() << "it tests local GPU memory";
  open_filled(5 << 20);
  const Layers layers(*engine_, *view_, *target_);
  Request request = session_->request();
  const detail::Buffer staged(size_, {MemoryKind::host_pinned});
  const detail::Buffer scratch(size_, {MemoryKind::device});
  const detail::GpuScope scope(0);
  for (unsigned turn = 3; turn < 9; ++turn) {
    const Bytes data = noise(size_, turn);
    std::memcpy(staged.data(), data.data(), size_);
    for (int delay = 0; delay < 20; ++delay)
      detail::cuda::copy(scratch.data(), staged.data(), size_, detail::cuda::kDefaultStream);
    detail::cuda::copy(view_->registration->data(), staged.data(), size_,
                       detail::cuda::kDefaultStream);
    if (turn % 2 == 0) {
      ASSERT_EQ(layers.move_all(true).wait(kMaxWait), Status::done);
    } else {
      request.write({0, 0, 1000});
      ASSERT_EQ(request.wait(kMaxWait), Status::done);
    }
    EXPECT_EQ(target_->get(kMargin, 1000), Bytes(data.begin(), data.begin() + 1000)) << turn;
  }
}

TEST_P(Transport, ReadsButNeverWritesAReadOnlyRegistration) {
  open_filled(5000);
  const Layers layers(*engine_, *view_, *target_);
  const Registration own = engine_->register_read_only(view_->registration->data(), size_);
  const auto move = [&](bool is_write, std::uint64_t local, std::uint64_t remote) {
    const std::array here{Blocks{local, 0, 100}};
    const std::array there{Blocks{remote, 200, 100}};
    return (is_write ? layers.remote.write(here, there) : layers.remote.read(here, there))
        .wait(kMaxWait);
  };
  ASSERT_TRUE(layers.theirs.back().read_only);
  EXPECT_EQ(move(true, layers.own[0].id(), layers.theirs.back().id), Status::read_only);
  EXPECT_EQ(move(false, own.id(), layers.theirs[0].id), Status::read_only);
  check_both_sides();
  EXPECT_EQ(move(true, own.id(), layers.theirs[1].id), Status::done);
  expect(true, std::array{Piece{0, layers.bytes + 200, 100}});
  EXPECT_EQ(move(false, layers.own[0].id(), layers.theirs.back().id), Status::done);
  expect(false, std::array{Piece{0, 200, 100}});
  check_both_sides();
}

TEST_P(Transport, TouchesNothingOnceACancelledRequestHasEnded) {
  open_filled(10 << 20);
  const Layers layers(*engine_, *view_, *target_);
  for (int turn = 0; turn < 6; ++turn) {
    BlockRequest request = layers.move_all(false);
    std::this_thread::sleep_for(turn * 300us);
    request.cancel();
    EXPECT_THAT(request.wait(kMaxWait), testing::AnyOf(Status::cancelled, Status::done));
    view_->put(0, here_);
    // The connection goes on, and this request would follow whatever was left of the other.
    const std::array nothing_new{Blocks{layers.own[0].id(), 0, 0}};
    const std::array there{Blocks{layers.theirs[0].id, 0, 0}};
    ASSERT_EQ(layers.remote.read(nothing_new, there).wait(kMaxWait), Status::done);
    check_both_sides();
  }
  EXPECT_EQ(layers.move_all(false).wait(kMaxWait), Status::done);
}

TEST_P(Transport, LandsNothingAfterAFence) {
  open_filled(5 << 20);
  const Layers layers(*engine_, *view_, *target_);
  ASSERT_EQ(layers.move_all(true).wait(kMaxWait), Status::done);
  Status last = Status::done;
  std::jthread writer([&] {
    const auto give_up = std::chrono::steady_clock::now() + kMaxWait;
    while (last == Status::done && std::chrono::steady_clock::now() < give_up)
      last = layers.move_all(true).wait(kMaxWait);
  });
  EXPECT_TRUE(target_->fence_and_put(engine_->name(), there_));
  writer.join();
  EXPECT_EQ(last, Status::peer_lost);
  EXPECT_EQ(session_->request().write({0, 0, 1}), Status::peer_lost);
  check_both_sides();
}

TEST_P(Transport, LeavesItsTargetServingWhenItClosesInTheMiddleOfARequest) {
  open_filled(5 << 20);
  const std::vector<std::byte> descriptor = target_->register_layers(1);
  const std::array own{Blocks{view_->registration->id(), 0, 1000, size_ / 1001, 1001}};
  for (int turn = 0; turn < 4; ++turn) {
    RemoteEngine remote = engine_->connect(descriptor);
    std::array theirs = own;
    theirs[0].registration = remote.registrations().end()[-2].id;
    const auto move = [&] {
      return turn % 2 == 0 ? remote.write(own, theirs) : remote.read(own, theirs);
    };
    ASSERT_EQ(move().wait(kMaxWait), Status::done);
    const BlockRequest request = move();
    std::this_thread::sleep_for(turn * 1ms);
    remote.close();
    EXPECT_THAT(request.poll(), testing::AnyOf(Status::cancelled, Status::done));
  }
  Request last = session_->request();
  last.read({0, 0, 100});
  ASSERT_EQ(last.wait(kMaxWait), Status::done);
  EXPECT_EQ(target_->get(kMargin, 100), view_->get(kMargin, 100));
}

TEST_P(Transport, LandsNoWriteAfterItsFailureWhenAFrozenTargetWakes) {
  const std::string& transport = options_.transport;
  if (transport != "tcp" && transport != "ucx" && !GetParam().stages_remote &&
      GetParam().remote != Memory::device_pool) {
    GTEST_SKIP() << "the target's process takes no part in a write";
  }
  for (const Status ending : {Status::peer_lost, Status::timed_out}) {
    options_.peer_timeout = ending == Status::peer_lost ? 1s : 60s;
    options_.request_timeout = ending == Status::peer_lost ? 60s : 1s;
    session_.reset();
    open_filled(100000);
    Request request = session_->request();
    target_->freeze();
    request.write({0, 0, 30000});
    ASSERT_EQ(request.wait(kMaxWait), ending);
    std::this_thread::sleep_for(20ms);
    target_->signal(SIGCONT);
    std::this_thread::sleep_for(200ms);
    check_both_sides();
  }
}

TEST_P(Transport, ClosesAConnectionToAFrozenPeerAtOnce) {
  options_.peer_timeout = options_.request_timeout = 1h;
  open_filled(5 << 20);
  Layers layers(*engine_, *view_, *target_);
  ASSERT_EQ(layers.move_all(false).wait(kMaxWait), Status::done);
  target_->freeze();
  // One waits for an answer, and the other for a session that it has yet to open.
  const BlockRequest waiting = layers.move_all(false, {.notification = "never heard"});
  const BlockRequest opening = layers.remote.read(std::array{Blocks{layers.own[0].id(), 0, 8}},
                                                  std::array{Blocks{layers.theirs[1].id, 0, 8}});
  std::ignore = layers.move_all(true, {.notification = "dropped"});
  EXPECT_EQ(waiting.wait(20ms), Status::pending);
  layers.remote.close();
  EXPECT_EQ(waiting.poll(), Status::cancelled);
  EXPECT_EQ(opening.poll(), Status::cancelled);
  EXPECT_EQ(layers.remote.notify("late").poll(), Status::cancelled);
}

}  // namespace
}  // namespace gpuwire::test
