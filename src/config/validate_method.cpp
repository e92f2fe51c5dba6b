// The rules for a stage's method.

#include <fmt/core.h>

#include <bit>
#include <cmath>

#include "config/names.h"
#include "config/validate.h"
#include "gpuwire/decoder.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint64_t kMaxSlots = 1 << 24;
constexpr std::uint64_t kMaxSlotsInPieces = 1 << 17;
constexpr std::uint64_t kMaxSlotBytes = 1 << 26;
constexpr std::uint64_t kMaxFrameBytes = 1 << 30;
constexpr std::uint64_t kMaxGap = std::uint64_t{1} << 32;

/// Checks one method, and remembers whether all was well.
class MethodChecker {
 public:
  MethodChecker(const ReorderMethod& method, Problems& problems)
      : method_(method), kind_(kind_of(method)), problems_(problems) {}

  bool check(const std::string& parent) {
    const int chosen = (method_.vita49 ? 1 : 0) + (method_.vdif ? 1 : 0) + (method_.spead ? 1 : 0) +
                       (method_.rtp ? 1 : 0) + (method_.rfc4175 ? 1 : 0) + (method_.gvsp ? 1 : 0) +
                       (method_.byte_offset ? 1 : 0) + (method_.oran ? 1 : 0) +
                       (method_.decoder || !method_.axes.empty() ? 1 : 0);
    if (chosen > 1) refuse(parent, "has more than one method", "Keep one.");
    if (problems_.is_unsound(parent)) return false;
    if (kind_ == MethodKind::counter) {
      check_counter(parent);
      return sound_;
    }
    const std::string path =
        child_path(parent, kind_ == MethodKind::decoder ? "axes" : name_of(kind_));
    if (kind_ == MethodKind::axes || kind_ == MethodKind::decoder) check_axes(path);
    if (kind_ == MethodKind::decoder) {
      range(method_.decoder->header_bytes(), 0, kMaxPacketSize, parent + ".decoder.header_bytes");
      range(method_.decoder->slot_bytes(), 0, kMaxSlotBytes, parent + ".decoder.slot_bytes");
    }
    check_protocol(path);
    const std::uint64_t most = fills_slots_in_pieces(method_) ? kMaxSlotsInPieces : kMaxSlots;
    if (sound_ && slots_per_batch(method_) > most) {
      refuse(path, fmt::format("gives a batch more than {} slots", most),
             "Put fewer time indices in a batch, or shorten another axis.");
    }
    return sound_;
  }

 private:
  void refuse(const std::string& path, std::string_view problem, std::string_view fix) {
    problems_.error(path, problem, fix);
    sound_ = false;
  }
  bool range(std::uint64_t value, std::uint64_t least, std::uint64_t most,
             const std::string& path) {
    const bool holds = check_range(value, least, most, path, problems_);
    sound_ &= holds;
    return holds;
  }
  void forbid(bool present, const std::string& path, std::string_view reason) {
    if (present) refuse(path, reason, "Remove it.");
  }

  bool check_field(const BitField& field, const std::string& path) {
    range(field.bit_offset, 0, kMaxPacketSize * 8 - 64, path + ".bit_offset");
    if (!range(field.bit_width, 1, 64, path + ".bit_width")) return false;
    const std::uint64_t most =
        field.bit_width == 64 ? UINT64_MAX : std::uint64_t{1} << field.bit_width;
    return range(field.modulus.value_or(2), 2, most, path + ".modulus");
  }

  void check_ratio(const Ratio& ratio, int numerator_bits, const std::string& path) {
    if (ratio.numerator != 0 && ratio.denominator != 0 && ratio.denominator >> 32 == 0 &&
        (numerator_bits == 64 || ratio.numerator >> numerator_bits == 0))
      return;
    refuse(path, "is out of range",
           fmt::format(
               "Give a fraction above 0, with a numerator below 2^{} and a denominator below 2^32.",
               numerator_bits));
  }

  void check_ids(const std::vector<std::uint64_t>& ids, std::uint64_t most,
                 const std::string& path) {
    std::set<std::uint64_t> seen;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const std::string at = item_path("", path, i);
      if (range(ids[i], 0, most, at) && !seen.insert(ids[i]).second)
        refuse(at, fmt::format("lists {} twice", ids[i]), "Keep one.");
    }
  }

  void check_counter(const std::string& parent) {
    const std::string path =
        parent + (method_.batch_number ? ".seq_batch_number" : ".seq_packets_per_batch");
    check_field(method_.sequence_number, path + ".sequence_number");
    if (!method_.batch_number) {
      range(method_.packets_per_batch, 1, kMaxSlots, path + ".packets_per_batch");
      return;
    }
    if (!check_field(*method_.batch_number, path + ".batch_number") || !sound_) return;
    const std::uint64_t slots = slots_per_batch(method_);
    if (slots != 0 && slots <= kMaxSlots &&
        slots * (highest_value(*method_.batch_number) + 1) - 1 ==
            highest_value(method_.sequence_number))
      return;
    refuse(path + ".batch_number.bit_width",
           fmt::format("the sequence numbers must divide into batches of 1 to {}", kMaxSlots),
           "Make it narrower than sequence_number, by at most 24 bits.");
  }

  void check_axes(const std::string& path) {
    const std::vector<AxisConfig>& axes = listed_axes(method_);
    if (axes.empty() || axes.size() > kMaxAxes)
      return refuse(path, fmt::format("has {} axes", axes.size()),
                    fmt::format("Give 1 to {}, time first.", kMaxAxes));
    check_unique(axes, &AxisConfig::name, path, "name", problems_);
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const std::string at = item_path("", path, i);
      const std::optional<long double> highest = check_source(axes[i], at);
      check_ratio(axes[i].step, 64, at + ".step");
      if (axes[i].base >= AxisValue{1} << 90)
        refuse(at + ".base", "is out of range", "Give a number below 2^90.");
      if (i == 0) check_time_axis(axes[i], at);
      if (i != 0) check_other_axis(axes[i], highest.value_or(HUGE_VALL), at);
    }
  }

  /// Returns the highest value that its fields can have, if it has any.
  std::optional<long double> check_source(const AxisConfig& axis, const std::string& path) {
    forbid(axis.item && kind_ != MethodKind::spead, path + ".item", "is for spead");
    if (kind_ == MethodKind::spead) {
      if (!axis.fields.empty())
        refuse(path + ".fields", "is not for spead", "Name the item's id with item.");
      if (!axis.item)
        refuse(path + ".item", "is missing",
               "Give the id of an immediate item, or 1 for the heap count.");
      if (axis.item && *axis.item != 1 && *axis.item < 7)
        refuse(path + ".item", "is one of SPEAD's own",
               "Give the id of an immediate item, or 1 for the heap count.");
    }
    forbid(kind_ == MethodKind::decoder && !axis.fields.empty(), path + ".fields",
           "is not used with a decoder");
    if (kind_ != MethodKind::axes) return std::nullopt;
    return check_fields(axis.fields, path);
  }

  std::optional<long double> check_fields(const std::vector<AxisField>& fields,
                                          const std::string& path) {
    if (fields.empty() || fields.size() > kMaxAxisFields) {
      refuse(
          path + ".fields", fields.empty() ? "is missing" : "has too many",
          fmt::format("Give 1 to {}, like [{{bit_offset: 32, bit_width: 16}}].", kMaxAxisFields));
      return std::nullopt;
    }
    long double highest = 0;
    for (std::size_t i = 0; const AxisField& part : fields) {
      const std::string at = item_path(path, "fields", i++);
      if (!check_field(part.field, at) ||
          !range(part.times, 1, std::uint64_t{1} << 59, at + ".times"))
        return std::nullopt;
      highest += static_cast<long double>(highest_value(part.field)) *
                 static_cast<long double>(part.times);
    }
    return highest;
  }

  void check_time_axis(const AxisConfig& axis, const std::string& path) {
    if (axis.per_batch == 0)
      refuse(path + ".per_batch", "is missing, or 0", "Give the time indices in a batch.");
    range(axis.per_batch, 1, kMaxSlots, path + ".per_batch");
    range(axis.max_gap, 1, kMaxGap, path + ".max_gap");
    forbid(axis.count != 0, path + ".count",
           "is not for the first axis, which is time and has no end");
    forbid(!axis.values.empty(), path + ".values",
           "is not for the first axis, which is time and has no end");
    if (axis.rate) check_ratio(*axis.rate, 64, path + ".rate");
    if (axis.epoch_ns && !axis.rate)
      refuse(path + ".rate", "is missing, and epoch needs it", "Give the units in a second.");
    if (axis.step.numerator < axis.step.denominator)
      refuse(path + ".step", "is less than 1", "Multiply the fields by their times instead.");
    if (!sound_ || (!axis.modulus && axis.fields.size() != 1)) return;
    const AxisValue modulus = modulus_of(axis);
    if (modulus > AxisValue{1} << 90 ||
        modulus * axis.step.denominator < 2 * AxisValue{axis.step.numerator}) {
      refuse(path + (axis.modulus ? ".modulus" : ".step"),
             "the value must wrap after two steps or more, and at 2^90 or less",
             "Check step, modulus and the fields' widths.");
    }
  }

  void check_other_axis(const AxisConfig& axis, long double highest, const std::string& path) {
    const char* const reason = "is for the first axis, which is time";
    forbid(axis.per_batch != 0, path + ".per_batch", reason);
    forbid(axis.modulus.has_value(), path + ".modulus", reason);
    forbid(axis.rate.has_value(), path + ".rate", reason);
    forbid(axis.epoch_ns.has_value(), path + ".epoch", reason);
    forbid(axis.max_gap != AxisConfig{}.max_gap, path + ".max_gap", reason);
    if (!axis.values.empty()) {
      forbid(axis.count != 0, path + ".count", "cannot stand beside values");
      forbid(axis.base.has_value(), path + ".base", "cannot stand beside values");
      forbid(axis.step.numerator != axis.step.denominator, path + ".step",
             "cannot stand beside values");
      return check_ids(axis.values,
                       static_cast<std::uint64_t>(std::min<long double>(highest, UINT64_MAX)),
                       path + ".values");
    }
    if (axis.count == 0)
      return refuse(path + ".count", "is missing, or 0",
                    "Give the axis's length, or list its values.");
    if (sound_ &&
        static_cast<long double>(axis.base.value_or(0)) + (axis.count - 1) * to_double(axis.step) >
            highest)
      refuse(path + ".count", "goes past the highest value that the fields can hold",
             "Check count, base, step and the fields' widths.");
  }

  void check_protocol(const std::string& path) {
    if (const auto& vita49 = method_.vita49) {
      range(vita49->packets_per_batch, 1, kMaxSlots, path + ".packets_per_batch");
      check_ids(vita49->stream_ids, UINT32_MAX, path + ".stream_ids");
      if (vita49->sample_rate) check_ratio(*vita49->sample_rate, 44, path + ".sample_rate");
    } else if (const auto& vdif = method_.vdif) {
      range(vdif->frames_per_batch, 1, kMaxSlots, path + ".frames_per_batch");
      range(vdif->frames_per_second, 1, 1 << 24, path + ".frames_per_second");
      check_ids(vdif->threads, 1023, path + ".threads");
    } else if (method_.spead) {
      range(method_.spead->heap_bytes, 1, kMaxSlotBytes, path + ".heap_bytes");
      check_axes(path + ".axes");
    } else if (method_.rtp) {
      range(method_.rtp->packets_per_batch, 1, kMaxSlots, path + ".packets_per_batch");
    } else if (const auto& video = method_.rfc4175) {
      range(video->width, 1, 32767, path + ".width");
      range(video->height, 1, 32767, path + ".height");
      range(video->line_bytes, 1, 1 << 20, path + ".line_bytes");
      if (video->frame_rate) check_ratio(*video->frame_rate, 32, path + ".frame_rate");
      if (sound_ && video->frame_rate &&
          (to_double(*video->frame_rate) > 90000 || to_double(*video->frame_rate) < 0.001))
        refuse(path + ".frame_rate", "is out of range", "Give 0.001 to 90000 frames a second.");
    } else if (const auto& run = method_.byte_offset) {
      if (check_fields(run->fields, path) >= 0x1p90L)
        refuse(path + ".fields", "can add up to 2^90 or more", "Lower their times.");
      range(run->batch_bytes, 1, run->slot_bytes ? kMaxFrameBytes : kMaxSlotBytes,
            path + ".batch_bytes");
      if (run->slot_bytes && range(*run->slot_bytes, 1, kMaxSlotBytes, path + ".slot_bytes") &&
          run->batch_bytes % *run->slot_bytes != 0)
        refuse(path + ".slot_bytes", "does not divide batch_bytes",
               "Give the bytes of a part of a batch, such as a chirp.");
    } else if (const auto& oran = method_.oran) {
      check_ids(oran->eaxc_ids, UINT16_MAX, path + ".eaxc_ids");
      range(oran->resource_blocks, 1, 1024, path + ".resource_blocks");
      range(oran->symbols_per_batch, 1, 4096, path + ".symbols_per_batch");
      const std::uint32_t spacing = oran->subcarrier_spacing;
      if (spacing % 15 != 0 || !std::has_single_bit(spacing / 15) || spacing > 960)
        refuse(path + ".subcarrier_spacing", "is none of 5G's",
               "Give it in kHz: 15, 30, 60, 120, 240, 480 or 960.");
    } else if (const auto& camera = method_.gvsp) {
      range(camera->frame_bytes, 1, kMaxFrameBytes, path + ".frame_bytes");
      if (camera->height) range(*camera->height, 1, kMaxFrameBytes, path + ".height");
    }
  }

  const ReorderMethod& method_;
  const MethodKind kind_;
  Problems& problems_;
  bool sound_ = true;
};

}  // namespace

bool check_method(const ReorderMethod& method, const std::string& path, Problems& problems) {
  return MethodChecker(method, problems).check(path);
}

}  // namespace gpuwire::detail
