#pragma once

#include "transfer.h"

namespace gpuwire::python {

struct PySelection {
  /// All of a Registration, or a Selection itself. Raises TypeError for anything else.
  static PySelection of(nb::handle object);

  Selection selection;
  nb::object registration;  ///< Kept alive. Null if it is a peer's.
};

struct IndexTag {
  static constexpr auto kName = nb::detail::const_name("typing.Any");
};

/// NumPy's basic indexing, and one array of integers, which keeps its axis's place.
PySelection index_selection(nb::handle self, Typed<IndexTag> index);
PySelection transpose_selection(nb::handle self, const nb::args& axes);

/// Gives a class the methods that make selections of it.
template <class Class>
void bind_indexing(Class& type) {
  type.def("__getitem__", index_selection, "index"_a,
           "Choose elements as NumPy does, with at most one array of integers. It moves nothing.")
      .def("transpose", transpose_selection,
           nb::sig("def transpose(self, *axes: int | collections.abc.Sequence[int]) -> Selection"),
           "Put the axes in that order, as NumPy does; by default, in reverse.");
}

}  // namespace gpuwire::python
