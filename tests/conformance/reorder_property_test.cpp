// Random streams through each path of a stage, against what was sent.

#include <rapidcheck.h>

#include "config/defaults.h"
#include "config/sample_types.h"
#include "support/dice.h"
#include "support/stage_paths.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

/// A config, the pushes of a damaged stream, and what they hold.
class Scenario : public Dice {
 public:
  Scenario(std::uint64_t seed, bool gentle, bool with_axes) : Dice(seed), gentle_(gentle) {
    choose_config();
    if (with_axes) choose_axes();
    ReferenceAxes axes = axes_.value_or(ReferenceAxes{});
    axes.rows = rows_;
    axes.modulus = modulus_;
    ReorderConfig filled = config;
    detail::fill_stage_defaults(filled, std::nullopt);
    sent.emplace(filled.data_types, axes);
    const std::size_t longest_push = pick({1, 7, 40, 300});
    for (const Wide position : choose_order()) {
      if (pushes.empty() || below(longest_push) == 0) pushes.emplace_back();
      pushes.back().push_back(make_packet(position));
      ++expected.received;
    }
  }

  StageResult run(const StagePath& path) const {
    // There is a buffer for each packet, so that none is lost for want of one.
    return run_stage(path, config, pushes, expected.received + 8,
                     detail::output_bytes(config.data_types, size + 3) * slots);
  }

  ReorderConfig config;
  std::int64_t slots = 0;
  std::size_t size = 0;
  std::vector<std::vector<Sent>> pushes;
  std::optional<SentSamples> sent;
  ReorderCounters expected;  ///< Packets of the wrong size may add to `malformed`.

 private:
  void choose_config() {
    const bool from_payload = one_in(2);
    base_ = from_payload ? 0 : 42;
    config.offset_base = from_payload ? OffsetBase::udp_payload : OffsetBase::frame;
    config.open_batches = pick({1, 2, 2, 2, 3, 5});
    config.missing_action = one_in(6) ? MissingAction::drop : MissingAction::passthrough;
    config.payload_byte_offset = base_ + 12 + below(20);
    size = one_in(10) ? 500 + below(3000) : 4 + below(150);
    config.trailer_bytes = pick({0, 0, 0, 3});
    if (!one_in(4)) config.data_types = any_types();
    const std::size_t group = detail::group_of(config.data_types).bytes;
    size = std::max(size, group);
    if (one_in(2)) config.packet_size = size = (size + group - 1) / group * group;

    BitField& counter = config.method.sequence_number;
    counter = {static_cast<std::uint32_t>(base_ * 8 + below(16)),
               pick({4U, 7U, 10U, 16U, 32U, 32U, 47U, 64U}),
               one_in(4) ? ByteOrder::little : ByteOrder::big};
    modulus_ = Wide{1} << counter.bit_width;
    if (counter.bit_width <= 10 && one_in(2)) {
      config.method.batch_number = {(base_ + 10) * 8 + 3, counter.bit_width - pick({1U, 2U, 3U})};
      rows_ = slots = 1 << (counter.bit_width - config.method.batch_number->bit_width);
      return;
    }
    rows_ = slots = config.method.packets_per_batch = pick({1, 3, 4, 10, 16, 33, 70});
    if (one_in(4)) counter.modulus = modulus_ = modulus_ * 3 / 4 + 1;
  }

  /// Time from one field or two, and up to two more axes, in any order.
  void choose_axes() {
    config.payload_byte_offset += 6;
    ReferenceAxes& axes = axes_.emplace();
    const Ratio step = pick<Ratio>({{1, 1}, {16, 1}, {40960, 1}, {1000, 3}, {720'000'000, 1}});
    AxisConfig time{.name = "time", .step = step, .per_batch = pick({1U, 3U, 4U, 16U})};
    const ByteOrder order = one_in(3) ? ByteOrder::little : ByteOrder::big;
    if (step.numerator > 1000 && one_in(2)) {
      time.fields = {{{base_ * 8, 32, order}, kPicoseconds}, {{base_ * 8 + 32, 64, order}}};
      modulus_ = 0;
    } else {
      time.fields = {
          {{base_ * 8 + 3,
            static_cast<std::uint32_t>(std::bit_width(step.numerator)) + pick({5U, 12U, 30U}),
            order}}};
      modulus_ = Wide{1} << time.fields[0].field.bit_width;
      if (one_in(3)) time.modulus = modulus_ = modulus_ * 3 / 4 + 1;
    }
    if (one_in(3)) axes.base = time.base = below(100000);
    if (one_in(4)) time.max_gap = pick({20, 600});
    axes.step_numerator = step.numerator;
    axes.step_denominator = step.denominator;
    rows_ = time.per_batch;
    phase_ = axes.base.value_or(below(100000));
    config.method = {.axes = {time}};

    const std::vector<AxisConfig> others{
        {.name = "source", .fields = {{{base_ * 8 + 96, 24}}}, .values = {12, 140000, 20}},
        {.name = "part",
         .fields = {{{base_ * 8 + 123, 9, ByteOrder::little}}},
         .step = {4},
         .base = 58,
         .count = 2}};
    config.method.axes.insert(config.method.axes.end(), others.begin(),
                              others.begin() + pick({0, 1, 2}));
    for (const AxisConfig& axis : config.method.axes) config.order.push_back(axis.name);
    std::shuffle(config.order.begin(), config.order.end(), random_);
    lay_out_cells();
  }

  /// Cells count through the axes after time, in the order of the layout.
  void lay_out_cells() {
    cells_ = {{}};
    slots = 1;
    for (auto name = config.order.rbegin(); name != config.order.rend(); ++name) {
      const std::int64_t length = *name == "time" ? rows_ : *name == "source" ? 3 : 2;
      if (*name == "time") axes_->row_stride = slots;
      const std::size_t inner = cells_.size();
      for (std::size_t i = inner; *name != "time" && i < inner * length; ++i) {
        cells_.push_back(cells_[i % inner]);
        cells_.back()[*name == "source" ? 0 : 1] = i / inner;
        axes_->first_slots.push_back(axes_->first_slots[i % inner] +
                                     static_cast<std::int64_t>(i / inner) * slots);
      }
      slots *= length;
    }
  }

  /// Positions count through the cells of each time index.
  std::vector<Wide> choose_order() {
    const std::size_t loss = pick({0, 0, 50, 5});
    const std::size_t twice = gentle_ ? pick({0, 0, 200}) : pick({0, 30, 3});
    const std::size_t upsets = gentle_ ? pick({0, 0, 300}) : pick({0, 150, 30});
    std::vector<Wide> order;
    const Wide turn =
        axes_ ? modulus_ * axes_->step_denominator / axes_->step_numerator * std::ssize(cells_) : 0;
    Wide next = pick<Wide>({0, 5, axes_ ? turn - 40 : modulus_ - 40, Wide{random_()}});
    for (std::size_t left = size > 400 ? 80 : 20 + below(500); left > 0; --left, ++next) {
      if (one_in(upsets)) order.push_back(pick<Wide>({Wide{random_()}, next + 500, next - 30}));
      if (one_in(upsets)) next = pick<Wide>({0, next + 9, next + 700, next - 40, Wide{random_()}});
      if (!one_in(loss)) order.insert(order.end(), one_in(twice) ? 2 : 1, next);
    }
    const auto depth = pick<std::ptrdiff_t>({1, 2, slots, slots, 3 * slots});
    for (auto group = order.begin(); order.end() - group >= depth; group += depth) {
      std::shuffle(group, group + depth, random_);
    }
    return order;
  }

  /// Returns the value on the time axis.
  Wide write_counter(Bytes& payload, Wide position) {
    const Wide raw = (position % modulus_ + modulus_) % modulus_;
    const auto value = static_cast<std::uint64_t>(raw);
    // With a batch number, only the low bits of the sequence number count.
    set_field(payload, origin(), config.method.sequence_number,
              config.method.batch_number ? value % slots + below(2) * slots : value);
    if (config.method.batch_number)
      set_field(payload, origin(), *config.method.batch_number, value / slots);
    return raw;
  }

  Wide write_axes(Bytes& payload, Wide index, std::size_t cell, bool is_outside) {
    const std::vector<AxisConfig>& axes = config.method.axes;
    const Wide jitter = axes_->step_numerator > 100 ? Wide{below(50)} : 0;
    const Wide wrap = modulus_ != 0 ? modulus_ : Wide{kPicoseconds} << 32;
    const Wide value =
        ((phase_ + index * axes_->step_numerator / axes_->step_denominator + jitter) % wrap +
         wrap) %
        wrap;
    set_field(payload, origin(), axes[0].fields[0].field,
              static_cast<std::uint64_t>(value / axes[0].fields[0].times));
    if (axes[0].fields.size() > 1)
      set_field(payload, origin(), axes[0].fields[1].field,
                static_cast<std::uint64_t>(value % kPicoseconds));
    if (axes.size() > 1)
      set_field(payload, origin(), axes[1].fields[0].field,
                is_outside && axes.size() == 2 ? 13 : axes[1].values[cells_[cell][0]]);
    if (axes.size() > 2)
      set_field(payload, origin(), axes[2].fields[0].field,
                is_outside ? pick({54, 59, 66}) : 58 + 4 * cells_[cell][1]);
    return value;
  }

  std::int64_t origin() const { return -std::int64_t{base_}; }

  Sent make_packet(Wide position) {
    const std::size_t header = config.payload_byte_offset - base_;
    const Bytes samples = noise(one_in(25) ? below(size + 3) : size, random_());
    Bytes payload = noise(header, random_()) + samples + noise(config.trailer_bytes, 2);
    const Wide cells = std::ssize(cells_);
    const auto cell = static_cast<std::int64_t>((position % cells + cells) % cells);
    const bool is_outside = config.method.axes.size() > 1 && one_in(30);
    const Wide value = axes_ ? write_axes(payload, (position - cell) / cells, cell, is_outside)
                             : write_counter(payload, position);

    Headers headers;
    if (base_ == 0) {
      headers = {.vlan_tags = pick({0, 1, 2}), .ipv6 = one_in(2), .options = pick({0, 0, 2})};
    }
    if (one_in(40)) return make_malformed(payload, header, headers);
    if (is_outside) {
      ++expected.outside;
    } else {
      sent->add(value, samples, cell);
    }
    if (one_in(3)) return {payload, Framing::udp_payload};
    return {frame(payload, headers) + noise(pick({0, 0, 4, 18}), 1)};
  }

  Sent make_malformed(Bytes payload, std::size_t header, Headers headers) {
    ++expected.malformed;
    const std::size_t fault = below(4);
    if (fault == 0) return {payload, Framing::damaged};
    if (fault == 1) payload.resize(below(header));
    headers.first_fragment = fault == 2;
    Bytes bytes = frame(payload, headers);
    if (fault == 3) bytes.resize(below(bytes.size()));
    return {bytes};
  }

  static constexpr std::uint64_t kPicoseconds = 1'000'000'000'000;

  bool gentle_;  ///< Mostly shuffles and loss, which a speculation can take.
  std::uint32_t base_ = 0;
  Wide modulus_ = 0;
  std::int64_t rows_ = 0;
  std::optional<ReferenceAxes> axes_;
  Wide phase_ = 0;
  std::vector<std::array<std::size_t, 2>> cells_{
      {}};  ///< The index of each on "source" and on "part".
};

class ReorderProperty : public OnEachPath {
 protected:
  /// Returns the sum of the scenarios' counters, to show that they covered what they should.
  ReorderCounters check_scenarios(bool gentle, bool with_axes = false) {
    ReorderCounters sum;
    EXPECT_TRUE(rc::check([&] {
      const Scenario scenario(*rc::gen::resize(100, rc::gen::arbitrary<std::uint64_t>()), gentle,
                              with_axes);
      const StageResult result = scenario.run(GetParam());
      const ReorderCounters& seen = result.counters;
      RC_ASSERT(seen.received == scenario.expected.received);
      RC_ASSERT(seen.outside == scenario.expected.outside);
      RC_ASSERT(seen.malformed >= scenario.expected.malformed);
      RC_ASSERT(seen.overrun == 0U);
      std::uint64_t kept = seen.padded;
      for (const Delivered& batch : result.batches) {
        RC_ASSERT(scenario.sent->explains(batch));
        kept += std::ranges::count(batch.present, 1);
      }
      RC_ASSERT(kept == seen.placed || seen.withheld != 0U);
      RC_ASSERT(result.empty_ids.size() == seen.empty_batches);
      if (GetParam().type == ReorderType::gpu) {
        const StageResult on_cpu = scenario.run(kStagePaths[0]);
        RC_ASSERT(seen == on_cpu.counters);
        RC_ASSERT(result.batches == on_cpu.batches);
      }
      speculated_ += result.speculated_bursts;
      sum.duplicate += seen.duplicate;
      sum.late += seen.late;
      sum.missing += seen.missing;
      sum.malformed += seen.malformed;
      sum.resyncs += seen.resyncs;
      sum.outside += seen.outside;
      sum.padded += seen.padded;
    }));
    return sum;
  }

  std::uint64_t speculated_ = 0;
};

TEST_P(ReorderProperty, PlacesOnlyWhatWasSentThroughDuplicatesStraysAndRestarts) {
  const ReorderCounters sum = check_scenarios(false);
  EXPECT_GT(std::min({sum.duplicate, sum.late, sum.missing, sum.malformed, sum.resyncs}), 0);
}

TEST_P(ReorderProperty, PlacesOnlyWhatWasSentThroughShufflesLossAndWraps) {
  EXPECT_GT(check_scenarios(true).missing, 0);
  EXPECT_EQ(speculated_ > 0, GetParam().packets == MemoryKind::device);
}

TEST_P(ReorderProperty, PlacesOnlyWhatWasSentOverAxesStepsAndOrders) {
  const ReorderCounters sum = check_scenarios(false, true);
  EXPECT_GT(std::min({sum.duplicate, sum.late, sum.missing, sum.outside, sum.padded, sum.resyncs}),
            0);
}

INSTANTIATE_TEST_SUITE_P(Paths, ReorderProperty, testing::ValuesIn(kStagePaths),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace gpuwire::test
