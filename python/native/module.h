#pragma once

// What every part of the module includes, so that each sees the same conversions.

#include <fmt/core.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/clock.h"

namespace gpuwire::python {

namespace nb = nanobind;
using nb::literals::operator""_a;
using namespace std::chrono_literals;
using detail::Clock;
using detail::Duration;
using detail::TimePoint;

/// Any object, which the stubs describe as `Tag::kName`. Its user checks it, with a better message
/// than a failed overload gives.
template <class Tag>
struct Typed {
  nb::handle object;
};

void translate_errors();
void bind_array(nb::module_& module);
void bind_background(nb::module_& module);
void bind_batches(nb::module_& module);
void bind_receiving(nb::module_& module);
void bind_recorder(nb::module_& module);
void bind_sender(nb::module_& module);
void bind_sending(nb::module_& module);
void bind_stream(nb::module_& module);
void bind_requests(nb::module_& module);
void bind_selections(nb::module_& module);
void bind_transfer(nb::module_& module);
void bind_blocks(nb::module_& module);
void bind_bench(nb::module_& module);

/// Makes a class of requests awaitable. It has `poll` and `_event_fd`.
template <class Class>
void bind_await(Class& type) {
  type.def(
      "__await__",
      [](nb::handle self) {
        return nb::module_::import_("gpuwire._async")
            .attr("wait_for_request")(self)
            .attr("__await__")();
      },
      nb::sig("def __await__(self) -> collections.abc.Generator[typing.Any, None, None]"));
}

/// Makes a class a context manager that calls `end`, or after an exception `abort` if it is given.
template <class T, class... Bases>
void bind_context(nb::class_<T, Bases...>& type, void (T::*end)(), void (T::*abort)() = nullptr) {
  type.def("__enter__",
           [](nb::handle_t<T> self) { return nb::typed<nb::object, T>(nb::borrow(self)); });
  type.def(
      "__exit__",
      [end, abort](T& self, const nb::args& exception) {
        const bool has_raised = !exception.empty() && !exception[0].is_none();
        (self.*(has_raised && abort != nullptr ? abort : end))();
      },
      nb::sig("def __exit__(self, *args: object) -> None"));
}

}  // namespace gpuwire::python

template <class Tag>
struct nanobind::detail::type_caster<gpuwire::python::Typed<Tag>> {
  NB_TYPE_CASTER(gpuwire::python::Typed<Tag>, Tag::kName)

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value.object = source;
    return true;
  }
};
