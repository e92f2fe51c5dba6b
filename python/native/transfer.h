#pragma once

#include "array.h"
#include "base/fork.h"
#include "gpuwire/transfer.h"

namespace gpuwire::python {

/// Registered memory, with the array that it belongs to if it is not the engine's.
class RegisteredLoan final : public Loan {
 public:
  RegisteredLoan(std::shared_ptr<Registration> made, std::optional<int> gpu,
                 std::shared_ptr<const void> source = {})
      : Loan(gpu), registration(std::move(made)), source_(std::move(source)) {}
  ~RegisteredLoan() override;

  std::shared_ptr<Registration> registration;

 private:
  std::shared_ptr<const void> source_;
};

class PyRegistration : public Array {
 public:
  explicit PyRegistration(const std::shared_ptr<RegisteredLoan>& loan);

  /// Keeps the memory too. Raises ValueError once it is closed.
  std::shared_ptr<Registration> open() const;
  /// Its GPU, if it is in device memory.
  std::optional<int> device() const;
  bool close();
  void end() { close(); }

 private:
  bool closed_ = false;
  std::weak_ptr<Registration> closing_;  ///< It lives on while a frozen peer can reach it.
};

struct PySession {
  Session session;
  std::optional<int> gpu;  ///< If the local registration is in device memory.
};

struct PyEngine {
  std::shared_ptr<TransferEngine> open() const;
  void close();

  std::shared_ptr<TransferEngine> engine;
  detail::ProcessStamp stamp{};
  std::optional<int> event_file{};  ///< Once a task has awaited a notification.
};

}  // namespace gpuwire::python
