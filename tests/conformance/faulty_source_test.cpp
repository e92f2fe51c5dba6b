// Sources that overflow, retune, restart, lag or lose their clock. Each sample holds its own true
// number, and the one property is that a present sample is in its true place.

#include <cstring>
#include <functional>

#include "support/dice.h"
#include "support/instruments.h"
#include "support/stage_paths.h"

namespace gpuwire::test {
namespace {

constexpr std::int64_t kFirstSecond = 1'800'000'000;

std::uint32_t word_at(const Bytes& bytes, std::size_t index) {
  std::uint32_t word = 0;
  std::memcpy(&word, &bytes[4 * index], 4);
  return word;
}

/// So many words that count up from `first`, by `step`.
Bytes numbered_words(std::uint32_t first, std::size_t count, std::uint32_t step = 1) {
  Bytes bytes(4 * count);
  for (std::size_t i = 0; i < count; ++i, first += step) std::memcpy(&bytes[4 * i], &first, 4);
  return bytes;
}

class FaultySources : public OnEachPath {
 protected:
  static void for_each_seed(const std::function<void(Dice&)>& check) {
    const std::uint64_t count = GetParam().type == ReorderType::cpu ? 120 : 12;
    for (std::uint64_t seed = 0; seed < count && !HasFailure(); ++seed) {
      SCOPED_TRACE(seed);
      Dice dice(seed);
      check(dice);
    }
  }

  /// In the order of their times of arrival.
  static StageResult run(const ReorderConfig& config, std::vector<Sent> sent, Dice& dice) {
    std::ranges::stable_sort(sent, {}, &Sent::arrival_ns);
    std::vector<std::vector<Sent>> pushes(1);
    for (const Sent& packet : sent) {
      if (dice.one_in(20)) pushes.emplace_back();
      pushes.back().push_back(packet);
    }
    std::erase_if(pushes, [](const auto& push) { return push.empty(); });
    StageResult result = run_stage(GetParam(), config, pushes, 600, 1 << 14);
    EXPECT_EQ(result.counters.received, sent.size());
    EXPECT_EQ(result.counters.overrun, 0);
    return result;
  }
};

/// A radio whose samples are 32 bits, each with its time in microseconds.
struct Radio {
  Sent packet(std::uint64_t stamp_error_ps = 0) {
    const std::uint64_t ps = now_us * 1'000'000 + stamp_error_ps;
    Sent sent{vita_packet({.count = count++,
                           .stream_id = id,
                           .seconds = kFirstSecond + ps / 1'000'000'000'000,
                           .fraction = ps % 1'000'000'000'000},
                          numbered_words(now_us, samples, us_per_sample)),
              Framing::udp_payload, static_cast<std::int64_t>(now_us) * 1000};
    now_us += samples * us_per_sample;
    return sent;
  }

  std::uint32_t id = 1;
  std::size_t samples = 0;
  std::uint64_t now_us = 0;
  std::uint64_t count = 0;
  std::uint32_t us_per_sample = 1;
};

/// Returns how many samples are present, after checking the time of each.
std::size_t count_timed_samples(const StageResult& result, std::size_t radios,
                                std::int64_t leeway_us = 0) {
  std::size_t present = 0;
  for (std::size_t i = 0; i < result.batches.size(); ++i) {
    const Delivered& batch = result.batches[i];
    const std::size_t samples = batch.data.size() / 4 / batch.present.size();
    const std::int64_t start_us =
        (result.facts[i].time_ns.value() - kFirstSecond * 1'000'000'000) / 1000;
    const std::int64_t us_per_sample =
        std::llround(1e6 / result.facts[i].segment.sample_rate.value());
    for (std::size_t slot = 0; slot < batch.present.size(); ++slot) {
      for (std::size_t at = 0; batch.present[slot] != 0 && at < samples; ++at, ++present) {
        const auto place = static_cast<std::int64_t>(slot / radios * samples + at);
        if (std::abs(start_us + place * us_per_sample - word_at(batch.data, slot * samples + at)) <=
            leeway_us)
          continue;
        ADD_FAILURE() << "sample " << word_at(batch.data, slot * samples + at) << " is in batch "
                      << i << ", slot " << slot;
        return 0;
      }
    }
  }
  return present;
}

ReorderConfig radio_config() {
  return {.method = {.vita49 = Vita49Method{16}},
          .data_types = DataTypes{SampleType::int32, SampleType::int32, Endianness::host}};
}

TEST_P(FaultySources, RadiosThatOverflowKeepTheirTrueTimes) {
  for_each_seed([](Dice& dice) {
    ReorderConfig config = radio_config();
    if (dice.one_in(2)) config.method.vita49->sample_rate = Ratio{1'000'000};
    if (dice.one_in(2)) config.method.vita49->stream_ids = {1, 2};
    const std::size_t radios = std::max<std::size_t>(config.method.vita49->stream_ids.size(), 1);
    const std::size_t samples = 20 + dice.below(100);
    const std::size_t loss = dice.pick({0, 40});
    const std::size_t disorder = dice.pick({0, 20});
    std::vector<Sent> sent;
    std::size_t upsets = 0;
    for (std::uint32_t id = 1; id <= radios; ++id) {
      Radio radio{id, samples, 995'000 + (id - 1) * dice.below(samples), dice.below(16)};
      while (radio.now_us < 995'000 + 400 * samples) {
        if (radio.count > 40 && dice.one_in(60)) {
          radio.now_us += 3 + dice.below(dice.pick<std::size_t>({30, 20 * samples}));
          ++upsets;
        }
        Sent packet = radio.packet();
        if (dice.one_in(disorder)) packet.arrival_ns += static_cast<std::int64_t>(2500 * samples);
        if (!dice.one_in(loss))
          sent.push_back(packet);
        else
          ++upsets;
      }
    }
    const StageResult result = run(config, sent, dice);
    // A gap costs the two slots that it cuts, and perhaps a packet between two gaps.
    EXPECT_GE(count_timed_samples(result, radios) / samples + 2 * upsets + 4 * radios, sent.size())
        << result.counters;
    EXPECT_EQ(result.counters.resyncs, 0);
  });
}

TEST_P(FaultySources, ARadioWithAJitteryClockStaysContiguous) {
  for_each_seed([](Dice& dice) {
    ReorderConfig config = radio_config();
    config.method.vita49->sample_rate = Ratio{1'000'000};
    const std::size_t jitter_us = dice.pick({1, 8, 40});
    Radio radio{.samples = 100, .now_us = 980'000};
    std::vector<Sent> sent(400);
    for (Sent& packet : sent) packet = radio.packet(dice.below(jitter_us * 1'000'000));
    const StageResult result = run(config, sent, dice);
    EXPECT_EQ(count_timed_samples(result, 1, static_cast<std::int64_t>(jitter_us)), 40000);
    EXPECT_EQ(result.counters.missing + result.counters.resyncs + result.counters.late, 0)
        << result.counters;
  });
}

TEST_P(FaultySources, ARetunedRadioLosesNothingAndSaysItsNewRate) {
  for_each_seed([](Dice& dice) {
    const bool announces = dice.one_in(2);
    Radio radio{.samples = 50, .now_us = dice.below(1'000'000)};
    std::vector<Sent> sent;
    std::size_t samples = 0;
    for (const std::uint32_t us_per_sample : {1, 4, 2}) {
      radio.us_per_sample = us_per_sample;
      // Only a new size shows an unannounced change before its first packet has been placed.
      if (!announces || dice.one_in(2)) radio.samples += 10;
      if (announces) {
        // It says that the samples are real.
        Bytes context = vita_context(1, 1'000'000 / us_per_sample, 32, us_per_sample);
        context[context.size() - 8] = 0x80;
        sent.push_back(
            {context, Framing::udp_payload, static_cast<std::int64_t>(radio.now_us) * 1000});
      }
      for (std::size_t left = 20 + dice.below(100); left > 0; --left, samples += radio.samples)
        sent.push_back(radio.packet());
    }
    const StageResult result = run(radio_config(), sent, dice);
    EXPECT_EQ(count_timed_samples(result, 1), samples) << result.counters;
    EXPECT_EQ(result.counters.resyncs, 2);
    EXPECT_EQ(result.facts.back().segment.number, 2);
    EXPECT_EQ(result.facts.back().segment.frequency, announces ? std::optional(2.0) : std::nullopt);
  });
}

/// A header of two 32-bit fields: the time, and the source or the part of a frame.
ReorderConfig two_axes(const char* name, std::uint32_t count, std::uint32_t rows,
                       std::uint64_t step) {
  return {.payload_byte_offset = 8,
          .method = {.axes = {{.fields = {{{0, 32}}}, .step = {step}, .base = 0, .per_batch = rows},
                              {.name = name, .fields = {{{32, 32}}}, .count = count}}},
          .offset_base = OffsetBase::udp_payload};
}

Sent with_two_fields(std::uint64_t time, std::uint64_t cell, std::uint32_t value,
                     std::int64_t arrival_ns) {
  return {big_endian(time, 4) + big_endian(cell, 4) + numbered_words(value, 2, 0),
          Framing::udp_payload, arrival_ns};
}

TEST_P(FaultySources, AFaultyAntennaIsNamedAndCostsTheOthersNothing) {
  for_each_seed([](Dice& dice) {
    constexpr std::int64_t kTimes = 600;
    constexpr std::int64_t kStep = 64;
    const std::uint32_t antennas = dice.pick({2U, 3U, 8U});
    const std::uint32_t rows = dice.pick({2U, 4U});
    const std::size_t faulty = dice.below(antennas);
    const std::size_t fault = dice.below(4);
    const std::int64_t shift =
        std::array<std::int64_t, 4>{5000 * kStep, -100'200 * kStep, 0, 25}.at(fault);
    const std::int64_t lag_ns = fault == 2 ? 1'500'000'000 : 0;
    const std::int64_t burst = dice.pick({1, 4});
    std::vector<Sent> sent;
    for (std::int64_t n = 0; n < kTimes; ++n) {
      for (std::uint32_t antenna = 0; antenna < antennas; ++antenna) {
        const bool is_bad = antenna == faulty && n >= 200;
        const std::int64_t at_ns =
            n / burst * burst * 10'000'000 + std::int64_t{antenna} * 100'000 + n % burst;
        sent.push_back(with_two_fields((100'000 + n) * kStep + (is_bad ? shift : 0), antenna,
                                       100'000 + n, at_ns + (is_bad ? lag_ns : 0)));
      }
    }
    const StageResult result = run(two_axes("antenna", antennas, rows, kStep), sent, dice);
    SCOPED_TRACE(testing::Message() << "fault " << fault << " of " << antennas << " antennas");
    for (const Delivered& batch : result.batches) {
      for (std::size_t slot = 0; slot < batch.present.size(); ++slot)
        ASSERT_EQ(word_at(batch.data, 2 * slot),
                  batch.present[slot] * (batch.index + slot / antennas));
    }
    for (std::uint32_t antenna = 0; antenna < antennas; ++antenna) {
      if (antenna == faulty) continue;
      EXPECT_EQ(result.sources.at(antenna).filled, kTimes);
      EXPECT_EQ(result.sources.at(antenna).missing, 0);
    }
    EXPECT_THAT(result.warnings, HasSubstr("antenna " + std::to_string(faulty)));
    EXPECT_TRUE(std::ranges::any_of(result.events, [&](const StreamEvent& event) {
      return event.kind == StreamEvent::Kind::source_left_out && event.source == faulty;
    }));
  });
}

TEST_P(FaultySources, NoFrameMixesTwoAcquisitions) {
  for_each_seed([](Dice& dice) {
    const std::uint32_t strips = dice.pick({8U, 32U});
    const std::size_t loss = dice.pick({0, 0, 15});
    std::vector<Sent> sent;
    std::vector<std::uint32_t> exposures;
    std::int64_t now_ns = 0;
    for (std::uint32_t acquisition = 0; acquisition < 4; ++acquisition, now_ns += 3'000'000'000) {
      for (std::uint32_t frame = 1, frames = dice.pick({1U, 2U, 9U, 80U}); frame <= frames;
           ++frame, now_ns += 5'000'000) {
        exposures.push_back(1000 * acquisition + frame);
        for (std::uint32_t strip = 0; strip < strips; ++strip) {
          if (!dice.one_in(loss))
            sent.push_back(with_two_fields(frame, strip, exposures.back(), now_ns + strip));
        }
      }
    }
    const StageResult result = run(two_axes("strip", strips, 1, 1), sent, dice);
    ASSERT_EQ(result.batches.size(), exposures.size()) << result.counters;
    for (std::size_t i = 0; i < exposures.size(); ++i) {
      for (std::size_t strip = 0; strip < strips; ++strip)
        ASSERT_EQ(word_at(result.batches[i].data, 2 * strip),
                  result.batches[i].present[strip] * exposures[i]);
    }
    EXPECT_EQ(result.counters.placed, sent.size());
  });
}

TEST_P(FaultySources, PiecesOfAnyLengthMakeFramesThroughAWrap) {
  for_each_seed([](Dice& dice) {
    const auto slot_bytes = static_cast<std::uint32_t>(4 * (1 + dice.below(200)));
    const ReorderConfig config{
        .payload_byte_offset = 2,
        .method = {.byte_offset = ByteOffsetMethod{{{{0, 16}}}, 4 * slot_bytes, slot_bytes}},
        .offset_base = OffsetBase::udp_payload};
    const std::size_t batches = 30 + 20000 / slot_bytes % 400;
    const Bytes run_of_bytes = numbered_words(1, batches * slot_bytes);
    std::vector<Sent> sent;
    for (std::size_t at = 0; at < run_of_bytes.size();) {
      const Bytes piece = slice(run_of_bytes, at, 1 + dice.below(2 * slot_bytes));
      sent.push_back(
          {big_endian(at, 2) + piece, Framing::udp_payload,
           static_cast<std::int64_t>(at + (at != 0 && dice.one_in(9) ? slot_bytes : 0))});
      at += piece.size();
    }
    const StageResult result = run(config, sent, dice);
    EXPECT_TRUE(result.samples() == run_of_bytes) << result.counters;
    EXPECT_EQ(
        result.counters,
        (ReorderCounters{.received = sent.size(), .placed = sent.size(), .batches = batches}));
  });
}

INSTANTIATE_TEST_SUITE_P(Paths, FaultySources, testing::ValuesIn(kStagePaths),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace gpuwire::test
