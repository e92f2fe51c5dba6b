#include "traffic/verifier.h"

#include <fmt/core.h>

#include <algorithm>

#include "gpuwire/error.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kCheckedAtOnce = std::size_t{4} << 20;
constexpr std::size_t kPlainBytes = std::size_t{256} << 10;

[[noreturn]] void reject(const ReorderConfig& stage, const Batch& batch, std::string_view fault) {
  throw Error(Layer::measurement,
              fmt::format("reorder '{}': batch {} {}", stage.name, batch.id(), fault),
              "Make sure that nothing else sends to this flow. If nothing does, report a bug.");
}

}  // namespace

void convert_plainly(const Conversion& conversion, std::span<const std::byte> samples,
                     std::span<std::byte> slot) {
  const std::uint32_t count = conversion.samples_in(static_cast<std::uint32_t>(samples.size()));
  for (std::uint32_t i = 0; std::size_t{i} * conversion.output_bytes < slot.size(); ++i) {
    const std::uint64_t bits =
        i < count ? conversion.encode(conversion.load(samples.data(), i)) : 0;
    std::memcpy(&slot[std::size_t{i} * conversion.output_bytes], &bits, conversion.output_bytes);
  }
}

Verifier::Verifier(const Traffic& traffic, std::uint64_t at_least, double share)
    : traffic_(traffic),
      conversion_(make_conversion(traffic.stage()->data_types)),
      at_least_(at_least),
      share_(share),
      start_(Clock::now()) {
  converter_.set(conversion_);
}

void Verifier::offer(const Batch& batch) {
  // After a resync, a batch's id no longer tells its counters.
  lost_track_ = lost_track_ || batch.follows_resync();
  const TimePoint now = Clock::now();
  if (lost_track_ || (verified_ >= at_least_ && spent_ > (now - start_) * share_)) return;
  check(batch);
  if (++verified_ > at_least_) spent_ += Clock::now() - now;
}

void Verifier::check(const Batch& batch) {
  present_.resize(batch.slots());
  batch.copy_present(present_);
  const auto marked = static_cast<std::size_t>(std::count(present_.begin(), present_.end(), 1));
  if (marked != batch.present_count()) {
    reject(*traffic_.stage(), batch,
           fmt::format("has {} packets, and its mask marks {}", batch.present_count(), marked));
  }

  const std::size_t size = batch.slot_bytes();
  const std::size_t slots_per_piece = std::max<std::size_t>(1, kCheckedAtOnce / size);
  for (std::size_t first = 0; first < batch.slots(); first += slots_per_piece) {
    const std::size_t count = std::min(slots_per_piece, batch.slots() - first);
    std::span<const std::byte> piece(batch.data() + first * size, count * size);
    if (batch.memory() == MemoryKind::device) {
      piece_.resize(piece.size());
      batch.copy_data(piece_, first * size);
      piece = piece_;
    }
    for (std::size_t i = 0; i < count; ++i) {
      const std::span<const std::byte> actual = piece.subspan(i * size, size);
      predict(batch, first + i, actual);
      if (std::memcmp(actual.data(), expected_.data(), size) == 0) continue;
      const auto wrong = std::mismatch(actual.begin(), actual.end(), expected_.begin()).first;
      reject(*traffic_.stage(), batch,
             fmt::format("differs from what was sent, at byte {} of slot {}",
                         wrong - actual.begin(), first + i));
    }
  }
}

void Verifier::predict(const Batch& batch, std::size_t slot, std::span<const std::byte> actual) {
  expected_.resize(actual.size());
  if (present_[slot] == 0) {
    std::fill(expected_.begin(), expected_.end(), std::byte{0});
    return;
  }
  __extension__ using Wide = __int128;
  const Wide modulus = Wide{traffic_.layout().max_raw} + 1;
  const Wide position = Wide{batch.id()} * traffic_.layout().slots + slot;
  const std::span<const std::byte> samples = traffic_.samples(
      static_cast<std::uint64_t>((position % modulus + modulus) % modulus), packet_);
  const std::uint32_t count = conversion_.samples_in(static_cast<std::uint32_t>(samples.size()));
  // The first packets get a slow check that shares no vector code with the stage.
  if (checked_plainly_ < kPlainBytes ||
      std::size_t{count} * conversion_.output_bytes != actual.size()) {
    checked_plainly_ += samples.size();
    convert_plainly(conversion_, samples, expected_);
  } else {
    converter_.move(samples.data(), count, expected_.data(), false);
  }

  if (const auto loose = traffic_.loose_bytes()) {
    const auto offset_of = [&](std::int64_t bit) {
      const std::int64_t sample = std::max<std::int64_t>(bit, 0) / conversion_.input_bits;
      return std::min(sample * conversion_.output_bytes, std::ssize(actual));
    };
    const std::int64_t begin = offset_of(*loose * 8);
    const std::int64_t end = offset_of(*loose * 8 + 31 + conversion_.input_bits);
    std::copy(actual.begin() + begin, actual.begin() + end, expected_.begin() + begin);
  }
}

}  // namespace gpuwire::detail
