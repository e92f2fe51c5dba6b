#include "protocols/vita49/batch_times.h"

#include <algorithm>

#include "protocols/utc.h"

namespace gpuwire::detail {
namespace {

/// More than a window can have open.
constexpr std::size_t kRememberedBatches = 2048;

}  // namespace

Vita49BatchTimes::Vita49BatchTimes(const Vita49Timeline& timeline, std::uint32_t rows)
    : timeline_(timeline), rows_(rows), points_(kRememberedBatches) {}

void Vita49BatchTimes::set_kind(const Vita49Header& header, std::int64_t arrival_ns,
                                std::optional<bool> leap_seconds) {
  header_ = header;
  const std::int64_t ahead = std::int64_t{header.seconds} - arrival_ns / 1'000'000'000;
  const std::int64_t leaps = header.seconds - unix_time_of_utc_count(header.seconds);
  has_leap_seconds_ = leap_seconds.value_or(std::abs(ahead - leaps) <= 3);
}

void Vita49BatchTimes::start(Int128 first_index, std::uint32_t slot_bytes) {
  first_index_ = first_index;
  slot_bytes_ = slot_bytes;
  std::ranges::fill(points_, std::nullopt);
  noted_slot_ = INT64_MIN / 2;
}

void Vita49BatchTimes::note_for_batch(Vita49Timeline::Point point) {
  const Int128 batch = floor_div(first_index_ + point.slot, rows_);
  noted_slot_ = static_cast<std::int64_t>(batch * rows_ - first_index_);
  auto& known = points_[static_cast<std::uint64_t>(batch) % kRememberedBatches];
  if (!known || point.slot < known->slot || known->slot < noted_slot_ ||
      known->slot >= noted_slot_ + rows_)
    known = point;
}

std::optional<std::int64_t> Vita49BatchTimes::utc_ns(Int128 index) const {
  using Seconds = Vita49Header::Seconds;
  const bool has_clock = slot_bytes_ != 0;
  // DIFI gives the third kind of seconds a meaning: POSIX time.
  const Seconds kind = header_.seconds_kind;
  const double units_per_second = header_.fraction_kind == Vita49Header::Fraction::picoseconds
                                      ? Vita49Header::kPicoseconds
                                  : has_clock ? timeline_.clock().units_per_second()
                                              : 0;
  if (kind == Seconds::none || (kind == Seconds::other && !header_.is_difi) ||
      units_per_second == 0)
    return std::nullopt;
  const auto slot = static_cast<std::int64_t>(index - first_index_);
  const auto& known =
      points_[static_cast<std::uint64_t>(floor_div(index, rows_)) % kRememberedBatches];
  const bool is_own = known && known->slot >= slot && known->slot < slot + rows_;
  if (!is_own && !has_clock) return std::nullopt;
  const Vita49Timeline::Point& point = is_own ? *known : timeline_.reference();
  const double bytes = static_cast<double>(point.slot - slot) * slot_bytes_ + point.offset;
  const double units = static_cast<double>(point.stamp.fraction) -
                       (bytes != 0 ? bytes / timeline_.clock().bytes_per_unit() : 0);
  const double within = units * 1e9 / units_per_second;
  if (!(std::abs(within) < 1e18)) return std::nullopt;
  const std::int64_t seconds = kind == Seconds::gps ? unix_time_of_gps(point.stamp.seconds)
                               : kind == Seconds::utc && has_leap_seconds_
                                   ? unix_time_of_utc_count(point.stamp.seconds)
                                   : point.stamp.seconds;
  return seconds * 1'000'000'000 + std::llround(within);
}

}  // namespace gpuwire::detail
