#include "record/sample_file.h"

#include <fmt/core.h>

#include "base/text.h"
#include "config/derived.h"
#include "gpuwire/error.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kPieceBytes = std::size_t{4} << 20;
/// Fixed, so that the final length fits where the first header was.
constexpr std::size_t kNpyHeaderBytes = 128;

std::string_view npy_type(std::optional<SampleType> type) {
  if (type == SampleType::fp16) return "<f2";
  if (type == SampleType::bf16) return "<u2";  // NumPy has no bfloat16.
  if (type == SampleType::fp32) return "<f4";
  if (type == SampleType::fp64) return "<f8";
  return type ? "<i4" : "|u1";
}

}  // namespace

bool SampleFile::is_npy(const std::string& path) {
  return lower_case(path).ends_with(".npy");
}

SampleFile::SampleFile(const std::string& path, std::optional<SampleType> type)
    : type_(type), npy_(is_npy(path)), samples_(path) {
  if (npy_) samples_.write(npy_header());
  if (!samples_.is_regular()) return;
  gaps_.emplace(gaps_path(path));
  gaps_->write("kind,first_slot,slots,first_byte,bytes\n");
}

std::string SampleFile::npy_header() const {
  using namespace std::string_view_literals;
  constexpr std::string_view kPreamble = "\x93NUMPY\x01\x00\x76\x00"sv;  // Version 1.0; 118 follow.
  const std::uint64_t count = bytes() / (type_ ? bits_of(*type_) / 8 : 1);
  std::string header = fmt::format("{}{{'descr': '{}', 'fortran_order': False, 'shape': ({},), }}",
                                   kPreamble, npy_type(type_), count);
  header.resize(kNpyHeaderBytes - 1, ' ');
  return header + '\n';
}

void SampleFile::add_row(std::string_view kind, std::uint64_t first, std::uint64_t count) {
  if (!gaps_) return;
  gaps_->write(fmt::format("{},{},{},{},{}\n", kind, first, count, first * slot_bytes_,
                           count * slot_bytes_));
}

void SampleFile::end_gap(std::string_view kind, std::uint64_t end) {
  if (end > gap_start_) add_row(kind, gap_start_, end - gap_start_);
  gap_start_ = end;
}

void SampleFile::append(const Batch& batch) {
  slot_bytes_ = batch.slot_bytes();
  if (last_id_ && batch.follows_resync()) {
    end_gap("after_last", slots_);
    add_row("resync", slots_, 0);
    before_first_ = true;
  } else if (last_id_) {
    // Unsigned, as the ids of a 64-bit counter may wrap.
    const std::uint64_t skipped =
        static_cast<std::uint64_t>(batch.id()) - static_cast<std::uint64_t>(*last_id_) - 1;
    samples_.write_zeros(skipped * batch.size_bytes());
    slots_ += skipped * batch.slots();
  }
  last_id_ = batch.id();

  present_.assign(batch.slots(), 1);
  if (batch.present_count() < batch.slots()) batch.copy_present(present_);
  for (std::size_t slot = 0; slot < present_.size(); ++slot) {
    if (present_[slot] == 0) continue;
    end_gap(before_first_ ? "before_first" : "missing", slots_ + slot);
    ++gap_start_;
    before_first_ = false;
  }

  if (batch.memory() != MemoryKind::device) {
    samples_.write({batch.data(), batch.size_bytes()});
  } else {
    for (std::size_t offset = 0; offset < batch.size_bytes(); offset += piece_.size()) {
      piece_.resize(std::min(kPieceBytes, batch.size_bytes() - offset));
      batch.copy_data(piece_, offset);
      samples_.write(piece_);
    }
  }
  slots_ += batch.slots();
}

void SampleFile::finish() {
  end_gap("after_last", slots_);
  if (npy_) samples_.overwrite_start(npy_header());
}

void SampleFile::commit() {
  finish();
  samples_.commit();
  if (gaps_) gaps_->commit();
}

std::string SampleFile::keep() {
  // On a full disk the list of gaps cannot be finished, but the samples are still worth having.
  if (!samples_.is_broken() && gaps_ && !gaps_->is_broken()) {
    finish();
    gaps_->keep();
  }
  return samples_.keep();
}

}  // namespace gpuwire::detail
