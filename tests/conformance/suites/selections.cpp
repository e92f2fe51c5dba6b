// The conformance suite, continued: selections, against a reference that lists every element.

#include <cstring>
#include <numeric>

#include "conformance/suites/transports.h"
#include "memory/gpu.h"
#include "support/dice.h"

namespace gpuwire::test {
namespace {

using Shape = std::vector<std::int64_t>;

/// A selection, with the offset that each index of each of its axes adds.
struct KnownSelection {
  std::vector<std::uint64_t> list_elements() const {
    std::vector<std::uint64_t> all{start};
    for (const Shape& axis : offsets) {
      std::vector<std::uint64_t> longer;
      longer.reserve(all.size() * axis.size());
      for (const std::uint64_t outer : all) {
        for (const std::int64_t inner : axis) longer.push_back(outer + inner);
      }
      all = std::move(longer);
    }
    return all;
  }

  Selection selection;
  std::uint64_t start;
  std::vector<Shape> offsets;
};

class SelectionDice : public Dice {
 public:
  using Dice::Dice;

  Shape any_shape() {
    Shape shape(1 + below(3));
    for (std::int64_t& length : shape) length = pick({1, 2, 3, 7, 18});
    shape.front() = pick({1, 5, 40, 700});
    shape.push_back(pick({1, 3, 16, 72, 300}));
    return shape;
  }

  /// Of a larger tensor, whose axes lie in any order. Empty if that would not fit `room`.
  std::optional<KnownSelection> any_selection(std::uint64_t id, DataType type, const Shape& shape,
                                              std::uint64_t start, std::uint64_t room) {
    const std::size_t rank = shape.size();
    std::vector<std::size_t> order(rank);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end() - (one_in(5) ? 0 : 1), random_);
    detail::TensorLayout layout{type, static_cast<std::uint32_t>(rank),
                                static_cast<std::int64_t>(start)};
    std::vector<Shape> offsets(rank);
    for (std::size_t i = 0; i < rank; ++i)
      layout.shape[order[i]] = shape[i] * pick({1, 1, 2}) + pick({0, 0, 4});
    auto stride = static_cast<std::int64_t>(type.bytes());
    for (std::size_t axis = rank; axis-- > 0; stride *= layout.shape[axis])
      layout.strides[axis] = stride;
    if (static_cast<std::uint64_t>(stride) > room) return std::nullopt;

    Selection selection = Selection(id, layout).transpose(order);
    const std::size_t indexed = below(2 * rank);
    for (std::size_t i = 0; i < rank; ++i) {
      offsets[i].resize(selection.shape()[i]);
      std::iota(offsets[i].begin(), offsets[i].end(), 0);
      selection = i == indexed ? take_any(selection, i, shape[i], offsets[i])
                               : slice_any(selection, i, shape[i], offsets[i]);
      for (std::int64_t& offset : offsets[i]) offset *= layout.strides[order[i]];
    }
    return {{selection, start, offsets}};
  }

 private:
  // These leave in `indices` the ones that they choose.
  Selection take_any(const Selection& whole, std::size_t axis, std::int64_t count, Shape& indices) {
    std::ranges::shuffle(indices, random_);
    indices.resize(count);
    return whole.take(axis, indices);
  }

  Selection slice_any(const Selection& whole, std::size_t axis, std::int64_t count,
                      Shape& indices) {
    const std::int64_t length = std::ssize(indices);
    const std::int64_t gap = length >= 2 * count && one_in(4) ? 2 : 1;
    const auto lowest =
        static_cast<std::int64_t>(one_in(2) ? 0 : below(length - (count - 1) * gap));
    const std::int64_t step = one_in(8) ? -gap : gap;
    const std::int64_t first = step > 0 ? lowest : lowest + (count - 1) * gap;
    indices.resize(count);
    for (std::int64_t& index : indices) index = first + (&index - indices.data()) * step;
    return whole.slice(axis, first, count, step);
  }
};

TEST_P(Transport, MovesExactlyTheElementsOfAnySelections) {
  constexpr std::uint64_t kRoom = 1 << 20;  // For each selection of a list.
  constexpr std::uint64_t kAligned = 16 - kMargin % 16;
  open_filled(3 * kRoom + 100);
  const RemoteEngine remote = engine_->connect(target_->register_layers(1));
  const std::uint64_t theirs = remote.registrations().end()[-2].id;
  SelectionDice dice(11);
  for (int turn = 0; turn < 24; ++turn) {
    const bool is_write = turn % 2 == 0;
    std::array<std::vector<Selection>, 2> lists;
    for (const std::size_t count = 1 + dice.below(3); lists[0].size() < count;) {
      const Shape shape = dice.any_shape();
      const DataType type{DataType::kUInt, dice.pick<std::uint8_t>({8, 16, 64})};
      const auto any = [&](std::uint64_t id) {
        return dice.any_selection(
            id, type, shape, lists[0].size() * kRoom + (dice.one_in(4) ? dice.below(16) : kAligned),
            kRoom - 16);
      };
      const auto here = any(view_->registration->id());
      const auto there = any(theirs);
      if (!here || !there) continue;
      const std::vector<std::uint64_t> remote_offsets = there->list_elements();
      for (auto offset = remote_offsets.begin(); const std::uint64_t local : here->list_elements())
        expect(is_write, std::array{Piece{local, *offset++, type.bytes()}});
      lists[0].push_back(here->selection);
      lists[1].push_back(there->selection);
    }
    const BlockRequest request =
        is_write ? remote.write(lists[0], lists[1]) : remote.read(lists[0], lists[1]);
    lists = {};  // The arguments are not kept.
    ASSERT_EQ(request.wait(kMaxWait), Status::done) << request.reason();
    check_both_sides();
    ASSERT_FALSE(HasFailure()) << turn;
  }
}

TEST_P(Transport, SignalsAfterAllTheShortPiecesOfASelection) {
  constexpr std::int64_t kPieces = 9000;
  open_filled(kPieces * 1200);
  const RemoteEngine remote = engine_->connect(target_->register_layers(1));
  const detail::TensorLayout rows{{}, 2, 0, {kPieces - 1, 576}, {1200, 1}};
  const Selection here(view_->registration->id(), rows);
  const Selection there(remote.registrations().end()[-2].id, rows);
  const std::size_t word = size_ - 16 - kMargin % 8;
  for (std::uint8_t turn = 3; turn < 6; ++turn) {
    view_->put(0, here_ = noise(here_.size(), turn));
    for (std::uint64_t i = 0; i + 1 < kPieces; ++i)
      expect(true, std::array{Piece{i * 1200, i * 1200, 576}});
    const Bytes raised{turn, 0, 0, 0, 0, 0, 0, 0};
    std::ranges::copy(raised, &there_[kMargin + word]);
    const BlockRequest request = remote.write(here, there, {.signal = Signal{word, turn}});
    while (target_->get(kMargin + word, 8) != raised) ASSERT_LE(request.poll(), Status::pending);
    check_both_sides();
    ASSERT_EQ(request.wait(kMaxWait), Status::done) << request.reason();
  }
}

TEST_P(Transport, HoldsAStreamUntilASelectionHasBeenRead) {
  if (!is_on_gpu(GetParam().local)) GTEST_SKIP() << "it tests local GPU memory";
  constexpr std::int64_t kPieces = 4000;
  open_filled(kPieces * 1024);
  const RemoteEngine remote = engine_->connect(target_->register_layers(1));
  const Selection here(view_->registration->id(), {{}, 2, 0, {kPieces, 512}, {512, 1}});
  const Selection there(remote.registrations().end()[-2].id, {{}, 2, 0, {kPieces, 512}, {1024, 1}});
  const detail::Buffer out(kPieces * 512, {MemoryKind::host_pinned});
  const detail::GpuScope scope(0);
  detail::GpuStream stream;
  for (unsigned turn = 3; turn < 6; ++turn) {
    target_->put(0, there_ = noise(there_.size(), turn));
    for (std::uint64_t i = 0; i < kPieces; ++i)
      expect(false, std::array{Piece{i * 512, i * 1024, 512}});
    const BlockRequest request = remote.read(here, there, {.stream = stream.get()});
    detail::cuda::copy(out.data(), view_->registration->data(), out.size(), stream.get());
    stream.synchronize();
    EXPECT_EQ(std::memcmp(out.data(), &here_[kMargin], out.size()), 0);
    ASSERT_EQ(request.wait(kMaxWait), Status::done) << request.reason();
  }
}

}  // namespace
}  // namespace gpuwire::test
