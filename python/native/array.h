#pragma once

#include <span>
#include <utility>
#include <vector>

#include "loan.h"

namespace gpuwire::python {

struct ElementType {
  nb::dlpack::dtype dlpack;
  const char* name;
};

/// Bytes, where there is no sample type.
ElementType element_type(std::optional<SampleType> type = {});
/// Of a pair of those. Empty where DLPack has none.
std::optional<ElementType> complex_type(SampleType type);

/// A view of gpuwire's memory, for any library that supports DLPack.
class Array {
 public:
  struct View {
    const void* data = nullptr;
    MemoryKind memory = MemoryKind::host;
    ElementType type = element_type();
    std::optional<std::size_t> rows{};  ///< Empty for one dimension.
    std::size_t columns = 0;
    std::size_t pitch = columns;       ///< In elements.
    std::vector<std::size_t> shape{};  ///< If not empty, `columns` is the product of these.
    bool is_read_only = false;

    static View dense(const void* data, MemoryKind memory, ElementType type,
                      std::span<const std::size_t> shape);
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
