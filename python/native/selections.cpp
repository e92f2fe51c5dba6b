#include "selections.h"

#include <numeric>

namespace gpuwire::python {
namespace {

bool is_sequence(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

[[noreturn]] void refuse_kind_of_index() {
  raise(PyExc_IndexError,
        "an index is an integer, a slice, `...`, None, or a one-dimensional array of integers");
}

/// Empty unless it is one integer.
std::optional<std::int64_t> to_integer(nb::handle item) {
  // A tensor of one element has __index__ too, and still keeps its axis.
  if (!PyLong_CheckExact(item.ptr()) &&
      (PyBool_Check(item.ptr()) || PyIndex_Check(item.ptr()) == 0 ||
       !nb::getattr(item, "ndim", nb::int_(0)).equal(nb::int_(0))))
    return std::nullopt;
  const Py_ssize_t value = PyNumber_AsSsize_t(item.ptr(), PyExc_IndexError);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

Selection take_by_array(const Selection& selection, std::size_t axis, nb::handle item) {
  using IndexArray = nb::ndarray<const std::int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  IndexArray indices;
  if (!nb::try_cast(item, indices, false)) {
    // A tensor of PyTorch or CuPy may be on a GPU.
    const nb::object on_host = nb::hasattr(item, "cpu") ? item.attr("cpu")()
                               : nb::hasattr(item, "get") && nb::hasattr(item, "ndim")
                                   ? item.attr("get")()
                                   : nb::borrow(item);
    const nb::object array = nb::module_::import_("numpy").attr("asarray")(on_host);
    const auto kind = nb::cast<std::string>(array.attr("dtype").attr("kind"));
    if (nb::cast<int>(array.attr("ndim")) != 1 ||
        (kind != "i" && kind != "u" && nb::len(array) != 0))
      refuse_kind_of_index();
    indices = nb::cast<IndexArray>(array.attr("astype")("int64", "order"_a = "C"));
  }
  return selection.take(axis, {indices.data(), indices.size()});
}

Selection apply_index(Selection selection, const nb::tuple& items) {
  const nb::handle ellipsis = Py_Ellipsis;
  std::size_t named = 0;
  std::size_t ellipses = 0;
  for (const nb::handle item : items) {
    ellipses += item.is(ellipsis) ? 1 : 0;
    named += item.is(ellipsis) || item.is_none() ? 0 : 1;
  }
  const std::size_t rank = selection.shape().size();
  if (ellipses > 1) raise(PyExc_IndexError, "an index can have only one `...`");
  if (named > rank)
    raise(PyExc_IndexError, fmt::format("{} indices are too many for {} axes", named, rank));
  std::size_t axis = 0;
  for (const nb::handle item : items) {
    if (item.is(ellipsis)) {
      axis += rank - named;
    } else if (item.is_none()) {
      selection = selection.insert_axis(axis++);
    } else if (PySlice_Check(item.ptr())) {
      const auto [first, stop, step, count] =
          nb::borrow<nb::slice>(item).compute(selection.shape()[axis]);
      selection = selection.slice(axis++, first, static_cast<std::int64_t>(count), step);
    } else if (const auto integer = to_integer(item)) {
      selection = selection.at(axis, *integer);
    } else {
      selection = take_by_array(selection, axis++, item);
    }
  }
  return selection;
}

nb::tuple shape_of(const PySelection& self) {
  nb::list lengths;
  for (const std::int64_t length : self.selection.shape()) lengths.append(length);
  return nb::tuple(lengths);
}

}  // namespace

PySelection PySelection::of(nb::handle object) {
  if (nb::isinstance<PySelection>(object)) return nb::cast<PySelection>(object);
  if (nb::isinstance<PyRegistration>(object))
    return {nb::cast<const PyRegistration&>(object).open()->select(), nb::borrow(object)};
  raise(PyExc_TypeError, fmt::format("expected a Selection or a Registration, not {}",
                                     nb::type_name(object.type()).c_str()));
}

PySelection index_selection(nb::handle self, Typed<IndexTag> index) {
  PySelection chosen = PySelection::of(self);
  try {
    chosen.selection =
        apply_index(std::move(chosen.selection), PyTuple_Check(index.object.ptr())
                                                     ? nb::borrow<nb::tuple>(index.object)
                                                     : nb::make_tuple(index.object));
  } catch (const Error& error) {
    raise(PyExc_IndexError, error.what());
  }
  return chosen;
}

PySelection transpose_selection(nb::handle self, const nb::args& axes) {
  PySelection chosen = PySelection::of(self);
  const std::size_t rank = chosen.selection.shape().size();
  std::vector<std::size_t> order(axes.empty() ? rank : 0);
  std::iota(order.rbegin(), order.rend(), 0);
  for (const nb::handle axis : axes.size() == 1 && is_sequence(axes[0])
                                   ? nb::tuple(axes[0])
                                   : nb::borrow<nb::tuple>(axes)) {
    const auto number = to_integer(axis);
    if (!number) raise(PyExc_TypeError, "an axis is an integer");
    order.push_back(to_index(*number, rank, "axis"));
  }
  try {
    chosen.selection = chosen.selection.transpose(order);
  } catch (const Error& error) {
    raise(PyExc_ValueError, error.what());
  }
  return chosen;
}

void bind_selections(nb::module_& module) {
  nb::class_<PySelection> type(
      module, "Selection", "Some elements of a registered tensor, of this process or of a peer.");
  type.def_prop_ro("shape", shape_of, nb::sig("def shape(self) -> tuple[int, ...]"))
      .def_prop_ro("dtype",
                   [](const PySelection& self) { return to_string(self.selection.dtype()); })
      .def("__repr__", [](const PySelection& self) {
        return nb::str("<gpuwire.Selection {} of {}>")
            .format(shape_of(self), to_string(self.selection.dtype()));
      });
  bind_indexing(type);
}

}  // namespace gpuwire::python
