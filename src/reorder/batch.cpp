#include "gpuwire/batch.h"

#include <utility>

#include "base/host_device.h"
#include "reorder/batch_pool.h"

namespace gpuwire {
namespace {

void require_inside(std::size_t offset, std::size_t length, std::size_t size) {
  if (detail::fits(offset, length, size)) return;
  throw Error(Layer::config, "the copy reaches past the end of the batch",
              "Copy at most size_bytes() of data, or slots() of the mask.");
}

}  // namespace

Batch::Batch(std::shared_ptr<detail::BatchPool> pool, std::uint32_t buffer,
             std::optional<CudaStream> stream) noexcept
    : pool_(std::move(pool)), buffer_(buffer), stream_(stream) {}

Batch& Batch::operator=(Batch&& other) noexcept {
  Batch taken(std::move(other));
  std::swap(pool_, taken.pool_);
  std::swap(buffer_, taken.buffer_);
  std::swap(stream_, taken.stream_);
  return *this;
}

Batch::~Batch() {
  if (pool_) pool_->release(buffer_, stream_);
}

std::int64_t Batch::id() const noexcept {
  return pool_->delivery(buffer_).id;
}

bool Batch::follows_resync() const noexcept {
  return pool_->delivery(buffer_).follows_resync;
}

MemoryKind Batch::memory() const noexcept {
  return pool_->spec().placement.kind;
}

std::optional<SampleType> Batch::sample_type() const noexcept {
  return pool_->spec().sample_type;
}

void* Batch::address() const noexcept {
  return pool_->data(buffer_);
}

std::size_t Batch::slots() const noexcept {
  return pool_->spec().slots;
}

std::size_t Batch::slot_bytes() const noexcept {
  return pool_->slot_bytes();
}

const std::uint8_t* Batch::present() const noexcept {
  return pool_->mask(buffer_);
}

std::size_t Batch::present_count() const noexcept {
  return pool_->delivery(buffer_).count;
}

void Batch::copy_data(std::span<std::byte> to, std::size_t offset) const {
  require_inside(offset, to.size(), size_bytes());
  pool_->copy_to_host(buffer_, to, data() + offset);
}

void Batch::copy_present(std::span<std::uint8_t> to) const {
  require_inside(0, to.size(), slots());
  pool_->copy_to_host(buffer_, std::as_writable_bytes(to), present());
}

}  // namespace gpuwire
