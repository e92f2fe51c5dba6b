#pragma once

#include "array.h"
#include "reorder/batch_store.h"

namespace gpuwire::python {

class BatchLoan final : public Loan {
 public:
  BatchLoan(Batch taken, HeldBufferCounter& held_buffers)
      : Loan(detail::BatchAccess::traits(taken).gpu),
        batch(std::move(taken)),
        count_(batch.is_empty()
                   ? nullptr
                   : held_buffers.add(detail::BatchAccess::traits(batch).buffers - 1)) {}
  ~BatchLoan() override {
    after_users([&](std::optional<CudaStream> stream) {
      Batch leaving = std::move(batch);
      detail::BatchAccess::set_stream(leaving, stream);
    });
  }

  const detail::GpuEvent* ready() const override { return detail::BatchAccess::ready(batch); }

  Batch batch;

 private:
  std::shared_ptr<const void> count_;
};

}  // namespace gpuwire::python
