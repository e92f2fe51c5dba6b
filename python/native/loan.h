#pragma once

#include <functional>
#include <memory>

#include "arguments.h"
#include "memory/gpu.h"

namespace gpuwire::python {

/// Memory that Python objects and tensors share, and the CUDA streams that have used it. It goes
/// back when the last of them lets go. The GIL guards it.
class Loan {
 public:
  explicit Loan(std::optional<int> gpu) : gpu_(gpu) {}
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  virtual ~Loan() = default;

  /// The GPU that can use it.
  std::optional<int> gpu() const { return gpu_; }
  /// What ends its production on the GPU, if that may still be going on.
  virtual const detail::GpuEvent* ready() const { return nullptr; }

  /// Orders the stream after its production, and its reuse after the stream.
  void use_on(const UserStream& stream);
  /// Returns once the host sees it as produced, and with `and_users` as those streams left it.
  void wait_on_host(bool and_users) const;
  /// Calls `next` with a stream that follows all that have used it, or with none if none has.
  void after_users(const std::function<void(std::optional<CudaStream>)>& next) const noexcept;

 private:
  std::optional<int> gpu_;
  std::vector<UserStream> users_;
};

/// Counts the buffers of a queue or stage that Python holds, to explain why no more come.
class HeldBufferCounter {
 public:
  /// The count falls again when the result goes. With `most` held, the source is starved.
  std::shared_ptr<const void> add(std::size_t most) {
    most_ = most;
    return token_;
  }
  /// Warns, once, if the source has been starved since `start` for too long.
  void check(TimePoint start, const std::string& source, const char* things);

 private:
  std::shared_ptr<const void> token_ = std::make_shared<char>();
  std::size_t most_ = SIZE_MAX;
  bool warned_ = false;
};

}  // namespace gpuwire::python
