#include "array.h"

#include <cstring>
#include <numeric>

#include "waiting.h"

namespace gpuwire::python {
namespace {

using Device = std::pair<int, int>;
using NumpyArray = nb::ndarray<nb::numpy>;
constexpr Device kCpu{nb::device::cpu::value, 0};

bool is_bfloat16(const Array& array) {
  return array.view().type.dlpack == element_type(SampleType::bf16).dlpack;
}

std::size_t row_bytes(const Array::View& view) {
  return view.columns * view.type.dlpack.bits / 8;
}

std::size_t size_bytes(const Array& array) {
  return array.view().rows.value_or(1) * row_bytes(array.view());
}

std::vector<std::size_t> lengths_of(const Array::View& view) {
  if (!view.shape.empty()) return view.shape;
  return view.rows ? std::vector{*view.rows, view.columns} : std::vector{view.columns};
}

nb::tuple to_tuple(const std::vector<std::size_t>& lengths) {
  nb::list list;
  for (const std::size_t length : lengths) list.append(length);
  return nb::tuple(list);
}

/// NumPy has no complex numbers of 16-bit floats, so it gets those as pairs.
Array::View for_numpy(const Array::View& view) {
  if (view.type.dlpack != complex_type(SampleType::fp16)->dlpack) return view;
  std::vector<std::size_t> shape = lengths_of(view);
  shape.push_back(2);
  return Array::View::dense(view.data, view.memory, element_type(SampleType::fp16), shape);
}

/// Pinned memory counts as the host's, which every library takes.
Device device_of(const Array& array) {
  const std::optional<int> gpu = array.loan()->gpu();
  return array.view().memory == MemoryKind::device ? Device{nb::device::cuda::value, *gpu} : kCpu;
}

/// An object with DLPack and the buffer protocol, which has a share of the loan.
nb::object share(const Array::View& view, std::shared_ptr<Loan> loan, Device device) {
  const nb::capsule owner(new std::shared_ptr<Loan>(std::move(loan)), [](void* kept) noexcept {
    delete static_cast<std::shared_ptr<Loan>*>(kept);
  });
  const std::vector<std::size_t> shape = lengths_of(view);
  const std::array<std::int64_t, 2> strides{static_cast<std::int64_t>(view.pitch), 1};
  const auto wrap = [&]<class... Access>() -> nb::object {
    return nb::ndarray<nb::array_api, Access...>(
               const_cast<void*>(view.data), shape.size(), shape.data(), owner,
               view.rows ? strides.data() : nullptr, view.type.dlpack, device.first, device.second)
        .cast();
  };
  return view.is_read_only ? wrap.operator()<nb::ro>() : wrap.operator()<>();
}

nb::object share_with_host(const Array& array) {
  std::shared_ptr<Loan> loan = array.loan();
  if (array.view().memory == MemoryKind::device) {
    raise(PyExc_TypeError,
          "it is in GPU memory. Use torch.from_dlpack or cupy.from_dlpack, or copy() for NumPy");
  }
  if (is_bfloat16(array))
    raise(PyExc_TypeError, "NumPy has no bfloat16. Use torch.from_dlpack, or copy() for the bits");
  loan->wait_on_host(false);
  return share(for_numpy(array.view()), std::move(loan), kCpu);
}

void copy_out(const Array& array, void* to) {
  // NOLINTNEXTLINE(performance-*): another thread may release the array meanwhile.
  const std::shared_ptr<Loan> loan = array.loan();
  const Array::View& view = array.view();
  const bool dense = view.pitch == view.columns;
  const std::size_t bytes = dense ? size_bytes(array) : row_bytes(view);
  const std::size_t pitch = view.pitch * view.type.dlpack.bits / 8;
  const auto gpu = view.memory == MemoryKind::device ? loan->gpu() : std::nullopt;
  loan->wait_on_host(true);
  const WithoutGil unlocked;
  for (std::size_t row = 0; row < (dense ? 1 : *view.rows); ++row) {
    detail::copy_now(static_cast<std::byte*>(to) + row * bytes,
                     static_cast<const std::byte*>(view.data) + row * pitch, bytes, gpu);
  }
}

nb::object copy(const Array& array) {
  const Array::View view = for_numpy(array.view());
  nb::object copied = nb::module_::import_("numpy").attr("empty")(
      to_tuple(lengths_of(view)), is_bfloat16(array) ? "uint16" : view.type.name);
  copy_out(array, ForeignMemory(copied, true).bytes().data());
  return copied;
}

nb::bytes to_bytes(const Array& array) {
  PyObject* const made =
      PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size_bytes(array)));
  if (made == nullptr) throw nb::python_error();
  auto bytes = nb::steal<nb::bytes>(made);
  copy_out(array, PyBytes_AsString(made));
  return bytes;
}

UserStream to_stream_or_default(nb::handle stream) {
  return *(stream.is_none() ? to_stream(nb::int_(1)) : to_stream(stream));
}

nb::object to_dlpack(const Array& array, StreamArgument stream,
                     std::optional<std::pair<int, int>> max_version, std::optional<Device> asked,
                     std::optional<bool> wants_copy) {
  std::shared_ptr<Loan> loan = array.loan();
  const Device own = device_of(array);
  const Device device = asked.value_or(own);
  const bool reaches =
      device == own || device == Device{nb::device::cuda::value, loan->gpu().value_or(-1)};
  if (device == kCpu && wants_copy.value_or(!reaches) && !is_bfloat16(array)) {
    const nb::object copied = copy(array);
    return nb::ndarray<nb::array_api>(nb::cast<nb::ndarray<>>(copied))
        .cast()
        .attr("__dlpack__")("max_version"_a = max_version);
  }
  if (!reaches || wants_copy == true)
    raise(PyExc_BufferError, "it can only be shared where it is, or copied to the host");

  if (device == kCpu) {
    loan->wait_on_host(false);
  } else if (!stream.object.equal(nb::int_(-1))) {  // That asks for no ordering.
    loan->use_on(to_stream_or_default(stream.object));
  }
  return share(array.view(), std::move(loan), device)
      .attr("__dlpack__")("max_version"_a = max_version);
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) noexcept {
  view->obj = nullptr;
  try {
    if (!nb::inst_ready(self)) raise(PyExc_BufferError, "the array was never made");
    return PyObject_GetBuffer(share_with_host(nb::cast<Array&>(nb::handle(self))).ptr(), view,
                              flags);
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_BufferError, error.what());
  }
  return -1;
}

}  // namespace

ElementType element_type(std::optional<SampleType> type) {
  const auto real = [](nb::dlpack::dtype_code code) {
    return nb::dlpack::dtype{static_cast<std::uint8_t>(code), 16, 1};
  };
  if (type == SampleType::fp16) return {real(nb::dlpack::dtype_code::Float), "float16"};
  if (type == SampleType::bf16) return {real(nb::dlpack::dtype_code::Bfloat), "bfloat16"};
  if (type == SampleType::fp32) return {nb::dtype<float>(), "float32"};
  if (type == SampleType::fp64) return {nb::dtype<double>(), "float64"};
  if (type == SampleType::int8) return {nb::dtype<std::int8_t>(), "int8"};
  if (type == SampleType::int16) return {nb::dtype<std::int16_t>(), "int16"};
  if (type == SampleType::uint16) return {nb::dtype<std::uint16_t>(), "uint16"};
  if (type == SampleType::int32) return {nb::dtype<std::int32_t>(), "int32"};
  return {nb::dtype<std::uint8_t>(), "uint8"};
}

std::optional<ElementType> complex_type(SampleType type) {
  const auto of_bits = [](std::uint8_t bits) {
    return nb::dlpack::dtype{static_cast<std::uint8_t>(nb::dlpack::dtype_code::Complex), bits, 1};
  };
  if (type == SampleType::fp16) return ElementType{of_bits(32), "complex32"};
  if (type == SampleType::fp32) return ElementType{of_bits(64), "complex64"};
  if (type == SampleType::fp64) return ElementType{of_bits(128), "complex128"};
  return std::nullopt;
}

Array::View Array::View::dense(const void* data, MemoryKind memory, ElementType type,
                               std::span<const std::size_t> shape) {
  return {.data = data,
          .memory = memory,
          .type = type,
          .columns = std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies()),
          .shape = {shape.begin(), shape.end()}};
}

const std::shared_ptr<Loan>& Array::loan() const {
  if (!loan_) raise(PyExc_ValueError, fmt::format("the {} has been released", noun_));
  return loan_;
}

void bind_array(nb::module_& module) {
  static PyType_Slot slots[]{{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {}};
  nb::class_<Array>(module, "Array", nb::type_slots(slots),
                    "Memory of gpuwire's, which `from_dlpack` of NumPy, PyTorch or CuPy takes "
                    "without a copy.\n\nIt is not reused while a tensor made from it lives, nor "
                    "until the CUDA stream that\nwas current then has passed the tensor's end.")
      .def_prop_ro(
          "shape", [](const Array& self) { return to_tuple(lengths_of(self.view())); },
          nb::sig("def shape(self) -> tuple[int, ...]"))
      .def_prop_ro(
          "dtype", [](const Array& self) { return self.view().type.name; },
          "The name that NumPy and PyTorch give its type.")
      .def_prop_ro("nbytes", size_bytes)
      .def_prop_ro(
          "memory", [](const Array& self) { return detail::name_of(self.view().memory); },
          "'host', 'huge', 'host_pinned' or 'device'.")
      .def("copy", copy, nb::sig("def copy(self) -> numpy.typing.NDArray[typing.Any]"),
           "A NumPy array of its own, from any memory. bfloat16 comes as uint16, and complex32 "
           "as\npairs of float16.")
      .def("__bytes__", to_bytes)
      .def(
          "record_stream",
          [](const Array& self, StreamArgument stream) {
            self.loan()->use_on(to_stream_or_default(stream.object));
          },
          "stream"_a, "Say that a further CUDA stream uses it, or a tensor made from it.")
      .def("__dlpack_device__", device_of)
      .def("__dlpack__", to_dlpack, nb::kw_only(), "stream"_a.none() = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none(),
           nb::sig("def __dlpack__(self, *, stream: object = None, max_version: tuple[int, int] | "
                   "None = None, dl_device: tuple[int, int] | None = None, copy: bool | None = "
                   "None) -> typing.Any"))
      .def(
          "__array__",
          [](const Array& self, nb::handle dtype, std::optional<bool> wants_copy) {
            return nb::module_::import_("numpy").attr(wants_copy == true ? "array" : "asarray")(
                share_with_host(self), dtype);
          },
          "dtype"_a.none() = nb::none(), "copy"_a = nb::none(),
          nb::sig("def __array__(self, dtype: numpy.typing.DTypeLike | None = None, copy: bool | "
                  "None = None) -> numpy.typing.NDArray[typing.Any]"));
}

}  // namespace gpuwire::python
