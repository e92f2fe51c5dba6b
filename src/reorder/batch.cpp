#include "gpuwire/batch.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/host_device.h"
#include "config/names.h"
#include "gpuwire/error.h"
#include "reorder/batch_store.h"

namespace gpuwire {
namespace {

void require_inside(std::size_t offset, std::size_t length, std::size_t size) {
  if (detail::fits(offset, length, size)) return;
  throw Error(Layer::config, "the copy reaches past the end of the batch",
              "Copy at most size_bytes() of data, or slots() of the mask.");
}

/// Empty if it is none of them.
std::optional<SampleType> sample_type_of(const detail::ElementType& type) {
  using Kind = detail::ElementType::Kind;
  const auto bits = static_cast<std::uint32_t>(8 * type.bytes);
  if (type.kind == Kind::signed_integer)
    return integer_type(bits, detail::SampleKind::signed_integer);
  if (type.kind == Kind::unsigned_integer)
    return integer_type(bits, detail::SampleKind::unsigned_integer);
  if (type.kind == Kind::floating && bits != 16)
    return bits == 32   ? SampleType::fp32
           : bits == 64 ? SampleType::fp64
                        : std::optional<SampleType>();
  const auto is_named = [&](const char* part) {
    return type.signature.find(part) != std::string_view::npos;
  };
  if (bits != 16) return std::nullopt;
  if (is_named("bfloat") || is_named("BFloat") || is_named("bf16")) return SampleType::bf16;
  return SampleType::fp16;
}

}  // namespace

Batch::Batch(std::shared_ptr<detail::BatchStore> store, std::uint32_t buffer,
             const detail::BatchHeader& header, std::shared_ptr<const detail::BatchLayout> layout,
             std::optional<CudaStream> stream) noexcept
    : store_(std::move(store)),
      buffer_(buffer),
      header_(header),
      layout_(std::move(layout)),
      stream_(stream) {}

Batch& Batch::operator=(Batch&& other) noexcept {
  Batch taken(std::move(other));
  std::swap(store_, taken.store_);
  std::swap(buffer_, taken.buffer_);
  std::swap(header_, taken.header_);
  std::swap(layout_, taken.layout_);
  std::swap(stream_, taken.stream_);
  return *this;
}

Batch::~Batch() {
  if (store_) store_->release(buffer_, stream_);
}

std::int64_t Batch::id() const noexcept {
  return header_.id;
}

std::int64_t Batch::index() const noexcept {
  return header_.index;
}

std::optional<std::chrono::sys_time<std::chrono::nanoseconds>> Batch::time() const noexcept {
  const std::optional<std::int64_t> ns = header_.utc_ns;
  if (!ns) return std::nullopt;
  return std::chrono::sys_time<std::chrono::nanoseconds>(std::chrono::nanoseconds(*ns));
}

Timestamp Batch::arrival() const noexcept {
  return {header_.arrival_ns, store_->traits().time_source};
}

std::optional<std::size_t> Batch::uncertain_slot() const noexcept {
  return header_.uncertain_slot;
}

bool Batch::follows_resync() const noexcept {
  return header_.follows_resync;
}

MemoryKind Batch::memory() const noexcept {
  return store_->traits().kind;
}

std::optional<SampleType> Batch::sample_type() const noexcept {
  const std::optional<DataTypes>& types = layout_->format.types;
  return types ? std::optional(types->output_type) : std::nullopt;
}

bool Batch::is_complex() const noexcept {
  return layout_->format.types && layout_->format.types->complex;
}

std::span<const std::size_t> Batch::shape() const noexcept {
  return layout_->shape;
}

std::span<const std::size_t> Batch::mask_shape() const noexcept {
  return layout_->mask_shape;
}

void Batch::check_view(const detail::ElementType& type) const {
  if (store_->contents(buffer_).is_for_gpu && !store_->traits().gpu) {
    throw Error(
        Layer::config,
        "the batch was taken for a CUDA stream, and is in host memory that no GPU can read",
        "Set the stage's reorder_type to gpu, or its region's kind to device or host_pinned.");
  }
  const SampleType own = sample_type().value_or(SampleType::uint8);
  if (type.kind == detail::ElementType::Kind::byte ||
      (sample_type_of(type) == own && type.values <= 2 &&
       size_bytes() % (type.bytes * type.values) == 0))
    return;
  const std::optional<SampleType> asked = sample_type_of(type);
  throw Error(Layer::config,
              fmt::format("the batch holds {}, and was viewed as {}{}",
                          sample_type() ? detail::name_of(own) : "bytes as they came",
                          type.values == 1 ? "" : fmt::format("groups of {} ", type.values),
                          asked ? detail::name_of(*asked) : "another type"),
              "View it as its own type or a pair of that, or set the stage's data_types.");
}

std::size_t Batch::size_bytes() const noexcept {
  return layout_->extents.batch_bytes;
}

std::span<const std::byte> Batch::headers() const noexcept {
  return {store_->contents(buffer_).headers, slots() * layout_->format.kept_header_bytes};
}

void* Batch::address() const noexcept {
  return store_->contents(buffer_).data;
}

void* Batch::overlapped_address() const noexcept {
  return store_->contents(buffer_).overlapped;
}

std::span<const std::size_t> Batch::overlapped_shape() const noexcept {
  return layout_->overlapped_shape;
}

std::size_t Batch::slots() const noexcept {
  return layout_->format.grid.slots();
}

std::size_t Batch::slot_bytes() const noexcept {
  return layout_->slot_bytes;
}

const std::uint8_t* Batch::present() const noexcept {
  return store_->contents(buffer_).mask;
}

std::size_t Batch::present_count() const noexcept {
  return store_->contents(buffer_).filled - short_slots().size();
}

std::span<const ShortSlot> Batch::short_slots() const noexcept {
  return store_->contents(buffer_).notes->short_slots;
}

bool Batch::is_idle(std::size_t slot) const noexcept {
  return header_.is_idle ||
         std::ranges::binary_search(store_->contents(buffer_).notes->idle_slots, slot);
}

bool Batch::is_empty() const noexcept {
  return store_->contents(buffer_).is_empty;
}

void Batch::copy_data(std::span<std::byte> to, std::size_t offset) const {
  require_inside(offset, to.size(), size_bytes());
  store_->copy_to_host(buffer_, to, data() + offset);
}

void Batch::copy_present(std::span<std::uint8_t> to) const {
  require_inside(0, to.size(), slots());
  store_->copy_to_host(buffer_, std::as_writable_bytes(to), present());
}

}  // namespace gpuwire
