#pragma once

#include <array>
#include <utility>

#include "loan.h"

namespace gpuwire::python {

struct ElementType {
  nb::dlpack::dtype dlpack;
  const char* name;
};

/// Bytes, where there is no sample type.
ElementType element_type(std::optional<SampleType> type = {});

/// One or two dimensions of lent memory, for any library that speaks DLPack.
class Array {
 public:
  struct View {
    const void* data = nullptr;
    MemoryKind memory = MemoryKind::host;
    ElementType type = element_type();
    std::optional<std::size_t> rows{};  ///< Empty for one dimension.
    std::size_t columns = 0;
    std::size_t pitch = columns;  ///< In elements.
  };

  /// `noun` names it in messages.
  Array(std::shared_ptr<Loan> loan, const View& view, const char* noun = "array")
      : loan_(std::move(loan)), view_(view), noun_(noun) {}

  const View& view() const { return view_; }
  /// Raises ValueError after release().
  const std::shared_ptr<Loan>& loan() const;
  void release() { std::exchange(loan_, nullptr); }

 private:
  std::shared_ptr<Loan> loan_;
  View view_;
  const char* noun_;
};

}  // namespace gpuwire::python
