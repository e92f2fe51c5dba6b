// The conformance suite: what every transport must do, against a target in another process.

#include <csignal>
#include <cstring>
#include <future>
#include <random>
#include <thread>

#include "conformance/suites/transports.h"
#include "memory/gpu.h"

namespace gpuwire::test {
namespace {

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Transport);

TEST_P(Transport, MovesExactlyTheBytesOfEachPiece) {
  open_filled(6 << 20);
  std::mt19937_64 random(1);
  for (const std::uint64_t longest : {40, 300, 5000, 70000, 1500000}) {
    for (const bool is_write : {true, false}) {
      // Every alignment of either side, in no order, with some neighbours that can merge.
      std::vector<Piece> pieces;
      for (Piece next; pieces.size() < 400;) {
        const std::uint64_t spread = random() % 4 == 0 ? 1 : 40;
        next = {next.local_offset + next.bytes + random() % spread,
                next.remote_offset + next.bytes + random() % spread, random() % longest};
        if (std::max(next.local_offset, next.remote_offset) + next.bytes > size_) break;
        pieces.push_back(next);
      }
      std::shuffle(pieces.begin() + pieces.size() / 2, pieces.end(), random);
      move_and_check(is_write, pieces);
    }
  }
  move_and_check(true, {{size_ - 1, 0, 1}, {0, size_ - 1, 1}});
  view_->put(0, here_ = noise(here_.size(), 3));
  move_and_check(true, {{0, 0, size_}});
}

TEST_P(Transport, TakesEmptyPiecesAndBatchesOf32768) {
  open_filled(1 << 20);
  for (const bool is_write : {true, false}) {
    move_and_check(is_write, {});
    move_and_check(is_write, {{size_, size_, 0}});
    std::vector<Piece> pieces;
    pieces.reserve(32768);
    for (std::uint64_t i = 0; i < 32768; ++i)
      pieces.push_back({i * 32, (32767 - i) * 32 + (is_write ? 1 : 2), 1 + i % 30});
    move_and_check(is_write, pieces);
  }
}

TEST_P(Transport, MovesAPieceAbove4GiB) {
  if (kIsThreadSanitized) GTEST_SKIP() << "TSan would need several times as much memory";
  if (uses_gpu() && detail::cuda::device_info(0).name == "model")
    GTEST_SKIP() << "the model would need 8 GiB of host memory";
  const auto huge = [](Memory memory) { return is_on_gpu(memory) ? memory : Memory::hollow; };
  if (GetParam().local == Memory::pinned || (uses_gpu() && GetParam().remote == Memory::allocated))
    GTEST_SKIP() << "this path would need 4 GiB of pinned memory";
  if (is_in_vm() && std::getenv("GPUWIRE_SLOW_TESTS") == nullptr)
    GTEST_SKIP() << "under emulation it takes minutes; set GPUWIRE_SLOW_TESTS";
  // A length that was cut to 32 bits would move only the first 20 MiB.
  const std::size_t bytes = (std::size_t{4} << 30) + (20 << 20);
  open(bytes, huge(GetParam().local), huge(GetParam().remote));
  const std::size_t last = kMargin + bytes - 1000;
  view_->put(kMargin, noise(1000, 1));
  view_->put(last, noise(2000, 2));
  target_->put(last, Bytes(2000));
  Request request = session_->request();
  request.write({0, 0, bytes});
  ASSERT_EQ(request.wait(), Status::done);
  EXPECT_EQ(target_->get(kMargin, 1000), noise(1000, 1));
  EXPECT_EQ(target_->get(last, 2000), view_->get(last, 1000) + Bytes(1000));

  request.read({0, bytes - 1000, 1000});
  ASSERT_EQ(request.wait(), Status::done);
  EXPECT_EQ(view_->get(kMargin, 1000), view_->get(last, 1000));
}

TEST_P(Transport, RefusesAWholeBatchWithAPieceOutOfRange) {
  open_filled(10000);
  Request request = session_->request(2);
  for (const Piece& bad :
       {Piece{0, size_, 1}, Piece{size_ - 1, 0, 2}, Piece{0, size_ + 1, 0}, Piece{0, UINT64_MAX, 2},
        Piece{UINT64_MAX - 5, 0, 10}, Piece{1, 1, UINT64_MAX}}) {
    EXPECT_EQ(request.write(std::array{Piece{0, 0, 100}, bad}), Status::out_of_range);
    EXPECT_EQ(request.read(std::array{Piece{0, 0, 100}, bad}), Status::out_of_range);
    EXPECT_EQ(request.poll(), Status::out_of_range);
  }
  for (const std::uint64_t offset : {size_ - 3, std::uint64_t{8}, UINT64_MAX - 2})
    EXPECT_EQ(request.write({0, 0, 1}, {.signal = Signal{offset, 1}}), Status::out_of_range);
  check_both_sides();
  move_and_check(true, {{5, 7, 100}});
}

TEST_P(Transport, NotifiesAndSignalsAfterTheData) {
  open_filled(3 << 20);
  Request request = session_->request();
  const std::size_t bytes = size_ - 100;
  const std::size_t word = size_ - 16 - kMargin % 8;
  for (std::uint8_t turn = 3; turn < 9; ++turn) {
    const Bytes data = noise(bytes, turn);
    view_->put(kMargin, data);
    const std::string text(turn == 3 ? Notification::kLongest : turn - 4, 'a');
    // Nobody polls the request meanwhile.
    request.write({0, 0, bytes}, {.notification = text});
    const auto [heard, held] = target_->hear(kMargin, bytes);
    EXPECT_EQ(heard, text);
    EXPECT_TRUE(held == data);
    ASSERT_EQ(request.wait(kMaxWait), Status::done);

    const std::size_t shifted = turn % 2 * (bytes - 1);
    request.write({1, 0, shifted}, {.signal = Signal{word, turn}});
    const Bytes raised{turn, 0, 0, 0, 0, 0, 0, 0};
    while (target_->get(kMargin + word, 8) != raised) ASSERT_LE(request.poll(), Status::pending);
    EXPECT_TRUE(target_->get(kMargin, shifted) == view_->get(kMargin + 1, shifted));
    ASSERT_EQ(request.wait(kMaxWait), Status::done);
  }
}

TEST_P(Transport, KeepsManyRequestsOfManyThreadsApart) {
  constexpr std::size_t kThreads = 3;
  constexpr std::size_t kEach = 16;
  constexpr std::size_t kSlot = 20000;
  open_filled(kThreads * kEach * kSlot);
  const auto piece = [](std::size_t i) { return Piece{i * kSlot, i * kSlot + 1, kSlot - 1 - i}; };
  std::vector<std::jthread> threads;
  for (std::size_t first = 0; first < kThreads * kEach; first += kEach) {
    threads.emplace_back([&, first] {
      std::vector<Request> requests;
      while (requests.size() < kEach) requests.push_back(session_->request());
      for (int round = 0; round < 20; ++round) {
        for (std::size_t i = 0; i < kEach; ++i)
          i % 2 == 0 ? requests[i].write(piece(first + i)) : requests[i].read(piece(first + i));
        for (Request& request : requests) EXPECT_EQ(request.wait(kMaxWait), Status::done);
      }
    });
  }
  threads.clear();
  for (std::size_t i = 0; i < kThreads * kEach; ++i) expect(i % 2 == 0, std::array{piece(i)});
  check_both_sides();
}

TEST_P(Transport, FollowsTheOrderOfAStream) {
  open_filled(8 << 20);
  if (!is_on_gpu(GetParam().local)) {
    if (uses_gpu() && options_.transport == "cuda-ipc") GTEST_SKIP() << "it tests local GPU memory";
    EXPECT_EQ(session_->request().write({0, 0, 1}, {.stream = nullptr}), Status::invalid);
    return;
  }
  const std::size_t half = size_ / 2;
  const detail::Buffer in(half, {MemoryKind::host_pinned});
  const detail::Buffer out(half, {MemoryKind::host_pinned});
  std::array requests{session_->request(), session_->request()};
  std::byte* const memory = view_->registration->data();
  const detail::GpuScope scope(0);
  detail::GpuStream stream;
  for (unsigned turn = 3; turn < 8; ++turn) {
    const Bytes data = noise(half, turn);
    std::memcpy(in.data(), data.data(), half);
    // There and back, and the host waits only at the end.
    for (int delay = 0; delay < 20; ++delay)
      detail::cuda::copy(out.data(), memory, half, stream.get());
    detail::cuda::copy(memory, in.data(), half, stream.get());
    requests[0].write({0, 0, half}, {.stream = stream.get()});
    requests[1].read({half, 0, half}, {.stream = stream.get()});
    detail::cuda::copy(out.data(), memory + half, half, stream.get());
    stream.synchronize();
    EXPECT_EQ(std::memcmp(out.data(), data.data(), half), 0);
    for (Request& request : requests) ASSERT_EQ(request.wait(kMaxWait), Status::done);
  }
}

TEST_P(Transport, StopsTouchingMemoryThatTheTargetDeregisters) {
  open_filled(4 << 20);
  std::future<bool> confirmed;
  const auto endings = write_until_failure([&] {
    confirmed = std::async(std::launch::async, [&] { return target_->deregister_and_put(there_); });
  });
  EXPECT_TRUE(confirmed.get());
  EXPECT_THAT(endings, AllOf(Contains(Status::stale),
                             testing::Each(testing::AnyOf(Status::stale, Status::done))));
  EXPECT_EQ(session_->request().read({0, 0, 1}), Status::stale);
  EXPECT_THAT(error_of([&] { engine_->session(*view_->registration, target_->descriptor); }),
              HasSubstr("connection: the descriptor is stale"));
  check_both_sides();
}

TEST_P(Transport, FinishesRequestsBeforeTheirOwnMemoryIsDeregistered) {
  open_filled(8 << 20);
  Request request = session_->request();
  request.read({0, 0, size_});
  EXPECT_TRUE(view_->registration->deregister());
  expect(false, std::array{Piece{0, 0, size_}});
  check_both_sides();
  view_.reset();
  engine_.reset();
  session_.reset();
  EXPECT_EQ(request.wait(kMaxWait), Status::done);
  EXPECT_EQ(request.read({0, 0, 1}), Status::stale);
}

TEST_P(Transport, OutlivesAKilledPeer) {
  expect_to_outlive_peer(SIGKILL);
}

TEST_P(Transport, OutlivesAFrozenPeer) {
  expect_to_outlive_peer(SIGSTOP);
}

}  // namespace
}  // namespace gpuwire::test
